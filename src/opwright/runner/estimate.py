"""How much of a run is done, and how much there is in all, while some of it is not yet planned."""

from collections import Counter
from collections.abc import Iterable

from opwright.checks import spec_of
from opwright.core.names import Depth

#: The cost of one check of one operator, until one has been planned.
_GUESSED_COST = {"quick": 100, "standard": 700, "deep": 5000}
_SUBJECT_CASES = 3


class WorkEstimate:
    def __init__(self, checks: Iterable[str], depth: Depth, compiles: bool) -> None:
        """`checks` names a check once for each operator that it will run on."""
        self._ops, self._depth, self._compiles = Counter(checks), depth, compiles
        self._planned_ops: Counter[str] = Counter()
        self._planned_cost: Counter[str] = Counter()
        self._whole = self._left_out = self.done = 0.0

    @property
    def total(self) -> float:
        return max(self.done, self._whole - self._left_out)

    def _cost(self, check: str) -> int:
        # Compiling outweighs whatever a check does.
        return 1 if self._compiles else spec_of(check).cost

    def _guess(self, check: str) -> int:
        return _SUBJECT_CASES * self._cost(check) if spec_of(check).for_subjects else _GUESSED_COST[self._depth]

    def planned(self, check: str, cases: int) -> None:
        """Operators that are not yet planned are taken to be like those that are."""
        self._planned_ops[check] += 1
        self._planned_cost[check] += self._cost(check) * cases
        self._whole = sum(
            ops * (self._planned_cost[each] / self._planned_ops[each] if self._planned_ops[each] else self._guess(each))
            for each, ops in self._ops.items()
        )

    def ran(self, check: str) -> None:
        self.done += self._cost(check)

    def left_out(self, check: str, cases: int) -> None:
        """Cases that an earlier run did say nothing of this run's pace."""
        self._left_out += self._cost(check) * cases
