"""Markdown for a job summary or a pull request. Users' text only ever stands in code, where it is inert."""

import re
from collections.abc import Iterable, Iterator, Sequence

from opwright.core.errors import shortened
from opwright.report.modules import module_tree
from opwright.report.reach import core_table, uncovered, unproven
from opwright.report.tally import Tally
from opwright.report.terminal import group_lines, known_lines, printable, status_columns
from opwright.report.verdicts import in_a_line, qualifier

#: GitHub refuses a comment of more than 65,536 characters.
_ROOM = 60_000
_LONGEST_LINE = 400
_MOST_LISTED, _MOST_PAIRS, _MOST_PASSES = 40, 60, 5


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _cut(line: str) -> str:
    return shortened(printable(line), _LONGEST_LINE)


def code(text: str) -> str:
    text = _cut(text)
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _block(lines: Iterable[str]) -> str:
    text = "\n".join(map(_cut, lines))
    return f"{_ticks(text, 3)}text\n{text}\n{_ticks(text, 3)}"


def _some(lines: Sequence[str]) -> list[str]:
    if len(lines) <= _MOST_LISTED:
        return list(lines)
    return [*lines[:_MOST_LISTED], f"and {len(lines) - _MOST_LISTED:,} more"]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    # A pipe ends a cell even inside code.
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _overview(tallies: Sequence[Tally]) -> Iterator[str]:
    totals = [tally.summary.totals for tally in tallies]
    columns = status_columns(totals)
    rows = [
        [
            code(tally.run.label),
            code(tally.summary.info.versions.get("torch", "?")),
            f"**FAILED**: {'; '.join(tally.summary.problems)}" if tally.summary.problems else "OK",
            *(f"{counts[column]:,}" for column in columns),
        ]
        for tally, counts in zip(tallies, totals, strict=True)
    ]
    yield table(["Run", "torch", "Verdict", *columns], rows)
    if core := core_table(tallies):
        rows = [[verdict, *(str(len(ops)) for ops in row)] for verdict, row in core.items()]
        yield table(["Core ATen overloads", *(code(tally.run.label) for tally in tallies)], rows)


def _pairs(tally: Tally) -> Iterator[str]:
    conclusions = tally.summary.conclusion.subjects
    pairs = sorted(tally.summary.pairs.values(), key=lambda pair: conclusions[pair.name].verdict == "right")
    rows = [
        [
            code(pair.name),
            ", ".join(filter(None, [conclusions[pair.name].verdict, qualifier(conclusions[pair.name])])),
            code(in_a_line(pair, conclusions[pair.name])),
            f"{pair.nearness:.0%}" if conclusions[pair.name].verdict == "right" else "",
        ]
        for pair in pairs[:_MOST_PAIRS]
    ]
    yield f"### Pairs on {code(tally.run.label)}"
    yield table(["Pair", "Verdict", "Cause or contract", "Share of the bound"], rows)
    if len(pairs) > _MOST_PAIRS:
        yield f"The HTML report has the other {len(pairs) - _MOST_PAIRS:,} pairs."
    for pair in pairs if len(pairs) == 1 else ():
        rows = [[code(axis), binds, results, right and code(right)] for axis, binds, results, right in pair.axis_rows]
        yield table(["Axis", "Binds", "Results", "Right for"], rows)
        if limits := conclusions[pair.name].limits:
            yield _block(_some([f"limit: {limit}" for limit in limits]))


def _remarks(tally: Tally) -> Iterator[str]:
    label = code(tally.run.label)
    if lines := list(module_tree(tally.summary).lines()):
        yield from (f"### Modules with faults on {label}", _block(_some(lines)))
    left = unproven(tally)
    lines = [f"{count:,} {status}: {cause} ({' '.join(ops)})" for status, cause, count, ops in left.causes]
    if lines := lines + [f"{op} was not judged in {' '.join(dtypes)}" for op, dtypes in left.pairs.items()]:
        yield from (f"### Unproven on {label}", _block(_some(lines)))
    if passes := tally.nearest_passes(_MOST_PASSES):
        yield f"### The passes nearest to their bounds on {label}"
        yield _block(f"{share:4.0%}  {op}, {check}: {case}" for op, check, _, share, case in passes)


def _details(tallies: Sequence[Tally]) -> Iterator[str]:
    """The most urgent first, since the end may be cut."""
    for tally in tallies:
        summary = tally.summary
        yield from _pairs(tally) if summary.pairs else ()
        notices = [*summary.notes, *(f"stale: {entry}" for entry in summary.info.stale), *summary.broken.values()]
        if notices or summary.unexpected:
            yield f"### What is unexpected on {code(tally.run.label)}"
        if notices:
            yield _block(_some(notices))
        yield from (_block(line.plain for line in group_lines(each, summary.info, None)) for each in summary.unexpected)
    for tally in tallies:
        yield from _remarks(tally)
    if (gaps := uncovered(tallies)).pairs:
        yield f"### Operator and dtype pairs that no run covered: {gaps.count:,}"
        yield _block(_some([f"{op}: {' '.join(dtypes)}" for op, dtypes in gaps.pairs.items()]))
    for tally in tallies:
        if known := [line.plain.strip() for line in known_lines(tally.summary)][1:]:
            yield f"### Known failures on {code(tally.run.label)}"
            yield _block(_some(known))


def markdown(tallies: Sequence[Tally]) -> str:
    parts = ["## opwright", *_overview(tallies)]
    room = _ROOM - sum(map(len, parts))
    for part in _details(tallies):
        if (room := room - len(part) - 2) < 0:
            parts.append("The rest does not fit here. The HTML report has all of it.")
            break
        parts.append(part)
    return "\n\n".join(parts) + "\n"
