"""The loads, stores and atomics of one launch. Each is shown to every checker, and then made.

Pointers come as an array whose first dimension counts the running actors, or is 1 if they all have the same. A mask has
the same shape.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from opwright.gpu.access import Access, AccessKind, Place
from opwright.gpu.checkers.bounds import USE_AFTER_FREE, Bounds
from opwright.gpu.checkers.races import Races
from opwright.gpu.checkers.unwritten import Unwritten
from opwright.gpu.faults import CannotSimulate, KernelFault
from opwright.gpu.memory import FIRST_RANGE, RANGE_BITS, AddressSpace, Freed, Heap
from opwright.gpu.order import Order

CHECKERS = (Bounds, Unwritten, Races)
Mask = np.ndarray | None


def _picked(shape: tuple[int, ...], mask: Mask, block: np.ndarray) -> np.ndarray:
    whole = np.broadcast_to(block, shape)
    return whole.ravel() if mask is None else whole[mask]


def _segments_of(shape: tuple[int, ...], mask: Mask, segments: np.ndarray) -> np.ndarray:
    if shape[0] == len(segments):
        return _picked(shape, mask, segments.reshape(-1, *[1] * (len(shape) - 1)))
    return np.stack([_picked(shape, mask, segments[0]), _picked(shape, mask, segments[-1])])


class CheckedMemory:
    def __init__(self, kernel: str, grid: tuple[int, ...], heap: Heap) -> None:
        self.kernel, self.order, self.space = kernel, Order(grid), AddressSpace(heap)
        self._checkers = [checker() for checker in CHECKERS]

    def _by_range(
        self, place: Place, kind: AccessKind, pointers: np.ndarray, mask: Mask
    ) -> Iterator[tuple[int, np.ndarray, Mask]]:
        """The number of each address range that is touched, its addresses, and the mask that picks them."""
        addresses = pointers.ravel() if mask is None else pointers[mask]
        if not addresses.size:
            return
        first, last = int(addresses.min()) >> RANGE_BITS, int(addresses.max()) >> RANGE_BITS
        if first == last >= FIRST_RANGE:
            yield first, addresses, mask
            return
        if first < FIRST_RANGE:
            moved = self.space.from_real(pointers if mask is None else np.where(mask, pointers, 0))
            if moved is None:
                raise CannotSimulate(f"the address used at {place} comes from no tensor that is known")
            if isinstance(moved, Freed):
                fields = {
                    "kernel": self.kernel,
                    "verb": kind,
                    "argument": "an address that it was given",
                    "place": place,
                }
                raise KernelFault(USE_AFTER_FREE, f"`{place.source}` uses it, and its tensor is gone", **fields)
            pointers, addresses = moved, moved.ravel() if mask is None else moved[mask]
        for number in np.unique(addresses >> RANGE_BITS).tolist():
            own = (pointers >> RANGE_BITS == number) & (True if mask is None else mask)
            yield number, pointers[own], own

    def _accesses(
        self, place: Place, kind: AccessKind, size: int, pointers: np.ndarray, mask: Mask, *, uses_old_values: bool
    ) -> Iterator[tuple[Access, Mask]]:
        for number, addresses, own in self._by_range(place, kind, pointers, mask):
            find_segments = partial(_segments_of, pointers.shape, own, self.order.segments)
            (region, is_wild), offsets = self.space.region_at(number), addresses - self.space.origin(number)
            access = Access(
                self.kernel, place, kind, find_segments, self.order, region, offsets, size, is_wild, uses_old_values
            )
            for checker in self._checkers:
                checker.before(access)
            yield access, own

    def _made(self, access: Access) -> None:
        access.region.allocation.writer = f"{self.kernel} through {access.region.name} at {access.place}"
        for checker in self._checkers:
            checker.after(access)

    def load(
        self, place: Place, pointers: np.ndarray, mask: Mask, other: np.ndarray, *, is_used: bool = True
    ) -> np.ndarray:
        """A load whose value is not used may read anything, though only inside its tensor."""
        result = np.array(np.broadcast_to(other, pointers.shape), order="C")
        for access, own in self._accesses(place, "reads", other.itemsize, pointers, mask, uses_old_values=is_used):
            values = access.region.allocation.read(access.index, other.dtype)
            if own is None:
                return values.reshape(pointers.shape)
            result[own] = values
        return result

    def store(self, place: Place, pointers: np.ndarray, mask: Mask, values: np.ndarray) -> None:
        for access, own in self._accesses(place, "writes", values.itemsize, pointers, mask, uses_old_values=False):
            allocation, new = access.region.allocation, _picked(pointers.shape, own, values).view(f"u{access.size}")
            access.stored = allocation.read(access.index, new.dtype), new
            allocation.write(access.index, new)
            self._made(access)

    def update(
        self,
        place: Place,
        pointers: np.ndarray,
        mask: Mask,
        operands: list[np.ndarray],
        apply: Callable[..., np.ndarray],
        *,
        reads: bool,
    ) -> np.ndarray:
        """An atomic. `apply(operands, elements, index)` carries it out and gives the old values."""
        result = np.zeros(pointers.shape, operands[0].dtype)
        for access, own in self._accesses(place, "updates", result.itemsize, pointers, mask, uses_old_values=reads):
            picked = [_picked(pointers.shape, own, each) for each in operands]
            old = access.region.allocation.update(access.index, result.dtype, partial(apply, picked))
            result[np.ones(result.shape, bool) if own is None else own] = old
            self._made(access)
        return result
