"""The commands that read stored results. They start no worker and import no torch."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from opwright.cli.output import print_lines
from opwright.report.comparisons import diff_lines, reach_lines
from opwright.report.diff import compare
from opwright.report.export import check_targets, is_stdout, write_report
from opwright.report.runs import load_run, load_runs
from opwright.report.tally import tally
from opwright.report.terminal import plain, verdict_line
from opwright.report.verdicts import run_lines


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Runs, shards, or folders of them.")],
    html: Annotated[Path | None, typer.Option(metavar="F", help="Write one page that works offline.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="F", help="Write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="F", help="Write Markdown for a job summary or a pull request.")
    ] = None,
) -> None:
    """Show stored runs side by side, with shards merged. Exits 1 if a shard or some results are missing."""
    targets = {kind: path for kind, path in {"html": html, "junit": junit, "markdown": markdown}.items() if path}
    runs = load_runs(folders)
    check_targets(targets, runs)
    tallies = list(map(tally, runs))
    for kind, path in targets.items():
        write_report(kind, path, tallies)
    lines = list[Text]()
    for each in () if targets else tallies:
        lines += [*run_lines(each.summary, None), Text()]
    lines += reach_lines(tallies)
    for each in tallies if targets else ():
        lines += [*(plain(f"NOTE {note}", "yellow") for note in each.summary.notes), verdict_line(each.summary, None)]
    # A report that goes to stdout is all that goes there.
    print_lines(
        [*lines, *(plain(f"Wrote {path}") for path in targets.values())], stderr=any(map(is_stdout, targets.values()))
    )
    raise typer.Exit(int(any(run.gaps for run in runs)))


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="A run, or a folder of its shards.")],
    new: Annotated[Path, typer.Argument(metavar="NEW")],
) -> None:
    """Show what changed between two runs. Exits 1 on a regression."""
    found = compare(load_run(old), load_run(new))
    print_lines(diff_lines(found))
    raise typer.Exit(found.exit_code)
