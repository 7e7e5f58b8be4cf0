"""What several runs show together, for the terminal."""

import shlex
from collections.abc import Iterator, Sequence

from rich.text import Text

from opwright.core.names import DTYPES
from opwright.report.diff import KINDS, Change, Diff
from opwright.report.reach import core_table, uncovered
from opwright.report.summary import counted
from opwright.report.tally import Tally
from opwright.report.terminal import plain, rerun_command, table

_MOST_LISTED = 20


def reach_lines(tallies: Sequence[Tally]) -> Iterator[Text]:
    if core := core_table(tallies):
        rows = [[Text(verdict), *(Text(str(len(ops))) for ops in row)] for verdict, row in core.items()]
        yield from table(["Core ATen overloads", *(tally.run.label for tally in tallies)], rows)
        yield Text()
    if (gaps := uncovered(tallies)).pairs:
        yield Text(f"No run covered {counted(gaps.count, 'pair')} of an operator and a dtype", "bold")
        yield from (plain(f"  {op}: {' '.join(dtypes)}") for op, dtypes in list(gaps.pairs.items())[:_MOST_LISTED])
        if len(gaps.pairs) > _MOST_LISTED:
            yield Text(f"  and {len(gaps.pairs) - _MOST_LISTED} more operators: --html lists them all", "dim")
        yield Text()


def _change_lines(change: Change, diff: Diff) -> Iterator[Text]:
    example, cases = change.example, counted(change.count, "case")
    dtypes = " ".join(dtype for dtype in DTYPES if dtype in change.dtypes)
    if not change.now:
        yield plain(f"  {example.op}", "bold") + Text(f"  ({cases}: {dtypes})", "dim")
        return
    what = f": {change.was or 'not run'} -> {change.now}"
    if example.expected:
        what += ", expected"
    if change.shares:
        what = f": {change.shares[1]:.0%} -> {change.shares[0]:.0%} of the bound"
    if example.cause:
        what += f": {example.cause}"
    yield plain(f"  {example.op}, {example.check}", "bold") + plain(what) + Text(f"  ({cases}: {dtypes})", "dim")
    if change.is_regression:
        if example.repro:
            yield plain(f"    repro  python {shlex.quote(example.repro)}")
        yield plain(f"    rerun  {rerun_command(diff.new.info, example.op, example.check, example.case)}")


def diff_lines(diff: Diff) -> Iterator[Text]:
    """The regressions come last, where the eye lands, and are never cut."""
    if differences := diff.differences:
        yield Text("What changed between the runs", "bold")
        yield from (plain(f"  {name}: {old or 'none'} -> {new or 'none'}") for name, (old, new) in differences.items())
        yield Text()
    for kind in reversed(KINDS):
        changes = [change for change in diff.changes.values() if change.kind == kind]
        is_bad = any(change.is_regression for change in changes)
        shown = changes if is_bad else changes[:_MOST_LISTED]
        if changes:
            style = "bold red" if is_bad else "bold green" if kind == "fixed" else "bold yellow"
            yield Text(f"{kind.capitalize()}: {counted(sum(change.count for change in changes), 'case')}", style)
            yield from (line for change in shown for line in _change_lines(change, diff))
            if len(shown) < len(changes):
                yield Text(f"  and {len(changes) - len(shown)} more", "dim")
            yield Text()
    notes = [*diff.old.notes, *diff.new.notes]
    if not diff.old.is_whole:
        notes.append("the old run is not whole")
    yield from (Text("NOTE", "bold yellow") + plain(f" {note}") for note in notes)
    problems = diff.doubts
    if diff.regressions:
        problems = [f"{counted(diff.regressions, 'case')} got worse", *problems]
    verdict = Text(f"FAILED: {'; '.join(problems)}.", "bold red") if problems else Text("No regression.", "bold green")
    yield verdict + f" {counted(diff.compared, 'case')} compared, and {diff.added:,} new."
