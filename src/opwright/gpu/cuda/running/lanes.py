"""The threads that run in step: their registers, which of them are running, and which values are in doubt."""

import math
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from opwright.gpu.access import Place
from opwright.gpu.checkers.threads import WARP_SIZE
from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.order import Order

#: The mask of every thread. Any other mask leaves some out.
ALL = np.ones((1, 1, 1, 1), bool)
_SMALLEST_FLOAT = np.float32(2.0**-126)


class Doubt(NamedTuple):
    """Where some threads' value of a register is undefined. That is a fault only once it takes effect."""

    lanes: np.ndarray
    kind: Kind
    what: str
    place: Place

    def also(self, other: "Doubt | None") -> "Doubt":
        return self if other is None else self._replace(lanes=self.lanes | other.lanes)


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


EVERYTHING = _Everything()


def uniform(value: Any, dtype: Any) -> np.ndarray:
    return np.full(ALL.shape, value, dtype)


def by_block(lanes: np.ndarray) -> np.ndarray:
    """For each block, whether any of its threads is among these."""
    return np.asarray(lanes.any((1, 2, 3), keepdims=True))


def widened(bits: np.ndarray, seed: int | None) -> np.ndarray:
    """A float32 as a float64. With a seed it is moved by its rounding, unless it is whole or has few digits."""
    wide = bits.view(np.float32).astype(np.float64)
    if seed is None:
        return wide
    sizes = bits.view(np.uint32) & 0x7FFFFFFF
    is_exact = (wide == np.rint(wide)) | (sizes & 0xFFFFF == 0) | (np.abs(wide) < _SMALLEST_FLOAT)
    is_up = (sizes + np.uint32(seed % 2**31)) * np.uint32(2654435761) >> 31
    return np.where(is_exact, wide, wide * (1 + (is_up - 0.5) * 2.0**-23))


def chosen(test: np.ndarray, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Both are the bits of one register, though a widened float has twice as many."""
    if new.dtype is not old.dtype:
        if new.itemsize == old.itemsize:
            old = old.view(new.dtype)
        elif new.itemsize < old.itemsize:
            new = widened(new, None)
        else:
            old = widened(old, None)
    return np.where(test, new, old)


class Registers(dict[str, np.ndarray]):
    """A name that is not a register gives a special one's value, or a variable's address."""

    def __init__(self, widths: Mapping[str, int], look_up: Callable[[str], np.ndarray]) -> None:
        super().__init__()
        self._widths, self._look_up = widths, look_up

    def __missing__(self, name: str) -> np.ndarray:
        bits = self._widths.get(name)
        self[name] = self._look_up(name) if bits is None else uniform(0, bool if bits == 1 else f"i{bits // 8}")
        return self[name]


class Lanes:
    def __init__(self, kernel: str, order: Order, registers: Registers) -> None:
        assert order.block is not None
        self.kernel, self.order, self.registers = kernel, order, registers
        self.shape = (len(order.segments), *order.block[::-1])
        self.threads = math.prod(order.block)
        self.mask = ALL
        #: The registers that threads which are not running still need.
        self.protected: Container[str] = ()
        self.doubts: dict[str, Doubt] = {}

    def write(self, name: str, values: np.ndarray) -> None:
        is_protected = name in self.protected
        self.registers[name] = chosen(self.mask, values, self.registers[name]) if is_protected else values
        if self.doubts and name in self.doubts:
            old = self.doubts.pop(name)
            if is_protected:
                self.doubt(name, old._replace(lanes=old.lanes & ~self.mask), is_masked=False)

    def doubt(self, name: str, doubt: Doubt | None, *, is_masked: bool = True) -> None:
        """After the register has been written."""
        if doubt is not None and (lanes := doubt.lanes & self.mask if is_masked else doubt.lanes).any():
            self.doubts[name] = doubt._replace(lanes=lanes).also(self.doubts.get(name))

    def require_defined(self, name: str, place: Place) -> None:
        """The register's value takes effect here, for the running threads."""
        if doubt := self.doubts.get(name):
            self.refuse(doubt, place)

    def refuse(self, doubt: Doubt, place: Place) -> None:
        if (lanes := doubt.lanes & self.mask).any():
            detail = f"in {self.first_of(lanes)} it comes from `{doubt.place.source}`, and takes effect at {place}"
            fields = {"kernel": self.kernel, "what": doubt.what, "argument": doubt.what, "place": doubt.place}
            raise KernelFault(doubt.kind, detail, **fields)

    def whole(self, values: np.ndarray) -> np.ndarray:
        return values if values.shape == self.shape else np.broadcast_to(values, self.shape)

    def first_of(self, lanes: np.ndarray) -> str:
        block, *thread = np.unravel_index(self.whole(lanes).argmax(), self.shape)
        return self.order.actor_of(int(self.order.segments[block]), thread)

    def by_warp(self, values: np.ndarray) -> np.ndarray:
        """As [blocks or 1, warps, 32]. A last warp that is not full is padded with zeros."""
        flat = np.broadcast_to(values, (len(values), *self.shape[1:])).reshape(len(values), self.threads)
        if missing := -self.threads % WARP_SIZE:
            flat = np.pad(flat, ((0, 0), (0, missing)))
        return flat.reshape(len(values), -1, WARP_SIZE)

    def by_thread(self, values: np.ndarray) -> np.ndarray:
        """The inverse, for an array that broadcasts to that shape."""
        whole = np.broadcast_to(values, (len(values), -(-self.threads // WARP_SIZE), WARP_SIZE))
        return whole.reshape(len(values), -1)[:, : self.threads].reshape(len(values), *self.shape[1:])
