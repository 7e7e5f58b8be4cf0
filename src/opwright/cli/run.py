"""The `run` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from opwright.checks import PLAIN_CALL_CHECKS, check_name
from opwright.cli import options
from opwright.cli.output import print_lines
from opwright.cli.running import command_line, run_with_progress
from opwright.cli.shared import with_settings
from opwright.core.errors import UsageError
from opwright.core.names import dtype_name
from opwright.core.settings import Selection
from opwright.report.terminal import summary_lines
from opwright.runner.models import with_model
from opwright.runner.settings import Settings
from opwright.sources.operators.source import Operators


@with_settings()
def run(
    settings: Settings,
    ops: options.Ops = None,
    impl: options.Impl = None,
    catalog: options.Catalogs = None,
    from_model: Annotated[
        Path | None,
        typer.Option(metavar="M.pt2", help="Check the calls that this exported model makes. Loading it may run code."),
    ] = None,
    backward: Annotated[bool, typer.Option("--backward", help="With --from-model: its backward calls too.")] = False,
    check: options.Checks = None,
    dtype: options.DTypes = None,
    explore: Annotated[
        int,
        typer.Option(min=0, max=100_000, metavar="N", help="Also draw N cases of each operator and check by the seed."),
    ] = 0,
) -> None:
    """Check operators. Exits 0 if nothing is unexpected, 1 if something is, and 2 on bad usage or a broken set-up."""
    if from_model and catalog:
        raise UsageError("--from-model and --catalog each name the operators: give one of them")
    if backward and not from_model:
        raise UsageError("--backward belongs to --from-model. An operator's gradients are tested by --check grad")
    source = Operators(catalogs=tuple(catalog or ()), impl=impl, model=from_model, backward=backward)
    checks = options.words(check, check_name, "--check")
    if not checks and (settings.case is not None or from_model):
        checks = PLAIN_CALL_CHECKS
    dtypes = options.words(dtype, dtype_name, "--dtype")
    selection = Selection(options.queries(ops), checks, dtypes, widens=True, explore=explore)
    config = settings.config(source, selection, command_line())
    summary = run_with_progress(config, settings, prepare=partial(with_model, source=source))
    print_lines(summary_lines(summary, settings.out))
    raise typer.Exit(summary.exit_code)
