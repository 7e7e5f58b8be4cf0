"""Two threads of one program touch one address, with a plain write and no barrier between."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from opwright.gpu.access import Access
from opwright.gpu.checkers.base import Checker
from opwright.gpu.faults import Kind
from opwright.gpu.history import Past, Step, Touches

THREAD_RACE = Kind("race", "{kernel} has a race between the threads of one program on {argument} at {place}")
THREAD_RACE_IN_BLOCK = Kind("race", "{kernel} has a race between the threads of a block on {argument} at {place}")
WARP_SIZE = 32
#: Stands for a thread of every warp, each of which loads the element for itself.
EVERY_WARP = -WARP_SIZE


class Threads(Protocol):
    """How a compiler has spread a program's lanes over its threads. Each method costs more than the one before."""

    #: How the user can make a barrier.
    advice: str

    def has_written_barrier_since(self, step: Step) -> bool:
        """One that is in the source."""

    def owners(self, step: Step) -> Sequence[np.ndarray]:
        """The thread of each lane, for each way in which the access was compiled. None are known for some."""

    def are_ordered(self, earlier: Step, later: Step, *, within_warp: bool) -> bool:
        """Whether a barrier of the compiler's has come between the two, of which the later has just been made."""


class ThreadRaces(Checker):
    def __init__(self, threads: Threads, steps: Sequence[Step]) -> None:
        self._threads, self._steps = threads, steps

    def meeting(self, access: Access, past: Past) -> None:
        if past.winner and access.order.block:
            _refuse_collision(access, past.own[0], past.winner)
        matters = np.True_ if access.stored is None else access.stored[0] != access.stored[1]
        for earlier in filter(None, (past.writer, *past.readers[:1])):
            suspects = matters & (earlier.segments == past.own[0].segments)
            if not suspects.any():
                continue
            if not earlier.steps.ndim:
                self._check(access, past, earlier, self._steps[int(earlier.steps)], suspects)
                continue
            for number in np.unique(earlier.steps[suspects]).tolist():
                self._check(access, past, earlier, self._steps[number], suspects & (earlier.steps == number))

    def _check(self, access: Access, past: Past, earlier: Touches, step: Step, suspects: np.ndarray) -> None:
        own = past.own[0]
        if step.kind != "writes" and step.block == past.step.block:
            # A lane that is written in place waits for what it has read.
            suspects = suspects & (earlier.positions != own.positions)
        if not suspects.any() or self._threads.has_written_barrier_since(step):
            return
        where = np.flatnonzero(suspects)
        pairs = [
            (first[earlier.positions[where]], second[own.positions[where]])
            for first in self._threads.owners(step)
            for second in self._threads.owners(past.step)
        ]
        if not any((first != second).any() for first, second in pairs):
            return
        if self._threads.are_ordered(step, past.step, within_warp=False):
            return
        unit = WARP_SIZE if self._threads.are_ordered(step, past.step, within_warp=True) else 1
        racing = np.all([first // unit != second // unit for first, second in pairs], 0)
        if not racing.any():
            return
        position, (first, second) = int(where[racing.argmax()]), (int(each[racing.argmax()]) for each in pairs[0])
        ending = f"{step.kind} it at {step.place} with no barrier between. {self._threads.advice}"
        if block := access.order.block:
            raise access.fault(THREAD_RACE_IN_BLOCK, position, f"{_in_block(first, block)} {ending}")
        raise access.fault(THREAD_RACE, position, f"that is in {_named(second)}, while {_named(first)} {ending}")


def _refuse_collision(access: Access, own: Touches, winner: Touches) -> None:
    """Two threads store different values to one address in one instruction."""
    assert access.stored is not None and access.order.block is not None
    new = access.stored[1]
    lost = (access.region.allocation.held(access.index, new.dtype) != new) & (winner.segments == own.segments)
    if lost.any():
        other = _in_block(int(winner.positions[position := int(lost.argmax())]) // access.shape[-1], access.order.block)
        raise access.fault(THREAD_RACE_IN_BLOCK, position, f"{other} writes another value there at the same time")


def _in_block(thread: int, block: tuple[int, ...]) -> str:
    return f"thread {tuple(map(int, np.unravel_index(thread, block, order='F')))}"


def _named(thread: int) -> str:
    return "every warp" if thread == EVERY_WARP else f"thread {thread}"
