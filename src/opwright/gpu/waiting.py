"""Programs that wait for one another. Each runs until it ends or waits, and a GPU holds only so many at once."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import greenlet

from opwright.gpu.access import Place
from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.order import Order

DEADLOCK = Kind("deadlock", "{kernel} has a deadlock at {place}")


class _Wait(NamedTuple):
    place: Place
    actor: str
    #: It will do the same again for as long as `Scheduler.changes` has this value. None if it may not.
    stuck_at: int | None
    #: It has a time limit, which runs out once nothing else can happen.
    gives_up: bool


class Scheduler:
    def __init__(self, kernel: str, order: Order, capacity: int) -> None:
        self._kernel, self._order, self._capacity = kernel, order, capacity
        #: It grows whenever memory may have changed.
        self.changes = 0
        self._waiting: dict[Any, _Wait] = {}

    def run(self, programs: Iterable[Callable[[], None]]) -> None:
        try:
            for program in programs:
                while len(self._waiting) >= self._capacity:
                    self._resume_all(is_full=True)
                self._switch_to(greenlet.greenlet(program))
            while self._waiting:
                self._resume_all(is_full=False)
        finally:
            for each in self._waiting:
                each.throw()

    def wait(self, place: Place, stuck_at: int | None, *, gives_up: bool = False) -> None:
        """Called by a running program, to let the others run."""
        wait = _Wait(place, self._order.actor_of(int(self._order.segments[0])), stuck_at, gives_up)
        parent: Any = greenlet.getcurrent().parent
        with self._order.suspended():
            parent.switch(wait)

    def _switch_to(self, program: Any) -> None:
        self._waiting.pop(program, None)
        if wait := program.switch():
            self._waiting[program] = wait

    def _resume_all(self, *, is_full: bool) -> None:
        ready = [program for program, wait in self._waiting.items() if wait.stuck_at != self.changes]
        ready = ready or [program for program, wait in self._waiting.items() if wait.gives_up][:1]
        for program in ready:
            self._switch_to(program)
        if ready:
            return
        place, actor, *_ = next(iter(self._waiting.values()))
        why = "every program that has not ended is waiting"
        if is_full:
            why = f"the GPU holds at most {self._capacity:,} of its programs at once, so the rest never start"
        raise KernelFault(DEADLOCK, f"{actor} waits in `{place.source}`, and {why}", kernel=self._kernel, place=place)
