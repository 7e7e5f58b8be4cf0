"""One HTML file that works offline. Users' text reaches the page as escaped text or as JSON, and never as markup."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from opwright.checks import SPECS, spec_of
from opwright.core.names import DTYPES
from opwright.core.result import Result
from opwright.report.matrix import short_dtype
from opwright.report.modules import module_tree
from opwright.report.reach import core_table, uncovered, unproven
from opwright.report.runs import script_of
from opwright.report.summary import Group
from opwright.report.tally import Cell, Tally
from opwright.report.terminal import description, printable, rerun_command, status_columns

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
    example, culprit = group.example, group.example.culprit
    nodes = zip(culprit.short_names, culprit.results, culprit.feeds, strict=False) if culprit else ()
    return {
        "headline": printable(example.headline),
        "case": example.case,
        "dtype": example.dtype,
        "reduced": bool(example.smallest),
        "lines": list(map(printable, description(group))),
        "nodes": list(nodes),
        "issue": example.issue,
        "script": script_of(example),
        "file": Path(example.repro or "").name,
        "count": group.counts.count,
        "tried": group.tried,
    }


def _example(result: Result, cases: Sequence[str], tally: Tally) -> dict[str, Any]:
    """All of this is of one case, but for `cases`."""
    return {
        "case": result.case,
        "cases": cases,
        "message": printable(result.message),
        "lines": list(map(printable, result.details)),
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
    """Seven numbers for each cell, since a large run has a hundred thousand of them."""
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
                examples.append(_example(tally.examples[cell], tally.cases[cell], tally))
            percent = round(100 * tally.nearest.get(cell[:3], (0,))[0]) * (cell.status == "pass")
            numbers = checks[cell.check], dtypes[cell.dtype], note, count, group, example, percent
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
        trees=[(tally, tree) for tally in tallies if (tree := module_tree(tally.summary)).children],
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # Only "<" can end a script element, and in JSON it only stands inside strings.
        data=msgspec.json.encode(_data(tallies)).decode().replace("<", "\\u003c"),
    )
