"""Watching a loop whose end is not known, which may be waiting for another program or may never end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwright.gpu.access import Place
from opwright.gpu.budget import Budget
from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.waiting import Scheduler

NEVER_ENDS = Kind("never_ends", "{kernel} never leaves its loop at {place}")

#: A loop is taken to be endless after this share of the time, so many turns, and more than its tensors have elements.
_ENDLESS_SHARE, _ENDLESS_TURNS = 0.1, 10_000
#: A loop that counts its turns may be waiting too, so the other programs get theirs this often.
_TURNS_BETWEEN_WAITS = 64


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, np.ndarray) and a.shape == b.shape and a.tobytes() == b.tobytes())


class LoopWatch:
    def __init__(self, place: Place, memory: CheckedMemory, budget: Budget, scheduler: Scheduler | None) -> None:
        self._place, self._memory, self._budget, self._scheduler = place, memory, budget, scheduler
        self._turns, self._started = 0, 0.0
        #: What the last turn carried, and how often memory had changed by then.
        self._last: tuple[list[Any], int] | None = None

    def __call__(self, carried: Sequence[Any]) -> None:
        self._turns += 1
        # Reading the time is a system call, which short loops are spared.
        if self._turns == _ENDLESS_TURNS:
            self._started = self._budget.spent
        elif (
            self._turns > _ENDLESS_TURNS and self._budget.spent - self._started > _ENDLESS_SHARE * self._budget.seconds
        ):
            self._refuse_if_endless()
        self._budget.require()
        if self._scheduler:
            self._let_others_run(self._scheduler, list(carried))

    def _refuse_if_endless(self) -> None:
        if self._turns > max((region.tensor.numel() for region in self._memory.space.regions), default=0):
            detail = f"it was stopped after {self._turns:,} turns. --timeout gives it longer"
            raise KernelFault(NEVER_ENDS, detail, kernel=self._memory.kernel, place=self._place)

    def _let_others_run(self, scheduler: Scheduler, carried: list[Any]) -> None:
        last, changes = self._last or ([], -1)
        if changes == scheduler.changes and len(last) == len(carried) and all(map(_is_same, carried, last)):
            scheduler.wait(self._place, changes)
        elif self._turns % _TURNS_BETWEEN_WAITS == 0:
            scheduler.wait(self._place, None)
        self._last = carried, scheduler.changes
