"""A run counted by operator, check and dtype, which is all that the file reports draw on beside its summary."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from opwright.checks import spec_of
from opwright.core.result import FAILURES, Inventory, Result
from opwright.report.runs import Run
from opwright.report.summary import Summary

#: A pass on an empty input, which shows only that shapes are handled.
EMPTY = "empty"


class Cell(NamedTuple):
    op: str
    check: str
    dtype: str
    #: A status, or `EMPTY`.
    status: str
    cause: str
    reason: str
    expected: bool

    @property
    def group(self) -> tuple[str, ...]:
        return (self.op, self.check, self.status, self.cause, self.reason)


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

    def by_op(self) -> dict[str, Counter[Cell]]:
        found: defaultdict[str, Counter[Cell]] = defaultdict(Counter)
        for cell, count in self.cells.items():
            found[cell.op][cell] = count
        return dict(sorted(found.items()))


def tally(run: Run) -> Tally:
    counted = Tally(run, run.summary(), run.inventory())
    for result in run.results():
        passed = result.status == "pass"
        status, cause = EMPTY if passed and result.empty else result.status, "" if passed else result.cause
        cell = Cell(result.op, result.check, result.dtype, status, cause, result.reason, result.expected)
        counted.cells[cell] += 1
        if result.status in FAILURES and result.smallness <= counted.examples.get(cell, result).smallness:
            counted.examples[cell] = result
        elif status == "pass" and result.native is None and spec_of(result.check).plain_call:
            counted.unwitnessed.add(result.op)
    return counted
