"""The memory that one launch can reach: its allocations, and the region of one that each pointer may touch.

Every tensor argument has an address range of its own, far from all others. So however far a pointer has been moved, its
address still says which argument it came from. A real address is moved into such a range when it is first used.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch

#: Each range has 2**44 bytes, with its storage in the middle. Real addresses are all below the first.
RANGE_BITS, FIRST_RANGE = 44, 1 << 12
_MIDDLE = 1 << (RANGE_BITS - 1)

Index = np.ndarray | slice


class Freed:
    """Stands for an allocation that is gone."""


class Heap(Protocol):
    """What is known of memory between launches."""

    def bytes_of(self, storage: torch.UntypedStorage) -> np.ndarray:
        """On a real GPU, a copy of them."""

    def containing(self, address: int) -> torch.UntypedStorage | Freed | None:
        """The storage that holds an address, or else one in whose guard zone it lies."""

    def unwritten_bytes(self, tensor: torch.Tensor, data: np.ndarray) -> np.ndarray | None:
        """Marks the bytes that nothing has written, or is None if there are none. `data` is the tensor's storage."""

    def written(self, storage: torch.UntypedStorage, writer: str = "") -> None:
        """With no `writer`, it was not a simulated kernel, so which bytes it wrote is unknown."""

    def check(self, outputs: Iterable[Any]) -> None:
        """Once a call has ended: nothing was written to a guard zone, and all of each output was."""


def typed(data: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    return data[: len(data) - len(data) % np.dtype(dtype).itemsize].view(dtype)


def unsigned(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.itemsize}")


def whole_of(storage: torch.UntypedStorage, dtype: torch.dtype = torch.uint8) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


class Allocation:
    """The bytes of one storage. Nothing else touches them, so one that is only reserved can keep just a few."""

    is_dense = True

    def __init__(self, tensor: torch.Tensor, heap: Heap) -> None:
        self.storage = tensor.untyped_storage()
        self.size, self.data = self.storage.nbytes(), heap.bytes_of(self.storage)
        #: The bytes that it holds, which is how many a checker has to keep marks for.
        self.room = self.size
        #: Marks the bytes that nothing has written, if there may be any.
        self.unwritten = heap.unwritten_bytes(tensor, self.data)
        #: The kernel that stored to it last, through which argument, and where.
        self.writer: tuple[str, str, object] | None = None
        #: Reads cannot race unless this is so, and then need not be remembered.
        self.may_be_written = True

    def placed(self, offsets: np.ndarray) -> np.ndarray:
        """Where it holds the bytes at these offsets of its storage. An `index` counts in those places."""
        return offsets

    def held(self, index: Index, dtype: np.dtype) -> np.ndarray:
        """For a checker, and not for the kernel."""
        return self.read(index, dtype)

    def read(self, index: Index, dtype: np.dtype) -> np.ndarray:
        elements = typed(self.data, dtype)
        return elements[index].copy() if isinstance(index, slice) else elements.take(index)

    def write(self, index: Index, values: np.ndarray) -> None:
        typed(self.data, values.dtype)[index] = values

    def update(self, index: np.ndarray, dtype: np.dtype, apply: Callable[..., np.ndarray]) -> np.ndarray:
        """`apply(elements, index)` changes those elements, and gives their old values."""
        return apply(typed(self.data, dtype), index)


@dataclass
class Region:
    """The elements of one argument."""

    name: str
    tensor: torch.Tensor
    allocation: Allocation
    #: For a variable in shared memory, the bytes from one block's copy to the next.
    period: int = 0

    def element_at(self, offset: int) -> str:
        """For an offset in bytes from the start of the allocation."""
        return f"byte {offset % self.period}" if self.period else f"offset {(offset - self.span[0]) // self.itemsize}"

    @property
    def itemsize(self) -> int:
        return self.tensor.itemsize

    @property
    def is_freed(self) -> bool:
        """Its storage was resized to less than it needs, as sharded training does to free a parameter."""
        return self.span[1] > max(self.allocation.size, self.span[0])

    @property
    def description(self) -> str:
        return f"{self.name} has shape {list(self.tensor.shape)} and strides {list(self.tensor.stride())}"

    @cached_property
    def span(self) -> tuple[int, int]:
        """The bytes of the storage from its first element to the end of its last."""
        tensor = self.tensor
        start = int(tensor.storage_offset())
        length = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return start * tensor.itemsize, (start + (length if tensor.numel() else 0)) * tensor.itemsize

    @cached_property
    def gaps(self) -> np.ndarray | None:
        """The bytes of the storage that are not the tensor's, if it has any between its elements."""
        tensor = self.tensor
        if tensor.is_contiguous() or not self.allocation.is_dense:
            return None
        gaps = np.ones(self.allocation.size, np.uint8)
        strides = [stride * tensor.itemsize for stride in tensor.stride()]
        np.lib.stride_tricks.as_strided(gaps[self.span[0] :], (*tensor.shape, tensor.itemsize), (*strides, 1))[...] = 0
        return gaps if gaps[slice(*self.span)].any() else None


class AddressSpace:
    def __init__(self, heap: Heap, allocate: Callable[[torch.Tensor, Heap], Allocation] = Allocation) -> None:
        self._heap, self._allocate = heap, allocate
        self.regions: list[Region] = []
        self.allocations: dict[int, Allocation] = {}
        self._shifts: dict[tuple[str, int], int] = {}

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        start = tensor.untyped_storage().data_ptr()
        if start not in self.allocations:
            self.allocations[start] = self._allocate(tensor, self._heap)
        self.regions.append(region := Region(name, tensor, self.allocations[start]))
        return self.origin(FIRST_RANGE + len(self.regions) - 1) + region.span[0]

    def pointer_at(self, name: str, address: int, dtype: torch.dtype) -> int:
        """For an argument that is no tensor but has a `data_ptr`. It may touch all of its allocation."""
        storage = self._heap.containing(address)
        return (
            address + self._shift_into(storage, name, dtype) if isinstance(storage, torch.UntypedStorage) else address
        )

    def _shift_into(self, storage: torch.UntypedStorage, name: str, dtype: torch.dtype = torch.uint8) -> int:
        """What moves a real address in the storage into a range of its own."""
        key = name, storage.data_ptr()
        if key not in self._shifts:
            self._shifts[key] = self.pointer_to(name, whole_of(storage, dtype)) - storage.data_ptr()
        return self._shifts[key]

    @staticmethod
    def origin(number: int) -> int:
        """The address of the allocation's first byte in the range with this number."""
        return (number << RANGE_BITS) + _MIDDLE

    def region_at(self, number: int) -> tuple[Region, bool]:
        """That of a range, or the nearest one if the range is wild. And whether it is."""
        position = number - FIRST_RANGE
        return self.regions[min(max(position, 0), len(self.regions) - 1)], not 0 <= position < len(self.regions)

    def from_real(self, addresses: np.ndarray) -> np.ndarray | Freed | None:
        """A kernel may be given `data_ptr()`s as integers. Those can only be checked against whole allocations.

        If one of them is in no allocation that is known and live, this gives what the heap said of it.
        """
        while (real := addresses[(addresses > 0) & (addresses < FIRST_RANGE << RANGE_BITS >> 4)]).size:
            if not isinstance(storage := self._heap.containing(int(real[0])), torch.UntypedStorage):
                return storage
            inside = (addresses >= storage.data_ptr()) & (addresses < storage.data_ptr() + storage.nbytes())
            inside |= addresses == real[0]
            shift = self._shift_into(storage, "a tensor that was passed by address")
            addresses = np.where(inside, addresses + shift, addresses)
        return addresses
