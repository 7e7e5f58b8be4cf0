"""Timing one call. The clocks are bound as this is imported, so a candidate that patches them later gains nothing."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch
from torch import Event
from torch.cuda import get_device_properties, synchronize

#: A GPU that is busy for so long after a call's own stream is done has work of that call on another stream.
_IDLE_MILLISECONDS = 0.1


def _on_gpu(call: Callable[[], Any]) -> tuple[float, Any]:
    start, end, idle = (Event("cuda", enable_timing=True) for _ in range(3))
    flush = torch.empty(2 * get_device_properties().L2_cache_size, dtype=torch.uint8, device="cuda")
    synchronize()
    flush.zero_()
    start.record()
    result = call()
    end.record()
    synchronize()
    idle.record()
    synchronize()
    return start.elapsed_time(idle if end.elapsed_time(idle) > _IDLE_MILLISECONDS else end) / 1000, result


def timed(call: Callable[[], Any], device: str) -> tuple[float, Any]:
    """Its seconds and its result. On a GPU those are between two events, with nothing left in the L2 cache."""
    with torch.no_grad():
        if device.startswith("cuda"):
            return _on_gpu(call)
        wait = torch.ones(1, device=device).cpu
        wait()
        start = perf_counter()
        result = call()
        wait()
        return perf_counter() - start, result
