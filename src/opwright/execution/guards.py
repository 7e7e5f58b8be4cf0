"""Guard zones around tensors, and poison in memory that nothing has written. They work for any kernel on any device."""

import itertools
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from opwright._torch import negative_view
from opwright.execution.kernel_faults import STRAY_WRITE, UNWRITTEN_OUTPUT, KernelFault

#: These 16 bits, repeated, are a NaN in each floating-point type of 16 bits or more, and no likely integer.
_POISON = 0x7FFA
#: In bytes. It keeps the alignment that the allocator gave.
_ZONE = 4096


@dataclass
class _Allocation:
    name: str
    #: Its bytes, with a zone on each side.
    whole: torch.Tensor
    storage: torch.UntypedStorage
    itemsize: int
    #: It came from `empty`, and its elements are wide enough that poison in one shows that it is unwritten.
    is_poisoned: bool = False
    #: For narrower elements: the bytes that no simulated kernel has written, for as long as nothing else may have.
    unwritten: np.ndarray | None = None
    writer: str = ""


def _poisoned(data: np.ndarray, itemsize: int) -> np.ndarray:
    """For each byte, whether its whole element holds poison."""
    width = min(itemsize, 8)
    return (data.view(f"u{width}") == np.full(width // 2, _POISON, np.uint16).view(f"u{width}")).repeat(width)


class Allocations:
    def __init__(self) -> None:
        self._guarded: dict[int, _Allocation] = {}
        #: Every storage that has been seen, guarded or not.
        self.seen: WeakSet[torch.UntypedStorage] = WeakSet()

    def guarded(self, tensor: torch.Tensor, name: str, *, is_empty: bool = False) -> torch.Tensor:
        """The same values and layout, in a storage with a zone on each side."""
        old = tensor.untyped_storage()
        if not (size := old.nbytes()):
            return tensor
        whole = torch.full((_ZONE + size // 2 + 1,), _POISON, dtype=torch.int16, device=tensor.device).view(torch.uint8)
        storage = whole.untyped_storage()[_ZONE : _ZONE + size]
        allocation = self._guarded[id(storage)] = _Allocation(name, whole, storage, tensor.itemsize)
        allocation.is_poisoned = is_empty and tensor.itemsize >= (2 if tensor.is_floating_point() else 4)
        if not allocation.is_poisoned:
            storage.copy_(old)
            allocation.unwritten = np.ones(size, np.uint8) if is_empty else None
        self.seen.add(storage)
        guarded = tensor.new_empty(0).set_(storage, int(tensor.storage_offset()), tensor.shape, tensor.stride())
        guarded = guarded.conj() if tensor.is_conj() else guarded
        return negative_view(guarded) if tensor.is_neg() else guarded

    def is_guarded(self, tensor: torch.Tensor) -> bool:
        return id(tensor.untyped_storage()) in self._guarded

    def containing(self, address: int) -> torch.UntypedStorage | None:
        """The storage that holds an address, or else one in whose guard zone it lies."""
        inside = (each for each in self.seen if 0 <= address - each.data_ptr() < each.nbytes())
        near = (
            each.storage for each in self._guarded.values() if 0 <= address - each.whole.data_ptr() < len(each.whole)
        )
        return next(itertools.chain(inside, near), None)

    def unwritten_bytes(self, storage: torch.UntypedStorage, data: np.ndarray) -> np.ndarray | None:
        """`data` holds the storage's bytes. The simulator clears the bytes that it writes."""
        if (allocation := self._guarded.get(id(storage))) is None:
            return None
        unwritten = (
            _poisoned(data, allocation.itemsize).view(np.uint8) if allocation.is_poisoned else allocation.unwritten
        )
        return unwritten if unwritten is not None and unwritten.any() else None

    def written(self, storage: torch.UntypedStorage, writer: str = "") -> None:
        """With no `writer`, it was not a simulated kernel, so which bytes it wrote is unknown."""
        if allocation := self._guarded.get(id(storage)):
            allocation.writer = writer or allocation.writer
            allocation.unwritten = allocation.unwritten if writer and storage.device.type == "cpu" else None

    def check_zones(self) -> None:
        for allocation in self._guarded.values():
            size, data = allocation.storage.nbytes(), allocation.whole
            for side, start in (("before the start of", 0), ("past the end of", _ZONE + size)):
                zone = data[start : start + _ZONE].cpu().numpy()
                clean = np.full(_ZONE // 2 + 1, _POISON, np.uint16).view(np.uint8)[start % 2 :][:_ZONE]
                if (changed := np.flatnonzero(zone != clean)).size:
                    offset = (start + changed[0] - _ZONE) // allocation.itemsize
                    detail = f"offset {offset} was written, and it has {size // allocation.itemsize} elements"
                    raise KernelFault(STRAY_WRITE.of(side=side, tensor=allocation.name), detail)

    def check_written(self, output: Any, position: int) -> None:
        is_plain = type(output) is torch.Tensor and output.layout == torch.strided and not output.is_meta
        allocation = self._guarded.get(id(output.untyped_storage())) if is_plain else None
        # Narrow elements that no simulated kernel wrote may have been written by a kernel in C++.
        if allocation is None or not (allocation.is_poisoned or allocation.writer):
            return
        data = allocation.whole[_ZONE : _ZONE + allocation.storage.nbytes()].cpu().numpy()
        if (unwritten := self.unwritten_bytes(allocation.storage, data)) is None:
            return
        elements = torch.from_numpy(unwritten[:: output.itemsize].copy())
        missing = elements.as_strided(output.shape, output.stride(), output.storage_offset()).nonzero()
        if len(missing):
            first = missing[0].tolist()
            offset = sum(index * stride for index, stride in zip(first, output.stride(), strict=True))
            detail = f"no program writes {len(missing):,} of the {output.numel():,} elements of output {position}"
            cause = UNWRITTEN_OUTPUT.of(writer=allocation.writer and f" by {allocation.writer}")
            raise KernelFault(cause, f"{detail}, the first at offset {offset}, which is index {first}")
