"""Code whose accesses we do not see, such as C++, has written into the guard zone beside an allocation."""

import numpy as np

from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.poison import ZONE, poison_bytes

STRAY_WRITE = Kind("stray_write", "it writes {side} {tensor}")


def check_zones(name: str, before: np.ndarray, after: np.ndarray, size: int, itemsize: int) -> None:
    """`before` and `after` are the bytes on each side of an allocation of `size` bytes."""
    for side, start, zone in (("before the start of", -ZONE, before), ("past the end of", size, after)):
        if (changed := np.flatnonzero(zone != poison_bytes(start, ZONE))).size:
            detail = f"offset {(start + changed[0]) // itemsize} was written, and it has {size // itemsize} elements"
            raise KernelFault(STRAY_WRITE, detail, side=side, tensor=name)
