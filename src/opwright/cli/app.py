"""The commands. They parse, delegate and print."""

from typing import Annotated

import typer

from opwright import __version__
from opwright.cli import catalog, reports, simulate
from opwright.cli.fuzz import fuzz
from opwright.cli.run import run
from opwright.cli.verify import verify

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"opwright {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Check PyTorch operators, kernels and backends: are they right, did they run natively, and what breaks them?"""


app.command()(run)
app.command()(verify)
app.command()(fuzz)
app.command(context_settings=simulate.CONTEXT)(simulate.simulate)
app.command()(reports.report)
app.command()(reports.diff)
app.command("list")(catalog.list_ops)
app.command()(catalog.dtypes)
app.command()(catalog.coverage)
