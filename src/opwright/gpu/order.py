"""Who makes accesses, and which of them happen before which.

An actor is a program of the grid. A segment is a stretch of one actor that ends where it releases, and an actor is
ordered after the segments that were released at the atomics which it has acquired.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

NOBODY = -1


class Order:
    """Which segments happen before the running program's. A program's first segment has its own number.

    A set of segments is an integer with a bit for each, since a lock joins ever larger ones.
    """

    def __init__(
        self, grid: tuple[int, ...], sample: np.ndarray | None = None, block: tuple[int, ...] | None = None
    ) -> None:
        """If only a `sample` of the grid runs, programs are numbered by their places in that.

        In CUDA C++ a program is a `block` of threads, and the first three dimensions of its lanes are their z, y and x.
        """
        self.grid, self._sample, self.block = grid, sample, block
        self.count = math.prod(grid) if sample is None else len(sample)
        self._owners: list[int] = []
        self._released: dict[int, int] = {}
        self._before = 0
        #: Those of the running programs, which are consecutive.
        self.segments = np.zeros(0, np.int32)
        #: Where those programs are along each axis of the grid.
        self.coordinates: list[np.ndarray] = []

    def start(self, programs: np.ndarray) -> None:
        self.segments, self._before = programs.astype(np.int32), 0
        self.coordinates = [each.astype(np.int32) for each in self._in_grid(programs)]

    def _in_grid(self, programs: np.ndarray | int) -> tuple[Any, ...]:
        return np.unravel_index(programs if self._sample is None else self._sample[programs], self.grid, order="F")

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Other programs may run meanwhile."""
        own = self.segments, self.coordinates, self._before
        yield
        self.segments, self.coordinates, self._before = own

    def _program_of(self, segment: int) -> int:
        return segment if segment < self.count else self._owners[segment - self.count]

    def programs_of(self, segments: np.ndarray) -> np.ndarray:
        return np.concatenate([np.arange(self.count), self._owners]).astype(int)[segments] if self._owners else segments

    def actor_of(self, segment: int, thread: Sequence[Any] = ()) -> str:
        """`thread` is a position among its lanes."""
        place = tuple(map(int, self._in_grid(self._program_of(segment))))
        if self.block is None:
            return f"program {place}"
        return f"thread {tuple(map(int, thread[2::-1]))} of block {place}" if len(thread) else f"block {place}"

    def acquire(self, addresses: list[int]) -> None:
        for address in addresses:
            self._before |= self._released.get(address, 0)

    def release(self, addresses: list[int]) -> None:
        """Only for a program that runs alone."""
        ended = int(self.segments[0])
        self._before |= 1 << ended
        for address in addresses:
            earlier = self._released.get(address)
            self._released[address] = self._before if earlier is None else earlier | self._before
        self._owners.append(self._program_of(ended))
        self.segments = np.array([self.count + len(self._owners) - 1], np.int32)

    def unordered(self, earlier: np.ndarray, now: np.ndarray) -> np.ndarray:
        differ = (earlier != now) & (earlier != NOBODY)
        if not (self._before and differ.any()):
            return differ
        before = np.frombuffer(self._before.to_bytes((self.count + len(self._owners)) // 8 + 1, "little"), np.uint8)
        return differ & (before[earlier >> 3] >> (earlier & 7) & 1 == 0)
