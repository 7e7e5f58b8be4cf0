"""What some runs showed of Core ATen, and what none of them showed anything of."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from opwright.checks import spec_of
from opwright.core.names import DTYPES
from opwright.core.result import DOUBTS, FAILURES, WRONG
from opwright.report.tally import Cell, Tally

#: From best to worst.
CORE_VERDICTS = (
    "native and right",
    "right, with no evidence of where",
    "right, but some calls are refused",
    "falls back",
    "raises",
    "wrong",
    "unsupported",
    "never run",
)


def _is_judged(cell: Cell) -> bool:
    return (cell.status == "pass" or cell.status in FAILURES) and spec_of(cell.check).judges_answers


def _core_verdict(cells: Collection[Cell], is_witnessed: bool) -> str:
    statuses = {cell.status for cell in cells}
    # Refusing a dtype that nobody declared is no gap, and nor is a specialised graph, which is just compiled again.
    refusing = (spec_of(cell.check) for cell in cells if cell.status == "unsupported")
    is_refused = any(not (spec.per_dtype or spec.compiles) for spec in refusing)
    if statuses & WRONG:
        return "raises" if statuses & WRONG == {"error"} else "wrong"
    if not any(map(_is_judged, cells)):
        return "unsupported" if is_refused else "never run"
    return CORE_VERDICTS[3 if "fallback" in statuses else 2 if is_refused else 0 if is_witnessed else 1]


def core_aten(tally: Tally, overloads: Sequence[str] = ()) -> dict[str, list[str]]:
    """The overloads under each verdict. Only an entry that calls one directly speaks for it."""
    cells, found = tally.by_op, {verdict: list[str]() for verdict in CORE_VERDICTS}
    for op in overloads or tally.inventory.core_aten:
        found[_core_verdict(cells.get(op, ()), op not in tally.unwitnessed)].append(op)
    return found


def core_table(tallies: Sequence[Tally]) -> dict[str, list[list[str]]]:
    """For each verdict that occurs, each run's overloads. Empty if no run selected an ATen operator."""
    everything = sorted({op for tally in tallies for op in tally.inventory.core_aten})
    columns = [core_aten(tally, tally.inventory.core_aten or everything) for tally in tallies]
    rows = {verdict: [column[verdict] for column in columns] for verdict in CORE_VERDICTS}
    return {verdict: row for verdict, row in rows.items() if any(row)}


@dataclass(frozen=True)
class Uncovered:
    #: For each operator, the dtypes in which no run judged an answer.
    pairs: dict[str, list[str]]
    #: Operators of the catalog that no run selected.
    unselected: list[str]

    @property
    def count(self) -> int:
        return sum(map(len, self.pairs.values()))


def uncovered(tallies: Sequence[Tally]) -> Uncovered:
    wanted: defaultdict[str, set[str]] = defaultdict(set)
    judged: defaultdict[str, set[str]] = defaultdict(set)
    # `verify` declares no dtypes. Its contract says what was covered.
    for tally in (tally for tally in tallies if not tally.summary.source.gives_verdicts):
        for op, dtypes in tally.inventory.selected.items():
            wanted[op].update(dtypes)
        for cell in tally.cells:
            # Without an inventory, what was tried is all that is known of what is declared.
            if not spec_of(cell.check).per_dtype and not tally.inventory.selected:
                wanted[cell.op].add(cell.dtype)
            if _is_judged(cell):
                judged[cell.op].add(cell.dtype)
    pairs = {op: [dtype for dtype in DTYPES if dtype in wanted[op] - judged[op]] for op in sorted(wanted)}
    unselected = {op for tally in tallies for op in tally.inventory.unselected} - wanted.keys()
    return Uncovered({op: dtypes for op, dtypes in pairs.items() if dtypes}, sorted(unselected))


@dataclass(frozen=True)
class Unproven:
    """What one run left open."""

    #: For each operator, the dtypes in which the run judged no answer.
    pairs: dict[str, list[str]]
    #: Each status and cause of results that are neither a pass nor a failure, with their count and their operators.
    causes: list[tuple[str, str, int, list[str]]]


def unproven(tally: Tally) -> Unproven:
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for cell, count in tally.cells.items():
        if cell.status in (*DOUBTS, "skipped") and not cell.expected and not spec_of(cell.check).per_dtype:
            counts[cell.status, cell.cause][cell.op] += count
    causes = [(*key, ops.total(), sorted(ops)) for key, ops in counts.items()]
    return Unproven(uncovered([tally]).pairs, sorted(causes, key=lambda row: (row[0] != "inconclusive", -row[2])))
