"""Carrying out a command's run, wherever its workers are."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from opwright.cli.output import print_lines, showing_progress
from opwright.report.summary import Summary, summarise
from opwright.report.terminal import plain
from opwright.report.verdicts import run_lines
from opwright.runner.config import RunConfig
from opwright.runner.run import Unfinished, run
from opwright.runner.settings import Settings
from opwright.runner.transport.dask.client import on_cluster


def command_line() -> list[str]:
    return ["opwright", *sys.argv[1:]]


def run_with_progress(
    config: RunConfig,
    settings: Settings,
    *,
    prepare: Callable[[RunConfig], AbstractContextManager[RunConfig]] = nullcontext,
    stderr: bool = False,
) -> Summary:
    """If it is stopped, what had finished is summarised."""
    try:
        with (
            showing_progress(announces=True) as progress,
            prepare(config) as prepared,
            on_cluster(prepared, settings.scheduler, settings.jobs) as placed,
        ):
            return run(placed, settings.out, summarise, progress)
    except Unfinished as unfinished:
        advice = plain("To go on, run the same command with --resume.")
        print_lines([*run_lines(unfinished.reading, settings.out), advice], stderr=stderr)
        raise unfinished.reason from None
