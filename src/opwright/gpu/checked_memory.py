"""The loads, stores and atomics of one launch. Each is shown to every checker, and then made.

Pointers come as an array whose first dimension counts the running actors, or is 1 if they all have the same. A mask has
the same shape.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from opwright.gpu.access import Access, AccessKind, Place
from opwright.gpu.checkers.base import Checker
from opwright.gpu.checkers.bounds import USE_AFTER_FREE, Bounds
from opwright.gpu.checkers.races import Races
from opwright.gpu.checkers.reach import Reach
from opwright.gpu.checkers.threads import ThreadRaces, Threads
from opwright.gpu.checkers.unwritten import Unwritten
from opwright.gpu.faults import CannotSimulate, KernelFault
from opwright.gpu.history import History
from opwright.gpu.memory import FIRST_RANGE, RANGE_BITS, AddressSpace, Allocation, Freed, Heap, Region
from opwright.gpu.order import Order
from opwright.gpu.sampling import Sampling, sample_of
from opwright.gpu.session import Written

Mask = np.ndarray | None


def _picked(shape: tuple[int, ...], mask: Mask, block: np.ndarray) -> np.ndarray:
    whole = block if block.shape == shape else np.broadcast_to(block, shape)
    return whole.ravel() if mask is None else whole[mask]


class CheckedMemory:
    def __init__(
        self,
        kernel: str,
        grid: tuple[int, ...],
        heap: Heap,
        threads: Threads | None = None,
        *,
        may_read_unwritten: bool = False,
        sampling: Sampling | None = None,
        block: tuple[int, ...] | None = None,
    ) -> None:
        self.kernel, self.history, self._sampling = kernel, History(), sampling
        self.order = Order(grid, sample_of(grid) if sampling else None, block)
        self.space = AddressSpace(heap, sampling.allocation if sampling else Allocation)
        self._checkers: list[Checker] = [Bounds(), Unwritten(may_be_read=may_read_unwritten), Races()]
        if threads:
            self._checkers.append(ThreadRaces(threads, self.history.steps))

    @contextmanager
    def launching(self) -> Iterator[None]:
        """Surrounds all of the launch's accesses."""
        if self._sampling is None:
            yield
            return
        self._checkers.append(reach := Reach(self.order.count))
        with self._sampling.launching(self.kernel, self.order.grid, self.space.allocations):
            yield
        reach.settle(math.prod(self.order.grid))

    @property
    def written(self) -> Written:
        written = (each for each in self.space.allocations.values() if each.writer)
        return {each.storage: "{} through {} at {}".format(*each.writer or ()) for each in written}

    def _by_range(
        self, place: Place, kind: AccessKind, pointers: np.ndarray, mask: Mask
    ) -> Iterator[tuple[np.ndarray, int, int, Mask]]:
        """For each address range that is touched: its addresses, the least and the greatest, and their mask."""
        addresses = _picked(pointers.shape, mask, pointers)
        if not addresses.size:
            return
        least, greatest = int(addresses.min()), int(addresses.max())
        if least >> RANGE_BITS == greatest >> RANGE_BITS >= FIRST_RANGE:
            yield addresses, least, greatest, mask
            return
        if least >> RANGE_BITS < FIRST_RANGE:
            pointers = self._from_real(place, kind, pointers if mask is None else np.where(mask, pointers, 0))
        for number in np.unique(_picked(pointers.shape, mask, pointers) >> RANGE_BITS).tolist():
            own = (pointers >> RANGE_BITS == number) & (True if mask is None else mask)
            addresses = pointers[own]
            yield addresses, int(addresses.min()), int(addresses.max()), own

    def _from_real(self, place: Place, kind: AccessKind, pointers: np.ndarray) -> np.ndarray:
        moved = self.space.from_real(pointers)
        if moved is None:
            raise CannotSimulate(f"the address used at {place} comes from no tensor that is known")
        if isinstance(moved, Freed):
            fields = {"kernel": self.kernel, "verb": kind, "argument": "an address that it was given", "place": place}
            raise KernelFault(USE_AFTER_FREE, f"`{place.source}` uses it, and its tensor is gone", **fields)
        return moved

    def _accesses(
        self,
        place: Place,
        kind: AccessKind,
        size: int,
        pointers: np.ndarray,
        mask: Mask,
        *,
        uses_old_values: bool,
        may_race: bool = False,
    ) -> Iterator[Access]:
        """The caller makes each one before it asks for the next."""
        for addresses, least, greatest, own in self._by_range(place, kind, pointers, mask):
            (region, is_wild), origin = (
                self.space.region_at(least >> RANGE_BITS),
                self.space.origin(least >> RANGE_BITS),
            )
            where = region, addresses - origin, (least - origin, greatest - origin), size, is_wild
            access = Access(self.kernel, place, kind, self.order, pointers.shape, own, *where, uses_old_values)
            for checker in self._checkers:
                checker.before(access)
            yield access
            if kind != "reads":
                region.allocation.writer = self.kernel, region.name, place
                for checker in self._checkers:
                    checker.after(access)
            if not may_race:
                self._record(access)

    def _record(self, access: Access) -> None:
        if past := self.history.record(access):
            for checker in self._checkers:
                checker.meeting(access, past)

    def note(
        self,
        place: Place,
        kind: AccessKind,
        region: Region,
        offsets: np.ndarray,
        mask: Mask,
        size: int,
        stored: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        """An access that the caller has checked and made. Only the checkers of races see it."""
        if (picked := _picked(offsets.shape, mask, offsets)).size:
            where = region, picked, (int(picked.min()), int(picked.max())), size
            self._record(Access(self.kernel, place, kind, self.order, offsets.shape, mask, *where, stored=stored))

    def load(
        self,
        place: Place,
        pointers: np.ndarray,
        mask: Mask,
        other: np.ndarray,
        *,
        is_used: bool = True,
        may_race: bool = False,
    ) -> np.ndarray:
        """A load whose value is not used may read anything, though only inside its tensor."""
        result = None
        for access in self._accesses(
            place, "reads", other.itemsize, pointers, mask, uses_old_values=is_used, may_race=may_race
        ):
            values = access.region.allocation.read(access.index, other.dtype)
            if access.mask is None:
                result = values.reshape(pointers.shape)
                continue
            if result is None:
                result = np.empty(pointers.shape, other.dtype)
                result[...] = other
            result[access.mask] = values
        return np.broadcast_to(other, pointers.shape) if result is None else result

    def store(self, place: Place, pointers: np.ndarray, mask: Mask, values: np.ndarray) -> None:
        for access in self._accesses(place, "writes", values.itemsize, pointers, mask, uses_old_values=False):
            allocation, new = (
                access.region.allocation,
                _picked(access.shape, access.mask, values).view(f"u{access.size}"),
            )
            access.stored = allocation.held(access.index, new.dtype), new
            allocation.write(access.index, new)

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
        for access in self._accesses(place, "updates", result.itemsize, pointers, mask, uses_old_values=reads):
            picked = [_picked(pointers.shape, access.mask, each) for each in operands]
            old = access.region.allocation.update(access.elements, result.dtype, partial(apply, picked))
            result.reshape(-1)[access.lanes] = old
        return result
