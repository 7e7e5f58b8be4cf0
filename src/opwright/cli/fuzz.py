"""The `fuzz` command."""

from dataclasses import replace
from typing import Annotated

import typer

from opwright.checks import subject_checks
from opwright.cli.output import print_lines
from opwright.cli.running import command_line, run_with_progress
from opwright.cli.shared import with_settings
from opwright.core.errors import UsageError
from opwright.core.names import depth_name
from opwright.core.settings import Selection
from opwright.report.terminal import summary_lines
from opwright.runner.settings import Settings
from opwright.sources.programs.source import Programs

_PROGRAMS = {"quick": 100, "standard": 1000, "deep": 10_000}
_MOST_PROGRAMS, _MOST_MINUTES = 10**9, 10**6


@with_settings(less=("allow_fallback",))
def fuzz(
    settings: Settings,
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="The compiler under test, as in inductor or compile:NAME.")
    ],
    catalog: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py", help="Your own declarations, to use beside the built-in ones."),
    ] = None,
    programs: Annotated[
        int | None, typer.Option(metavar="N", help="How many to run. The default is 100, 1,000 or 10,000, by --depth.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="Start no more programs after this long.")] = None,
    backward: Annotated[bool, typer.Option("--backward", help="Also the gradients of their inputs.")] = False,
) -> None:
    """Generate programs, and find those that a compiler gets wrong. Exits as `run` does."""
    if programs is not None and minutes is not None:
        raise UsageError("--programs and --minutes each say when to stop: give one of them")
    if programs is not None and not 1 <= programs <= _MOST_PROGRAMS:
        raise UsageError(f"--programs takes a number from 1 to {_MOST_PROGRAMS:,}, and not {programs}")
    if minutes is not None and not 0 < minutes <= _MOST_MINUTES:
        raise UsageError(f"--minutes takes a number above 0 and up to {_MOST_MINUTES:,}, and not {minutes}")
    if backend.strip().lower() == "cpu":
        raise UsageError("eager CPU is what programs are compared with. Name a compiler, as in --backend inductor")
    count = None if minutes else programs or _PROGRAMS[depth_name(settings.depth)]
    source = Programs(catalogs=tuple(catalog or ()), backward=backward, count=count, minutes=minutes)
    selection = Selection(checks=subject_checks(backward=backward, has_candidates=False))
    summary = run_with_progress(replace(settings, backend=backend).config(source, selection, command_line()), settings)
    print_lines(summary_lines(summary, settings.out))
    raise typer.Exit(summary.exit_code)
