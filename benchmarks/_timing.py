"""Timing that the library benchmarks share."""

import ctypes
import statistics
import time
from collections.abc import Callable, Mapping

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def warm_allocator() -> None:
    """Makes glibc keep freed memory. Otherwise each large result costs more in page faults than in arithmetic."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    # Touch enough for every peer's temporaries, so that the heap never grows while a call is timed.
    arena = b"1" * (3 << 29)
    del arena


def median_seconds(calls: Mapping[str, Callable[[], object]], rounds: int, budget: float = 1.0) -> dict[str, float]:
    """The calls take turns, so that a slow spell of the machine falls on all. A slow one sits out once it has had
    three rounds and used `budget` seconds.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(rounds):
        for name, call in calls.items():
            if len(times[name]) < 3 or sum(times[name]) < budget:
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}
