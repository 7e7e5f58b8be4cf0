"""One HTML file that works offline. Users' text reaches the page as escaped text or as JSON, and never as markup."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import msgspec

from opwright.checks import SPECS
from opwright.core.names import DTYPES
from opwright.core.result import Result
from opwright.report.matrix import short_dtype
from opwright.report.reach import core_table, uncovered
from opwright.report.runs import script_of
from opwright.report.summary import Group
from opwright.report.tally import Cell, Tally
from opwright.report.terminal import description, printable, rerun_command, status_columns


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
    example = group.example
    return {
        "lines": list(map(printable, description(group))),
        "issue": example.issue,
        "script": script_of(example),
        "count": group.counts.count,
        "tried": group.tried,
    }


def _example(result: Result, tally: Tally) -> dict[str, Any]:
    return {
        "case": result.case,
        "message": printable(result.message),
        "rerun": rerun_command(tally.summary.info, result.op, result.check, result.case),
        "map": result.error_map,
    }


def _look(cell: Cell) -> str:
    """How a cell is drawn: by its status, unless that is excused."""
    if cell.reason and cell.status != "skipped":
        return "known"
    # A dtype that was never claimed.
    return "skipped" if cell.expected else cell.status


def _data(tallies: Sequence[Tally]) -> dict[str, Any]:
    """Six numbers for each cell, since a large run has a hundred thousand of them."""
    seen = {name for tally in tallies for cell in tally.cells for name in (cell.check, cell.dtype)}
    seen |= {dtype for tally in tallies for declared in tally.inventory.selected.values() for dtype in declared}
    checks, dtypes, notes = _in_order(list(SPECS), seen), _in_order(DTYPES, seen), _Numbering()
    runs = []
    for tally in tallies:
        groups, examples = _Numbering(), list[dict[str, Any]]()
        cells: dict[str, list[int]] = {op: [] for op in tally.inventory.selected}
        for cell, count in tally.cells.items():
            note = notes[_look(cell), cell.status, printable(cell.cause), cell.reason]
            group, example = -1, -1
            if cell in tally.examples and cell.group in tally.summary.groups:
                group, example = groups[cell.group], len(examples)
                examples.append(_example(tally.examples[cell], tally))
            cells.setdefault(cell.op, []).extend((checks[cell.check], dtypes[cell.dtype], note, count, group, example))
        described = [_group(tally.summary.groups[key]) for key in groups]
        # Pairs, since an operator may be called `__proto__`.
        runs.append({"label": tally.run.label, "cells": list(cells.items()), "groups": described, "examples": examples})
    short = [(dtype, short_dtype(dtype)) for dtype in DTYPES]
    return {"checks": list(checks), "dtypes": list(dtypes), "short": short, "notes": list(notes), "runs": runs}


def html(tallies: Sequence[Tally]) -> str:
    script = _asset("report.js")
    totals = [tally.summary.totals for tally in tallies]
    import jinja2  # Every command imports this module, and few write a page.

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(_asset("report.html")).render(
        tallies=tallies,
        columns=status_columns(totals),
        core=core_table(tallies),
        uncovered=uncovered(tallies),
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Only "<" can end a script element, and in JSON it only stands inside strings.
        data=msgspec.json.encode(_data(tallies)).decode().replace("<", "\\u003c"),
    )
