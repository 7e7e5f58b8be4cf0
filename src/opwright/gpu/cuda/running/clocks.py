"""Which accesses of a block's threads have a barrier between them."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwright.gpu.history import Step


class Time(NamedTuple):
    #: How many barriers of a block there have been, and how often threads of a warp have met.
    block: int = 0
    warp: int = 0
    is_volatile: bool = False


class Clocks:
    """Blocks run in step, so a barrier in one of them counts for all. That can hide a race, and never invents one."""

    advice = "`__syncthreads()` makes one"

    def __init__(self, threads: int, limits: dict[str, None] | None) -> None:
        self.now, self._threads, self._limits = Time(), threads, limits
        self.steps: Sequence[Step] = ()
        #: The number of the first step at each time.
        self._starts, self._times = [0], [Time()]

    def pass_barrier(self) -> None:
        self.now = Time(self.now.block + 1, self.now.warp + 1)

    def meet_in_warps(self) -> None:
        self.now = Time(self.now.block, self.now.warp + 1)

    def stamp(self, time: Time) -> None:
        """The accesses that are recorded next were made at this time."""
        if time != self._times[-1]:
            self._starts.append(len(self.steps))
            self._times.append(time)

    def _time_of(self, step: Step) -> Time:
        return self._times[bisect.bisect(self._starts, step.number) - 1]

    def has_written_barrier_since(self, step: Step) -> bool:
        return self._time_of(step).block != self._times[-1].block

    def owners(self, step: Step) -> Sequence[np.ndarray]:
        return [np.arange(self._threads).repeat(math.prod(step.block) // self._threads)]

    def are_ordered(self, earlier: Step, later: Step, *, within_warp: bool) -> bool:
        first, second = self._time_of(earlier), self._time_of(later)
        if not within_warp or first.warp != second.warp:
            return within_warp
        if (is_volatile := first.is_volatile or second.is_volatile) and self._limits is not None:
            self._limits[
                f"it counts on a warp running in step at {later.place}, which only `__syncwarp()` promises"
            ] = None
        return is_volatile
