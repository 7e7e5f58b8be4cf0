"""What the device's allocator knows of memory, as the checkers need it."""

import ctypes
from collections.abc import Iterable
from typing import Any
from weakref import WeakSet

import numpy as np
import torch

from opwright._torch import storage_at
from opwright.gpu.checkers.unwritten import check_output
from opwright.gpu.checkers.zones import stray_write
from opwright.gpu.device.native import Device, State
from opwright.gpu.memory import Freed
from opwright.gpu.poison import poison_bytes, poisoned, shows_poison

#: For each block that simulated kernels have partly written, by its address and serial: the bytes that they have not.
#: That outlasts a session, as the memory does.
_unwritten: dict[tuple[int, int], np.ndarray] = {}


class DeviceHeap:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.seen: WeakSet[torch.UntypedStorage] = WeakSet()
        #: By serial: what to call a block and the size of its elements, and the kernel that wrote to it last.
        self._names: dict[int, tuple[str, int]] = {}
        self._writers: dict[int, str] = {}

    def guarded(self, tensor: torch.Tensor, name: str, *, is_empty: bool = False) -> torch.Tensor:
        """Every tensor on the device has guard zones already, so this only names it."""
        if block := self._device.block_at(tensor.untyped_storage().data_ptr()):
            self._names[block.serial] = name, tensor.itemsize
            self.seen.add(tensor.untyped_storage())
        return tensor

    def is_guarded(self, tensor: torch.Tensor) -> bool:
        """Whether its guard zones keep it from growing."""
        return False

    def bytes_of(self, storage: torch.UntypedStorage) -> np.ndarray:
        if not storage.nbytes():
            return np.zeros(0, np.uint8)
        return np.ctypeslib.as_array((ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr()))

    def containing(self, address: int) -> torch.UntypedStorage | Freed | None:
        if (block := self._device.block_at(address)) is None:
            return None
        if block.state == State.FREED:
            return Freed()
        known = next((each for each in self.seen if each.data_ptr() == block.address), None)
        if known is not None:
            return known
        return storage_at(block.address, torch.device("cuda", 0), block.size)

    def unwritten_bytes(self, tensor: torch.Tensor, data: np.ndarray) -> np.ndarray | None:
        """A byte is unwritten if it still holds poison and no simulated kernel wrote it.

        A narrow element may equal the poison by chance, so it counts only while PyTorch has not written to its block.
        """
        block = self._device.block_at(tensor.untyped_storage().data_ptr())
        if block is None or block.state >= State.WRITTEN or block.size != len(data):
            return None
        if shows_poison(tensor.dtype) and not block.size % tensor.itemsize:
            marks = poisoned(data, tensor.itemsize)
        elif block.state == State.UNTOUCHED:
            marks = (data == poison_bytes(0, len(data))).view(np.uint8)
        else:
            return None
        if (earlier := _unwritten.pop((block.address, block.serial), None)) is not None:
            marks &= earlier
        if not marks.any():
            self._device.note_write(block.address, State.WRITTEN)
            return None
        self._forget_freed_blocks()
        _unwritten[block.address, block.serial] = marks
        return marks

    def _forget_freed_blocks(self) -> None:
        for address, serial in list(_unwritten):
            block = self._device.block_at(address)
            if block is None or block.serial != serial or block.state >= State.WRITTEN:
                del _unwritten[address, serial]

    def written(self, storage: torch.UntypedStorage, writer: str = "") -> None:
        if (block := self._device.block_at(storage.data_ptr())) is None:
            return
        if not writer:
            self._device.note_write(block.address, State.PARTLY_WRITTEN)
            return
        self._writers[block.serial] = writer
        if (marks := _unwritten.get((block.address, block.serial))) is not None and not marks.any():
            self._device.note_write(block.address, State.WRITTEN)
            del _unwritten[block.address, block.serial]

    def check(self, outputs: Iterable[Any]) -> None:
        if damage := self._device.take_damage():
            name, itemsize = self._names.get(damage.block.serial, ("a tensor, counting in bytes", 1))
            raise stray_write(name, damage.offset, damage.block.size, itemsize)
        for position, output in enumerate(outputs):
            is_plain = type(output) is torch.Tensor and output.layout == torch.strided and output.is_cuda
            block = self._device.block_at(output.untyped_storage().data_ptr()) if is_plain else None
            writer = self._writers.get(block.serial, "") if block else ""
            # Narrow elements that no simulated kernel wrote may have been written by a kernel in C++.
            if block and (writer or shows_poison(output.dtype)):
                unwritten = self.unwritten_bytes(output, self.bytes_of(output.untyped_storage()))
                if unwritten is not None:
                    check_output(output, position, unwritten, writer)
