"""The `simulate` command."""

import sys
from typing import Annotated

import typer

from opwright.cli.output import print_lines
from opwright.cli.shared import GpuName
from opwright.core.errors import UsageError
from opwright.core.names import gpu_name
from opwright.gpu.budget import DEFAULT_SECONDS
from opwright.gpu.models import DEFAULT_GPU
from opwright.simulating import command
from opwright.simulating.summary import summary_lines

#: All that follows the first of these is the program's own.
CONTEXT = {"allow_interspersed_args": False, "ignore_unknown_options": True}
_MOST_SECONDS = 1e6


def simulate(
    program: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SCRIPT.py [ARGS] | -m MODULE [ARGS]", help="As `python` takes them.", show_default=False
        ),
    ] = None,
    gpu: GpuName = DEFAULT_GPU,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="A pytest test that needs more CPU time than this is skipped.")
    ] = DEFAULT_SECONDS,
) -> None:
    """Run a program as `python` would, on a simulated GPU. Exits with its code, or 1 after a kernel's fault."""
    if not program:
        raise UsageError("name a program, as in `opwright simulate script.py` or `opwright simulate -m pytest tests/`")
    if not 0 < timeout <= _MOST_SECONDS:
        raise UsageError(f"--timeout takes a number above 0 and up to {_MOST_SECONDS:,.0f}, and not {timeout:g}")
    code, covered = command.simulate(program, gpu_name(gpu), timeout, lambda words: print(words, file=sys.stderr))
    print_lines(summary_lines(covered, gpu_name(gpu)), stderr=True)
    raise typer.Exit(code)
