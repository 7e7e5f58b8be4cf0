"""A run's summary for the terminal. Every piece of users' text goes in as plain text, never as markup."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from rich.text import Text

from opwright.core.errors import shortened, some_of
from opwright.core.names import PROGRAM
from opwright.core.result import FAILURES, FEEDS, STATUSES, Culprit, RunInfo, Status
from opwright.report.summary import Group, Summary, counted
from opwright.sources.stored import source_of

_STYLES = {"pass": "green", "known": "cyan", "limit": "cyan", "fallback": "yellow"} | dict.fromkeys(
    FAILURES - {"fallback"}, "bold red"
)
_COLUMNS = (*STATUSES[:7], "known", "limit", *STATUSES[7:])
#: With more operators than this, the table lists only those with something to look at.
_FULL_TABLE = 40
_MOST_REMARKS, _MOST_PROGRAMS = 8, 5
_MOST_LINES, _LAYERS_AROUND = 6, 2


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def plain(text: str, style: str = "") -> Text:
    """Text whose control characters cannot control the terminal."""
    return Text(printable(text), style)


def table(header: list[str], rows: list[list[Text]]) -> Iterator[Text]:
    """The first column is aligned left and the rest right. It is never wrapped or cut."""
    cells = [[plain(name, "bold") for name in header], *rows]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in cells:
        padded = [Text(" " * (width - len(cell))) + cell for cell, width in zip(row, widths, strict=True)]
        yield Text("  ").join([row[0] + " " * (widths[0] - len(row[0])), *padded[1:]])


def status_columns(totals: Collection[Counter[str]]) -> list[str]:
    """Passes, and whatever else some run has."""
    return [column for column in _COLUMNS if column == "pass" or any(each[column] for each in totals)]


def rerun_command(info: RunInfo, op: str, check: str, case: str) -> str:
    source = source_of(info, only=op)
    before, after = source.rerun_arguments(op, check)
    words = ["opwright", source.command, *before, *info.rerun_flags, *after]
    return shlex.join([*words, "--case", case] if case else words)


def _operators(summary: Summary) -> Iterator[Text]:
    totals = summary.totals
    columns = status_columns([totals])
    notable = {group.example.op for group in summary.unexpected}
    shown = [
        op
        for op in sorted(summary.counts)
        if len(summary.counts) <= _FULL_TABLE or op in notable or not summary.counts[op]["pass"]
    ]
    named = [(op, summary.counts[op]) for op in shown]
    if len(summary.counts) > 1:
        named.append((f"all {len(summary.counts)} operators", totals))
    rows = [
        [plain(op), *(Text(f"{counts[c]:,}", _STYLES.get(c, "")) if counts[c] else Text("-", "dim") for c in columns)]
        for op, counts in named
    ]
    yield from table(["operator", *columns], rows)


def _some_of(names: Collection[str]) -> str:
    return some_of(sorted(names))


def _layer_lines(culprit: Culprit) -> list[str]:
    """The few layers around the first that is past its bound."""
    first = next((k for k, each in enumerate(culprit.layers) if each.error > each.bound), len(culprit.layers))
    shown = culprit.layers[max(0, first - _LAYERS_AROUND) : first + _LAYERS_AROUND + 1]
    width = max((len(each.module) for each in shown), default=0)
    return [
        f"{'' if k else 'layers':<9} {each.module:<{width}}  error {each.error:.1e}  bound {each.bound:.1e}"
        + ("  past it" if each.error > each.bound else "")
        for k, each in enumerate(shown)
    ]


def _culprit_lines(group: Group, culprit: Culprit) -> list[str]:
    is_one = group.example.op == PROGRAM and len(culprit.ops) == 1 and "," not in culprit.family
    lines = [f"culprit   {culprit.names}" + (" alone, so this is that operator's bug" if is_one else "")]
    if "," in culprit.family and culprit.family not in (culprit.form, culprit.names) and not culprit.rewrite:
        lines.append(f"family    it also fails as {culprit.family}")
    if culprit.stage:
        lines.append(f"stage     {culprit.blamed}" + (". It is right without that" if culprit.rewrite else ""))
    others = [
        f"{names} ({Path(script).name})"
        for script, names in group.scripts.items()
        if script != group.example.explanation.repro
    ]
    if others:
        more = f"; and {len(others) - _MOST_PROGRAMS} more" if len(others) > _MOST_PROGRAMS else ""
        lines.append(f"also as   {'; '.join(others[:_MOST_PROGRAMS])}{more}")
    return lines


def description(group: Group) -> list[str]:
    """What the failures share, and the smallest of them."""
    example, explanation = group.example, group.example.explanation
    lines = [f"shared    {'; '.join(group.traits)}"] if group.traits else []
    if culprit := explanation.culprit:
        lines += _culprit_lines(group, culprit)
    if group.modules:
        lines.append(f"modules   {_some_of(group.modules)}")
    if culprit:
        lines += [f"source    {line}" for line in culprit.lines[:_MOST_LINES]]
        lines += _layer_lines(culprit)
    lines += explanation.smallest or explanation.details
    # The lines of a shrunk wrong answer end with its own worst element.
    if example.detail and not (explanation.smallest and example.status == "fail"):
        lines.append(f"{'worst' if example.status == 'fail' else 'message':<9} {example.detail}")
    if example.judging.diagnosis:
        lines.append(f"kind      {example.judging.diagnosis}")
    if explanation.no_repro:
        lines.append(f"repro     none: {explanation.no_repro}")
    return lines


def group_lines(group: Group, info: RunInfo, folder: Path | None) -> Iterator[Text]:
    example, count = group.example, group.counts.count
    stage = f" at {example.stage}" if example.stage not in (None, "compare") else ""
    headline = Text(example.status.upper(), _STYLES.get(example.status, "yellow")) + plain(
        f" {example.op}, {example.check}", "bold"
    )
    yield headline + plain(f"{stage}: {example.headline}") + Text(f"  ({count:,} of {group.tried:,} cases)", "dim")
    lines = description(group)
    if script := example.explanation.repro:
        lines.append(f"repro     python {shlex.quote(str(folder / script if folder else script))}")
    if info.command:
        lines.append(f"rerun     {rerun_command(info, example.op, example.check, example.case)}")
    yield from (plain(f"  {line}") for line in lines)


def known_lines(summary: Summary) -> Iterator[Text]:
    by_reason: defaultdict[tuple[str, str], list[Group]] = defaultdict(list)
    for group in summary.groups.values():
        if group.example.binding and not summary.is_red(group.example):
            example = group.example
            by_reason[example.op, example.excuse or "; ".join([example.cause, *group.traits])].append(group)
    if by_reason:
        yield Text("Known failures and allowed fallbacks", "bold")
    for (op, reason), groups in by_reason.items():
        checks = ", ".join(dict.fromkeys(group.example.check for group in groups))
        count = sum(group.counts.count for group in groups)
        yield plain(f"  {op}", "cyan") + plain(f" ({checks}; {count:,}): {reason} {groups[0].example.issue}".rstrip())
        if modules := {name for group in groups for name in group.modules}:
            yield plain(f"    in {_some_of(modules)}")


def _remarks(summary: Summary) -> Iterator[Text]:
    if summary.partial_dtypes:
        yield Text("Partly supported dtypes", "bold")
    for result in summary.partial_dtypes[:_MOST_REMARKS]:
        yield plain(f"  {result.op} {result.dtype}: {shortened(result.detail, 240)}")
    if len(summary.partial_dtypes) > _MOST_REMARKS:
        yield Text(f"  and {len(summary.partial_dtypes) - _MOST_REMARKS} more: see `opwright dtypes`")
    merged: defaultdict[tuple[Status, str], dict[str, int]] = defaultdict(dict)
    for (status, check, cause), count in sorted(summary.remarks.items()):
        merged[status, cause][check] = count
    ranked = sorted(merged.items(), key=lambda item: -sum(item[1].values()))
    if ranked:
        yield Text("Not proven either way", "bold")
    for (status, cause), checks in ranked[:_MOST_REMARKS]:
        yield plain(f"  {sum(checks.values()):,} {status} ({', '.join(checks)}): {cause}", "dim")
    if len(ranked) > _MOST_REMARKS:
        yield Text(f"  and {len(ranked) - _MOST_REMARKS} rarer reasons", "dim")
    if summary.not_applicable:
        yield Text(
            f"{counted(summary.not_applicable, 'skipped case')} held nothing to judge. The results say why", "dim"
        )


def notices(summary: Summary) -> Iterator[Text]:
    info = summary.info
    yield from (Text("STALE", "bold red") + plain(f" {entry}: its cases now pass. Remove it") for entry in info.stale)
    yield from (Text("BROKEN", "bold red") + plain(f" {message}") for message in summary.broken.values())
    yield from (Text("UPDATED", "bold cyan") + plain(f" {change}") for change in info.updates)
    yield from (Text("NOTE", "bold yellow") + plain(f" {note}") for note in (*summary.notes, *summary.case_notes))
    if summary.source.is_generated:
        pairs = sum(FEEDS in each for each in summary.reached)
        yield plain(
            f"{counted(summary.programs, 'program')} reached {pairs:,} pairs of operators, and"
            f" {len(summary.reached) - pairs:,} of an operator and a feature such as a dtype or a layout"
        )
    if summary.left_to_torch:
        yield plain(f"Beside its kernels, PyTorch still computes {_some_of(summary.left_to_torch)}")
    totals = summary.totals
    if (
        info.selection.get("--impl")
        and totals["error"] + totals["unsupported"] > (totals.total() - totals["skipped"]) / 2
    ):
        yield Text("Most cases raise. For a kernel that takes less than its operator, use `opwright verify`.", "yellow")
    if summary.narrow_truth:
        yield plain(
            f"Without a float64 kernel, the truth is in the test dtype: {_some_of(summary.narrow_truth)}", "yellow"
        )
    if info.untriaged:
        yield Text(f"{counted(len(info.untriaged), 'untriaged expectation')}, in need of a real reason", "yellow")
    may_fall_back = totals["fallback"] or totals["known"] or summary.source.is_generated
    if summary.proven_native < summary.proven and not may_fall_back:
        yield Text(f"{summary.proven - summary.proven_native:,} passes have no evidence of where they ran", "yellow")


def verdict_line(summary: Summary, folder: Path | None) -> Text:
    info, problems = summary.info, summary.problems
    verdict = Text(f"FAILED: {'; '.join(problems)}.", "bold red") if problems else Text("OK.", "bold green")
    facts = f" {counted(summary.totals.total(), 'result')} on {info.where} in {info.seconds:.1f} s"
    facts += f" (torch {info.versions.get('torch')}, {info.depth}, seed {info.seed})"
    facts += f", shard {info.shard[0]}/{info.shard[1]}" if info.shard and folder else ""
    return verdict + plain(facts + (f", stored in {folder}" if folder else ""))


def summary_lines(summary: Summary, folder: Path | None) -> Iterator[Text]:
    """What matters most comes last, where the eye lands."""
    failures = [list(group_lines(group, summary.info, folder)) for group in summary.unexpected]
    operators = list(_operators(summary)) if summary.counts else []
    sections = [list(known_lines(summary)), list(_remarks(summary)), *failures, operators, list(notices(summary))]
    for section in filter(None, sections):
        yield from section
        yield Text()
    yield verdict_line(summary, folder)
