"""One HTML file that works offline. Users' text reaches the page as escaped text or as JSON, and never as markup."""

import base64
import hashlib
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import msgspec

from opwright.checks import SPECS, spec_of
from opwright.core.names import DTYPES
from opwright.core.result import DOUBTS, FAILURES, Result
from opwright.report.matrix import short_dtype
from opwright.report.modules import module_tree
from opwright.report.reach import core_table, uncovered, unproven
from opwright.report.runs import script_of
from opwright.report.summary import Group
from opwright.report.tally import EMPTY, Cell, Tally
from opwright.report.terminal import description, printable, rerun_command, status_columns
from opwright.report.verdicts import qualifier

_NO_DTYPE = "any"
#: They are joined in this order.
_SCRIPTS = ("data.js", "elements.js", "figures.js", "cell.js", "matrix.js", "page.js")


class _Numbering(dict[Any, int]):
    """Gives each distinct thing the next number."""

    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]


def _in_order(names: Sequence[str], seen: set[str]) -> _Numbering:
    return _Numbering((name, index) for index, name in enumerate(name for name in names if name in seen))


def _asset(name: str) -> str:
    return (files("opwright.report") / "page" / name).read_text(encoding="utf-8")


def _group(group: Group) -> dict[str, Any]:
    example, culprit = group.example, group.example.explanation.culprit
    nodes = zip(culprit.short_names, culprit.results, culprit.feeds, strict=False) if culprit else ()
    return {
        "headline": printable(example.headline),
        "case": example.case,
        "dtype": example.dtype,
        "reduced": bool(example.explanation.smallest),
        "lines": list(map(printable, description(group))),
        "nodes": list(nodes),
        "layers": [(printable(each.module), each.error, each.bound) for each in culprit.layers] if culprit else [],
        "issue": example.issue,
        "script": script_of(example),
        "file": Path(example.explanation.repro or "").name,
        "count": group.counts.count,
        "tried": group.tried,
    }


def _example(result: Result, cases: Sequence[str], tally: Tally) -> dict[str, Any]:
    """All of this is of one case, but for `cases`."""
    return {
        "case": result.case,
        "cases": cases,
        "message": printable(result.message),
        "lines": list(map(printable, result.explanation.details)),
        "rerun": rerun_command(tally.summary.info, result.op, result.check, result.case),
        "map": result.explanation.error_map,
    }


def _look(cell: Cell, verdict: str | None) -> str:
    """How a cell is drawn: by its status, unless that is excused. `verdict` is that of its pair."""
    if cell.reason and cell.status != "skipped":
        return "known"
    if verdict is None:
        # An expected result with no reason is of a dtype that was never claimed.
        return "skipped" if cell.expected else cell.status
    if cell.status in ("pass", EMPTY):
        return "unproven" if verdict == "unproven" else cell.status
    if cell.status == "inconclusive" and (verdict == "right" or not cell.binding):
        return "skipped"
    if cell.status != "skipped" and (verdict == "right" or not cell.binding):
        return "limit"
    return cell.status


def _column_of(cell: Cell) -> str:
    """A failure that has no dtype, as when a file does not load, needs a column too."""
    return _NO_DTYPE if not cell.dtype and cell.status in FAILURES else cell.dtype


def _link(op: str, column: str, run: int, columns: str = "dtype") -> str:
    """The address of a cell, as page.js reads it. Runs count from 1."""
    view = {"op": op, "column": column, "on": run} | ({} if columns == "dtype" else {"columns": columns})
    return f"#{urlencode(view)}"


def _place_of(tally: Tally, op: str, fits: Callable[[Cell], bool]) -> tuple[str, str]:
    """The column of the first cell of an operator that fits, and what the columns have to be to show it."""
    cells = tally.by_op[op]
    cell = next(filter(fits, cells), next(iter(cells)))
    return (_column_of(cell), "dtype") if _column_of(cell) else (cell.check, "check")


def _pair_link(tally: Tally, op: str, run: int) -> str:
    """To what decided its verdict."""
    is_open = tally.summary.conclusion.subjects[op].verdict == "unproven"
    column, columns = _place_of(
        tally, op, lambda cell: cell.binding and cell.status in (DOUBTS if is_open else FAILURES)
    )
    return _link(op, column, run, columns)


def _cause_link(tally: Tally, op: str, cause: str, run: int) -> str:
    column, columns = _place_of(tally, op, lambda cell: cell.cause == cause)
    return _link(op, column, run, columns)


def _data(tallies: Sequence[Tally]) -> dict[str, Any]:
    """Seven numbers for each cell, since a large run has a hundred thousand of them."""
    seen = {name for tally in tallies for cell in tally.cells for name in (cell.check, _column_of(cell))}
    seen |= {dtype for tally in tallies for declared in tally.inventory.selected.values() for dtype in declared}
    checks, dtypes, notes = _in_order(list(SPECS), seen), _in_order(DTYPES, seen), _Numbering()
    runs = []
    for tally in tallies:
        groups, examples = _Numbering(), list[dict[str, Any]]()
        cells: dict[str, list[int]] = {op: [] for op in tally.inventory.selected}
        for cell, count in tally.cells.items():
            verdict = tally.summary.conclusion.subjects[cell.op].verdict if cell.op in tally.summary.pairs else None
            note = notes[_look(cell, verdict), cell.status, printable(cell.cause), cell.reason]
            group, example = -1, -1
            if cell in tally.examples and cell.group in tally.summary.groups:
                group, example = groups[cell.group], len(examples)
                examples.append(_example(tally.examples[cell], tally.cases[cell], tally))
            percent = round(100 * tally.nearest.get(cell[:3], (0,))[0]) if cell.status == "pass" else 0
            numbers = checks[cell.check], dtypes[_column_of(cell)], note, count, group, example, percent
            cells.setdefault(cell.op, []).extend(numbers)
        described = [_group(tally.summary.groups[key]) for key in groups]
        # Pairs, since an operator may be called `__proto__`.
        runs.append({"label": tally.run.label, "cells": list(cells.items()), "groups": described, "examples": examples})
    short = [(dtype, short_dtype(dtype)) for dtype in DTYPES]
    judging = [name for name in checks if spec_of(name).judges_answers]
    plain = [name for name in checks if spec_of(name).plain_call]
    return {
        "checks": list(checks),
        "judging": judging,
        "plain": plain,
        "dtypes": list(dtypes),
        "short": short,
        "notes": list(notes),
        "runs": runs,
    }


def html(tallies: Sequence[Tally]) -> str:
    import jinja2  # Every command imports this module, and few write a page.

    script, totals = "".join(map(_asset, _SCRIPTS)), [tally.summary.totals for tally in tallies]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(_asset("report.html")).render(
        tallies=tallies,
        columns=status_columns(totals),
        core=core_table(tallies),
        uncovered=uncovered(tallies),
        unproven=unproven,
        numbers={tally.run.label: number for number, tally in enumerate(tallies, 1)},
        qualifier=qualifier,
        link=_link,
        pair_link=_pair_link,
        cause_link=_cause_link,
        trees=[(tally, tree) for tally in tallies if (tree := module_tree(tally.summary)).children],
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Only "<" can end a script element, and in JSON it only stands inside strings.
        data=msgspec.json.encode(_data(tallies)).decode().replace("<", "\\u003c"),
    )
