"""Who makes accesses, and which of them happen before which.

An actor is a program of the grid. A segment is a stretch of one actor that ends where it releases, and an actor is
ordered after the segments that were released at the atomics which it has acquired. Checkers know only segments, so
finer actors such as threads, and other ways to order them such as barriers, change nothing outside this file.
"""

import math

import numpy as np

NOBODY = -1


class Order:
    """Which segments happen before the running program's. A program's first segment has its own number."""

    def __init__(self, grid: tuple[int, ...]) -> None:
        self.grid, self._programs = grid, math.prod(grid)
        self._owners: list[int] = []
        self._released: dict[int, frozenset[int]] = {}
        self._before: frozenset[int] = frozenset()
        self.segments = np.zeros(0, np.int32)

    def start(self, programs: np.ndarray) -> None:
        self.segments, self._before = programs.astype(np.int32), frozenset()

    def _program_of(self, segment: int) -> int:
        return segment if segment < self._programs else self._owners[segment - self._programs]

    def actor_of(self, segment: int) -> str:
        return f"program {tuple(map(int, np.unravel_index(self._program_of(segment), self.grid, order='F')))}"

    def acquire(self, addresses: list[int]) -> None:
        self._before = self._before.union(*{self._released.get(address, frozenset()) for address in addresses})

    def release(self, addresses: list[int]) -> None:
        """Only for a program that runs alone."""
        ended = int(self.segments[0])
        self._before |= {ended}
        for address in addresses:
            earlier = self._released.get(address, frozenset())
            self._released[address] = self._before if earlier <= self._before else earlier | self._before
        self._owners.append(self._program_of(ended))
        self.segments = np.array([self._programs + len(self._owners) - 1], np.int32)

    def unordered(self, earlier: np.ndarray, now: np.ndarray) -> np.ndarray:
        differ = (earlier != now) & (earlier != NOBODY)
        return differ & ~np.isin(earlier, list(self._before)) if self._before and differ.any() else differ
