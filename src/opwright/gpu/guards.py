"""Moving tensors between guard zones, and poisoning what nothing has written. It is for the CPU and real GPUs."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from opwright._torch import negative_view
from opwright.gpu.checkers.unwritten import check_output
from opwright.gpu.checkers.zones import check_zones
from opwright.gpu.memory import whole_of
from opwright.gpu.poison import POISON, ZONE, poisoned, shows_poison


@dataclass
class _Guarded:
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


class GuardedHeap:
    def __init__(self) -> None:
        self._guarded: dict[int, _Guarded] = {}
        #: Every storage that has been seen, guarded or not.
        self.seen: WeakSet[torch.UntypedStorage] = WeakSet()

    def guarded(self, tensor: torch.Tensor, name: str, *, is_empty: bool = False) -> torch.Tensor:
        """The same values and layout, in a storage with a zone on each side."""
        old = tensor.untyped_storage()
        if not (size := old.nbytes()):
            return tensor
        whole = torch.full((ZONE + size // 2 + 1,), POISON, dtype=torch.int16, device=tensor.device).view(torch.uint8)
        storage = whole.untyped_storage()[ZONE : ZONE + size]
        allocation = self._guarded[id(storage)] = _Guarded(name, whole, storage, tensor.itemsize)
        allocation.is_poisoned = is_empty and shows_poison(tensor.dtype)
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

    def bytes_of(self, storage: torch.UntypedStorage) -> np.ndarray:
        return whole_of(storage).cpu().numpy()

    def unwritten_bytes(self, tensor: torch.Tensor, data: np.ndarray) -> np.ndarray | None:
        """The simulator clears the marks of the bytes that it writes."""
        if (allocation := self._guarded.get(id(tensor.untyped_storage()))) is None:
            return None
        unwritten = poisoned(data, allocation.itemsize) if allocation.is_poisoned else allocation.unwritten
        return unwritten if unwritten is not None and unwritten.any() else None

    def written(self, storage: torch.UntypedStorage, writer: str = "") -> None:
        """With no `writer`, it was not a simulated kernel, so which bytes it wrote is unknown."""
        if allocation := self._guarded.get(id(storage)):
            allocation.writer = writer or allocation.writer
            allocation.unwritten = allocation.unwritten if writer and storage.device.type == "cpu" else None

    def check(self, outputs: Iterable[Any]) -> None:
        for each in self._guarded.values():
            size = each.storage.nbytes()
            before, after = (each.whole[start : start + ZONE].cpu().numpy() for start in (0, ZONE + size))
            check_zones(each.name, before, after, size, each.itemsize)
        for position, output in enumerate(outputs):
            self._check_written(output, position)

    def _check_written(self, output: Any, position: int) -> None:
        is_plain = type(output) is torch.Tensor and output.layout == torch.strided and not output.is_meta
        allocation = self._guarded.get(id(output.untyped_storage())) if is_plain else None
        # Narrow elements that no simulated kernel wrote may have been written by a kernel in C++.
        if allocation is None or not (allocation.is_poisoned or allocation.writer):
            return
        data = allocation.whole[ZONE : ZONE + allocation.storage.nbytes()].cpu().numpy()
        if (unwritten := self.unwritten_bytes(output, data)) is not None:
            check_output(output, position, unwritten, allocation.writer)
