"""Finding two programs of one launch that touch one address, with a plain write and no order between them.

An access is stamped with its segment: a stretch of one program that ends where it releases. A program is ordered after
the segments that were released at the atomics which it has acquired.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

_NOBODY = -1
#: Reads are only kept in a list until a write to their memory makes them matter, or there are this many elements.
_MOST_PENDING = 4_000_000


class Order:
    """Which segments happen before the running program's. A program's first segment has its own number."""

    def __init__(self, programs: int) -> None:
        self._programs = programs
        self._owners: list[int] = []
        self._released: dict[int, frozenset[int]] = {}
        self._before: frozenset[int] = frozenset()
        self.segments = np.zeros(0, np.int32)

    def start(self, programs: np.ndarray) -> None:
        self.segments, self._before = programs.astype(np.int32), frozenset()

    def program_of(self, segment: int) -> int:
        return segment if segment < self._programs else self._owners[segment - self._programs]

    def acquire(self, addresses: list[int]) -> None:
        self._before = self._before.union(*{self._released.get(address, frozenset()) for address in addresses})

    def release(self, addresses: list[int]) -> None:
        """Only for a program that runs alone."""
        ended = int(self.segments[0])
        self._before |= {ended}
        for address in addresses:
            earlier = self._released.get(address, frozenset())
            self._released[address] = self._before if earlier <= self._before else earlier | self._before
        self._owners.append(self.program_of(ended))
        self.segments = np.array([self._programs + len(self._owners) - 1], np.int32)

    def unordered(self, earlier: np.ndarray, now: np.ndarray) -> np.ndarray:
        differ = (earlier != now) & (earlier != _NOBODY)
        return differ & ~np.isin(earlier, list(self._before)) if self._before and differ.any() else differ


class Conflict(NamedTuple):
    #: Among the elements of the access that is being made.
    position: int
    other_segment: int
    other_verb: str


class Accesses:
    """Who has touched each element of one buffer. A write of the value that is there already harms nobody."""

    def __init__(self, size: int, order: Order) -> None:
        self._size, self._order = size, order
        self._pending: list[tuple[np.ndarray, Callable[[], np.ndarray]]] = []
        self._pending_elements = 0
        self._is_written = False

    @cached_property
    def _stamps(self) -> np.ndarray:
        """The last writer, the last reader and another reader."""
        return np.full((3, self._size), _NOBODY, np.int32)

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
                    moved = (displaced != last) & (displaced != _NOBODY)
                    other[index[moved]] = displaced[moved]
        self._pending, self._pending_elements = [], 0

    def read(self, index: np.ndarray, find_segments: Callable[[], np.ndarray]) -> Conflict | None:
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

    def write(self, index: np.ndarray, segments: np.ndarray, changes: np.ndarray, lost: np.ndarray) -> Conflict | None:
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


def _first(racing: np.ndarray, others: np.ndarray, verb: str) -> Conflict | None:
    return Conflict(at := int(racing.argmax()), int(others[at]), verb) if racing.any() else None
