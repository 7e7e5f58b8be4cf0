"""Two actors of one launch touch one address, with a plain write and no order between them."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opwright.gpu.access import Access
from opwright.gpu.checkers.base import Checker
from opwright.gpu.faults import Kind
from opwright.gpu.memory import Allocation
from opwright.gpu.order import NOBODY, Order

RACE = Kind("race", "{kernel} has a race between programs on {argument} at {place}")
#: Reads are only kept in a list until a write to their memory makes them matter, or there are this many elements.
_MOST_PENDING = 4_000_000


class _Conflict(NamedTuple):
    #: Among the elements of the access that is being made.
    position: int
    other_segment: int
    other_verb: str


class _Touches:
    """Who has touched each element of one allocation. A write of the value that is there already harms nobody."""

    def __init__(self, size: int, order: Order) -> None:
        self._size, self._order = size, order
        self._pending: list[tuple[np.ndarray, Callable[[], np.ndarray]]] = []
        self._pending_elements = 0
        self._is_written = False

    @cached_property
    def _stamps(self) -> np.ndarray:
        """The last writer, the last reader and another reader."""
        return np.full((3, self._size), NOBODY, np.int32)

    @cached_property
    def _has_many_writers(self) -> np.ndarray:
        return np.zeros(self._size, bool)

    def _stamp_reads(self) -> None:
        _, reader, other = self._stamps
        for index, find_segments in self._pending:
            for segments in np.atleast_2d(find_segments()):
                before = reader[index]
                reader[index] = segments
                last = reader[index]
                for displaced in (before, segments):
                    moved = (displaced != last) & (displaced != NOBODY)
                    other[index[moved]] = displaced[moved]
        self._pending, self._pending_elements = [], 0

    def read(self, index: np.ndarray, find_segments: Callable[[], np.ndarray]) -> _Conflict | None:
        """An atomic counts as a read, since it conflicts with a plain write alone. Segments may come in two rows."""
        self._pending.append((index, find_segments))
        self._pending_elements += index.size
        if self._pending_elements > _MOST_PENDING:
            self._stamp_reads()
        if not self._is_written:
            return None
        writer = self._stamps[0][index]
        racing = np.atleast_2d(self._order.unordered(writer, find_segments())).any(0) & ~self._has_many_writers[index]
        return _first(racing, writer, "writes")

    def write(self, index: np.ndarray, segments: np.ndarray, changes: np.ndarray, lost: np.ndarray) -> _Conflict | None:
        """`changes` marks the values that differ from those before, and `lost` those that this very store replaced."""
        self._stamp_reads()
        self._is_written = True
        writer, *readers = self._stamps
        before = writer[index]
        writer[index] = segments
        last, after_another = writer[index], self._order.unordered(before, segments)
        self._has_many_writers[index[after_another | (last != segments)]] = True
        suspects = [(last, lost & (last != segments), "writes"), (before, after_another & changes, "writes")]
        suspects += [(each[index], self._order.unordered(each[index], segments) & changes, "reads") for each in readers]
        return next(filter(None, (_first(racing, other, verb) for other, racing, verb in suspects)), None)


def _first(racing: np.ndarray, others: np.ndarray, verb: str) -> _Conflict | None:
    return _Conflict(at := int(racing.argmax()), int(others[at]), verb) if racing.any() else None


class Races(Checker):
    def __init__(self) -> None:
        #: By allocation and the size of an element.
        self._touches: dict[tuple[Allocation, int], _Touches] = {}

    def _touches_of(self, access: Access) -> _Touches:
        key = access.region.allocation, access.size
        if key not in self._touches:
            self._touches[key] = _Touches(key[0].size // access.size, access.order)
        return self._touches[key]

    def before(self, access: Access) -> None:
        if access.kind == "updates" or access.uses_old_values:
            _refuse(access, self._touches_of(access).read(access.index, access.find_segments))

    def after(self, access: Access) -> None:
        if access.stored is not None:
            old, new = access.stored
            lost = access.region.allocation.read(access.index, new.dtype) != new
            _refuse(access, self._touches_of(access).write(access.index, access.find_segments(), old != new, lost))


def _refuse(access: Access, conflict: _Conflict | None) -> None:
    if conflict:
        other = access.order.actor_of(conflict.other_segment)
        raise access.fault(RACE, conflict.position, f"{other} {conflict.other_verb} it too, with no order between them")
