"""A run counted by operator, check and dtype, which is all that the file reports draw on beside its summary."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from opwright.checks import spec_of
from opwright.core.coverage import Coverage
from opwright.core.result import FAILURES, Inventory, Result
from opwright.report.runs import Run
from opwright.report.summary import Summary

#: A pass on an empty input, which shows only that shapes are handled.
EMPTY = "empty"
_MOST_CASES = 50


class Cell(NamedTuple):
    op: str
    check: str
    dtype: str
    #: A status, or `EMPTY`.
    status: str
    cause: str
    reason: str
    expected: bool
    binding: bool
    #: For a failure: its key among the summary's groups.
    group: tuple[str, ...] = ()


@dataclass
class Tally:
    run: Run
    summary: Summary
    inventory: Inventory
    cells: Counter[Cell] = field(default_factory=Counter)
    #: The smallest failure in each cell.
    examples: dict[Cell, Result] = field(default_factory=dict)
    #: Operators with a pass that has no evidence of where it ran.
    unwitnessed: set[str] = field(default_factory=set)
    #: The ids of each cell's first failing cases, for searching.
    cases: defaultdict[Cell, list[str]] = field(default_factory=lambda: defaultdict(list))
    #: For each operator, check and dtype: the largest share of its bound that a pass used, and that case.
    nearest: dict[tuple[str, str, str], tuple[float, str]] = field(default_factory=dict)
    #: For each operator and check.
    coverages: dict[tuple[str, str], Coverage] = field(default_factory=dict)

    def nearest_passes(self, count: int) -> list[tuple[str, str, str, float, str]]:
        """The operator, check, dtype, share and case of the passes that came nearest to their bounds."""
        ranked = sorted(self.nearest.items(), key=lambda item: (-item[1][0], item[0]))
        return [(*key, *found) for key, found in ranked[:count]]

    @cached_property
    def by_op(self) -> dict[str, Counter[Cell]]:
        found: defaultdict[str, Counter[Cell]] = defaultdict(Counter)
        for cell, count in self.cells.items():
            found[cell.op][cell] = count
        return dict(sorted(found.items()))


def tally(run: Run) -> Tally:
    counted = Tally(run, run.summary(), run.inventory())
    for result in run.results():
        passed = result.status == "pass"
        status, cause = EMPTY if passed and result.inputs.empty else result.status, "" if passed else result.cause
        group = result.group if result.status in FAILURES else ()
        reason = result.excuse if result.binding else ""
        cell = Cell(
            result.op, result.check, result.dtype, status, cause, reason, result.is_excused, result.binding, group
        )
        if cell[:2] not in counted.coverages:
            counted.coverages[cell[:2]] = Coverage(counted.summary.rules)
        counted.coverages[cell[:2]].add(result)
        counted.cells[cell] += 1
        if group and len(counted.cases[cell]) < _MOST_CASES:
            counted.cases[cell].append(result.case)
        if passed and result.judging.nearness and result.judging.nearness > counted.nearest.get(cell[:3], (0,))[0]:
            counted.nearest[cell[:3]] = result.judging.nearness, result.case
        if result.status in FAILURES and result.smallness <= counted.examples.get(cell, result).smallness:
            counted.examples[cell] = result
        elif status == "pass" and result.native is None and spec_of(result.check).plain_call:
            counted.unwitnessed.add(result.op)
    return counted
