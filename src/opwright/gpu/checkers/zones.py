"""Code whose accesses we do not see, such as C++, has written into the guard zone beside an allocation."""

import numpy as np

from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.poison import ZONE, poison_bytes

STRAY_WRITE = Kind("stray_write", "it writes {side} {tensor}")


def stray_write(name: str, offset: int, size: int, itemsize: int) -> KernelFault:
    """`offset` and `size` are in bytes."""
    detail = f"offset {offset // itemsize} was written, and it has {size // itemsize} elements"
    return KernelFault(
        STRAY_WRITE, detail, side="before the start of" if offset < 0 else "past the end of", tensor=name
    )


def check_zones(name: str, before: np.ndarray, after: np.ndarray, size: int, itemsize: int) -> None:
    """`before` and `after` are the bytes on each side of an allocation of `size` bytes."""
    for start, zone in ((-ZONE, before), (size, after)):
        if (changed := np.flatnonzero(zone != poison_bytes(start, ZONE))).size:
            raise stray_write(name, start + int(changed[0]), size, itemsize)
