"""The device's C++, once it is loaded into this process."""

import ctypes
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path
from typing import Any

from opwright.gpu.models import GpuModel


class State(IntEnum):
    """How much of a block PyTorch's operators have written. As in csrc/allocator.h."""

    UNTOUCHED, PARTLY_WRITTEN, WRITTEN, FREED = range(4)


class Block(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("address", "size", "serial", "state"))


class Damage(ctypes.Structure):
    _fields_ = (("block", Block), ("offset", ctypes.c_int64))


class Device:
    def __init__(self, library: Path, model: GpuModel) -> None:
        self.model, self.is_visible = model, True
        #: Told when a compiler starts on something that takes a while.
        self.on_build: Callable[[str], None] = lambda _: None
        # The GIL is kept, since freeing a tensor may need it.
        self._library: Any = ctypes.PyDLL(str(library))
        for name in ("install", "resize"):
            getattr(self._library, f"opwright_{name}").restype = ctypes.c_char_p
        for name in ("find", "take_damage"):
            getattr(self._library, f"opwright_{name}").restype = ctypes.c_bool
        self._library.opwright_allocations.restype = ctypes.c_int64

    def install(self, host_limit: int) -> None:
        _check(self._library.opwright_install(ctypes.c_int64(self.model.memory), ctypes.c_int64(host_limit)))

    def set_visible(self, is_visible: bool) -> None:
        """Its tensors work either way, but code that looks for a GPU finds it only while it is visible."""
        self.is_visible = is_visible
        self._library.opwright_set_visible(is_visible)

    def draw_as_cpu(self) -> None:
        """Take random numbers from the CPU's default generator, so that they can be compared with the CPU's."""
        self._library.opwright_draw_as_cpu(True)

    def set_default_generator(self, generator: Any) -> None:
        self._library.opwright_set_default_generator(ctypes.c_void_p(generator._cdata))

    def resize(self, storage: Any, size: int) -> None:
        _check(self._library.opwright_resize(ctypes.c_void_p(storage._cdata), ctypes.c_int64(size)))

    @property
    def allocations(self) -> int:
        """How many there have ever been."""
        return self._library.opwright_allocations()

    def block_at(self, address: int) -> Block | None:
        """The block that holds an address, or in whose guard zone it lies. It may have been freed."""
        block = Block()
        return block if self._library.opwright_find(ctypes.c_int64(address), ctypes.byref(block)) else None

    def note_write(self, address: int, state: State) -> None:
        self._library.opwright_note_write(ctypes.c_void_p(address), ctypes.c_int64(state))

    def take_damage(self) -> Damage | None:
        """A write to a guard zone since this was last asked."""
        damage = Damage()
        return damage if self._library.opwright_take_damage(ctypes.byref(damage)) else None


def _check(message: bytes | None) -> None:
    if message:
        raise RuntimeError(message.decode(errors="replace"))


#: PyTorch has one CUDA device for the life of a process, so this holds at most one.
installed: list[Device] = []


def simulated_device() -> Device | None:
    return installed[0] if installed else None
