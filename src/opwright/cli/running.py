"""Carrying out a command's run, wherever its workers are."""

from pathlib import Path

from opwright.cli.output import print_lines, showing_progress
from opwright.report.summary import Summary, summarise
from opwright.report.terminal import plain
from opwright.report.verdicts import run_lines
from opwright.runner.config import RunConfig
from opwright.runner.models import with_model
from opwright.runner.run import Unfinished, run
from opwright.runner.transport.dask.client import on_cluster


def run_with_progress(
    config: RunConfig, out: Path, scheduler: str | None, jobs: int | None, *, stderr: bool = False
) -> Summary:
    """If it is stopped, what had finished is summarised."""
    try:
        with (
            showing_progress(announces=True) as progress,
            with_model(config) as complete,
            on_cluster(complete, scheduler, jobs) as placed,
        ):
            return run(placed, out, summarise, progress)
    except Unfinished as unfinished:
        advice = plain("To go on, run the same command with --resume.")
        print_lines([*run_lines(unfinished.reading, out), advice], stderr=stderr)
        raise unfinished.reason from None
