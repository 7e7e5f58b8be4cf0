"""Who touched each element last, which is what the checkers of races compare an access with.

Every lane of every access has a number of its own, and each element holds only such numbers. Most elements are touched
once, so what a number stands for is worked out only when there is an earlier one to compare with.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opwright.gpu.access import Access, AccessKind, Place
from opwright.gpu.memory import Allocation, Index
from opwright.gpu.order import NOBODY

_WRITER, _READER, _OTHER_READER = range(3)


class Step(NamedTuple):
    """What is kept of an access."""

    number: int
    place: Place
    kind: AccessKind
    #: The shape of one actor's lanes.
    block: tuple[int, ...]


@dataclass
class Touches:
    """For each element of an access, a lane that has touched it. Lane 0 stands for none."""

    lanes: np.ndarray
    #: A column for each step: its first lane, the lanes of one actor, its first segment and the distance to the next.
    table: np.ndarray

    @cached_property
    def steps(self) -> np.ndarray:
        """Their numbers, or a single number if they have the same."""
        first, last = np.searchsorted(self.table[0], [self.lanes.min(), self.lanes.max()], "right") - 1
        return first if first == last else np.searchsorted(self.table[0], self.lanes, "right") - 1

    @cached_property
    def segments(self) -> np.ndarray:
        start, count, first, distance = self.table[:, self.steps]
        return first + (self.lanes - start) // count * distance

    @cached_property
    def positions(self) -> np.ndarray:
        """In their actors' blocks."""
        start, count = self.table[:2, self.steps]
        return (self.lanes - start) % count


class Past(NamedTuple):
    """What an access has met in its elements."""

    step: Step
    #: Its own lanes. Where all actors touch the same elements, the first and the last of them stand for all.
    own: list[Touches]
    writer: Touches | None
    #: For a write: the last reader, and one of another segment. And whose value stayed, if its own lanes collide.
    readers: list[Touches]
    winner: Touches | None = None


class History:
    def __init__(self) -> None:
        self.steps = [Step(0, Place("", 0), "reads", ())]
        self._table, self._next_lane = np.array([[0], [1], [NOBODY], [0]]), 1
        self._lane_type: type = np.uint32
        #: By allocation, the size of an element and the role.
        self._marks: dict[tuple[Allocation, int, int], np.ndarray] = {}

    def _touches(self, lanes: np.ndarray) -> Touches:
        return Touches(lanes, self._table[:, : len(self.steps)])

    def _add(self, access: Access) -> list[Touches]:
        segments, count, number = access.order.segments, math.prod(access.shape[1:]), len(self.steps)
        is_shared, start = access.shape[0] < len(segments), self._next_lane
        if number == self._table.shape[1]:
            self._table = np.concatenate([self._table, self._table], 1)
        self._table[:, number] = start, count, segments[0], len(segments) - 1 if is_shared else 1
        self.steps.append(Step(number, access.place, access.kind, access.shape[1:]))
        self._next_lane += count * (2 if is_shared else access.shape[0])
        if self._next_lane >= 2**32 and self._lane_type is np.uint32:
            self._lane_type, self._marks = np.int64, {key: each.astype(np.int64) for key, each in self._marks.items()}
        if access.mask is None:
            lanes: np.ndarray = np.arange(start, start + len(access.offsets), dtype=self._lane_type)
        else:
            lanes = (access.lanes + start).astype(self._lane_type)
        return [self._touches(lanes), self._touches(lanes + count)] if is_shared else [self._touches(lanes)]

    def _earlier(self, access: Access, role: int) -> Touches | None:
        marks = self._marks.get((access.region.allocation, access.size, role))
        if marks is None or not (lanes := marks[access.index]).any():
            return None
        return self._touches(lanes.copy() if isinstance(access.index, slice) else lanes)

    def _mark(self, access: Access, role: int, index: Index, lanes: np.ndarray) -> Touches | None:
        """Gives the lanes that stayed, if some of these have the same element."""
        key = access.region.allocation, access.size, role
        if key not in self._marks:
            self._marks[key] = np.zeros(key[0].room // access.size, self._lane_type)
        self._marks[key][index] = lanes
        if isinstance(index, slice) or np.array_equal(stayed := self._marks[key][index], lanes):
            return None
        return self._touches(stayed)

    def _mark_reads(self, access: Access, own: Touches) -> None:
        before = self._earlier(access, _READER)
        stayed = self._mark(access, _READER, access.index, own.lanes)
        for displaced in filter(None, (before, stayed and own)):
            moved = (displaced.segments != (stayed or own).segments) & (displaced.lanes != 0)
            if moved.any():
                self._mark(access, _OTHER_READER, access.elements[moved], displaced.lanes[moved])

    def forget(self, allocation: Allocation) -> None:
        """Nothing that follows can race with what has been done to it."""
        for key in [key for key in self._marks if key[0] is allocation]:
            del self._marks[key]

    def record(self, access: Access) -> Past | None:
        """None if it has met nothing. An atomic counts as a read, since it conflicts with a plain write alone."""
        if access.kind == "reads" and not (access.uses_old_values and access.region.allocation.may_be_written):
            return None
        own, writer = self._add(access), self._earlier(access, _WRITER)
        if access.kind != "writes":
            for each in own:
                self._mark_reads(access, each)
            return Past(self.steps[-1], own, writer, []) if writer else None
        readers = list(filter(None, (self._earlier(access, role) for role in (_READER, _OTHER_READER))))
        winner = self._mark(access, _WRITER, access.index, own[0].lanes)
        return Past(self.steps[-1], own, writer, readers, winner) if writer or readers or winner else None
