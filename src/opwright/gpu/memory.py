"""The memory that one launch can reach: its allocations, and the region of one that each pointer may touch.

Every tensor argument has an address range of its own, far from all others. So however far a pointer has been moved, its
address still says which argument it came from. A real address is moved into such a range when it is first used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch

#: Each range has 2**44 bytes, with its storage in the middle. Real addresses are all below the first.
RANGE_BITS, FIRST_RANGE = 44, 1 << 12
_MIDDLE = 1 << (RANGE_BITS - 1)


class Heap(Protocol):
    """What is known of memory between launches."""

    def containing(self, address: int) -> torch.UntypedStorage | None:
        """The storage that holds an address, or else one in whose guard zone it lies."""

    def unwritten_bytes(self, storage: torch.UntypedStorage, data: np.ndarray) -> np.ndarray | None:
        """Marks those of the storage's bytes, which are `data`, that nothing has written. None if there are none."""

    def written(self, storage: torch.UntypedStorage, writer: str = "") -> None:
        """With no `writer`, it was not a simulated kernel, so which bytes it wrote is unknown."""


def typed(data: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    return data[: len(data) - len(data) % np.dtype(dtype).itemsize].view(dtype)


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


class Allocation:
    """A dense one. Nothing else touches its bytes, so one that is only reserved need only answer the same methods."""

    def __init__(self, storage: torch.UntypedStorage, heap: Heap) -> None:
        self.storage, self.size = storage, storage.nbytes()
        # On a real GPU this is a copy.
        self._data = bytes_of(storage).cpu().numpy()
        #: Marks the bytes that nothing has written, if there may be any.
        self.unwritten = heap.unwritten_bytes(storage, self._data)
        #: Says which kernel stored to it last, through which argument and where.
        self.writer = ""

    def read(self, index: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return typed(self._data, dtype)[index]

    def write(self, index: np.ndarray, values: np.ndarray) -> None:
        typed(self._data, values.dtype)[index] = values

    def update(self, index: np.ndarray, dtype: np.dtype, apply: Callable[..., np.ndarray]) -> np.ndarray:
        """`apply(elements, index)` changes those elements, and gives their old values."""
        return apply(typed(self._data, dtype), index)


@dataclass
class Region:
    """The elements of one argument."""

    name: str
    tensor: torch.Tensor
    allocation: Allocation

    @property
    def itemsize(self) -> int:
        return self.tensor.itemsize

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
        if tensor.is_contiguous():
            return None
        gaps = np.ones(self.allocation.size, np.uint8)
        strides = [stride * tensor.itemsize for stride in tensor.stride()]
        np.lib.stride_tricks.as_strided(gaps[self.span[0] :], (*tensor.shape, tensor.itemsize), (*strides, 1))[...] = 0
        return gaps if gaps[slice(*self.span)].any() else None


class AddressSpace:
    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self.regions: list[Region] = []
        self.allocations: dict[int, Allocation] = {}

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        storage = tensor.untyped_storage()
        if id(storage) not in self.allocations:
            self.allocations[id(storage)] = Allocation(storage, self._heap)
        self.regions.append(region := Region(name, tensor, self.allocations[id(storage)]))
        return self.origin(FIRST_RANGE + len(self.regions) - 1) + region.span[0]

    @staticmethod
    def origin(number: int) -> int:
        """The address of the allocation's first byte in the range with this number."""
        return (number << RANGE_BITS) + _MIDDLE

    def region_at(self, number: int) -> tuple[Region, bool]:
        """That of a range, or the nearest one if the range is wild. And whether it is."""
        position = number - FIRST_RANGE
        return self.regions[min(max(position, 0), len(self.regions) - 1)], not 0 <= position < len(self.regions)

    def from_real(self, addresses: np.ndarray) -> np.ndarray | None:
        """A kernel may be given `data_ptr()`s as integers. Those can only be checked against whole allocations.

        None if one of them is in no allocation that is known.
        """
        while (real := addresses[(addresses > 0) & (addresses < FIRST_RANGE << RANGE_BITS >> 4)]).size:
            if (storage := self._heap.containing(int(real[0]))) is None:
                return None
            inside = (addresses >= storage.data_ptr()) & (addresses < storage.data_ptr() + storage.nbytes())
            inside |= addresses == real[0]
            shift = self.pointer_to("a tensor that was passed by address", bytes_of(storage)) - storage.data_ptr()
            addresses = np.where(inside, addresses + shift, addresses)
        return addresses
