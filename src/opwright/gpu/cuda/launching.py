"""From what the host's code hands over to a launch that a GPU would accept."""

import ctypes
import math
import re
from collections.abc import Sequence
from typing import Any

import torch

from opwright._torch import without_modes
from opwright.gpu.access import Place
from opwright.gpu.checkers.bounds import OUT_OF_BOUNDS, USE_AFTER_FREE
from opwright.gpu.cuda.building.extension import demangled
from opwright.gpu.cuda.library import Library
from opwright.gpu.cuda.running.launch import Launch, Pointer
from opwright.gpu.cuda.running.program import Kernel
from opwright.gpu.device.sessions import captured, multiprocessors
from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.memory import Freed, whole_of
from opwright.gpu.models import LARGEST_GRID
from opwright.gpu.session import Session

LAUNCH_REFUSED = Kind("launch_refused", "a GPU refuses the launch of {kernel} at {place}")
_LARGEST_BLOCK, _MOST_THREADS = (1024, 1024, 64), 1024
#: A kernel has to ask for more shared memory than this.
_USUAL_SHARED = 48 << 10
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


#: The grid, the block and the bytes of dynamic shared memory.
Sizes = tuple[tuple[int, ...], tuple[int, ...], int]


class Argument(ctypes.Structure):
    """As in launching.h."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("bytes", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("size", "element", "is_integer", "is_const")),
    )


class Pending(ctypes.Structure):
    _fields_ = (("kernel", ctypes.c_char_p), ("count", ctypes.c_int64), ("arguments", Argument * 256))


def storage_at(session: Session, address: int) -> torch.UntypedStorage | Freed | None:
    reserved = session.sampling.containing(address) if session.sampling else None
    return session.heap.containing(address) if reserved is None else reserved


def _dtype(argument: Argument, size: int) -> torch.dtype:
    """Something like what a pointer points to. It decides only how offsets are counted, and how poison is known."""
    if argument.is_integer and not size % argument.element:
        return _INTEGERS.get(argument.element, torch.uint8)
    if argument.element == 2 and not size % 2:
        return torch.float16
    return torch.float32 if argument.element and not argument.element % 4 and not size % 4 else torch.uint8


def refusal(kernel: Kernel, grid: Sequence[int], block: Sequence[int], dynamic: int, allowed: int) -> str:
    """Why a GPU would not start it. `allowed` is the dynamic shared memory that the host has asked for."""
    static = sum(each.size for each in kernel.scratch_variables.values() if each.space == "shared")
    bound = re.search(r"\.maxntid ([\d, ]+)", kernel.function.traits)
    most = math.prod(map(int, bound[1].split(","))) if bound else _MOST_THREADS
    if any(not 1 <= size <= largest for size, largest in zip(grid, LARGEST_GRID, strict=True)):
        return f"its grid is {tuple(grid)}, and each size must be from 1 to {LARGEST_GRID}"
    if not 1 <= math.prod(block) <= most or any(a > b for a, b in zip(block, _LARGEST_BLOCK, strict=True)):
        return f"its block is {tuple(block)}, and may have from 1 to {most} threads, within {_LARGEST_BLOCK}"
    properties: Any = torch.cuda.get_device_properties()
    room = max(_USUAL_SHARED, min(allowed + static, properties.shared_memory_per_block_optin))
    if static + dynamic > room:
        advice = "`cudaFuncSetAttribute` can raise that"
        return f"it needs {static + dynamic:,} bytes of shared memory, and has {room:,}. {advice}"
    return ""


class _Regions:
    def __init__(self, session: Session, kernel: Kernel, place: Place) -> None:
        self._session, self._kernel, self._place = session, kernel, place
        self.regions: list[tuple[str, torch.Tensor]] = []
        self.writes: list[bool] = []
        self.pointers: list[Pointer] = []
        self._numbers: dict[int, int] = {}

    def add(self, parameter: int, argument: Argument, data: bytes) -> None:
        """A structure, such as an accessor, is searched for addresses."""
        for position in range(0, len(data) - 7, 8):
            address = int.from_bytes(data[position : position + 8], "little")
            storage = storage_at(self._session, address) if address >= 1 << 32 else None
            if not isinstance(storage, torch.UntypedStorage):
                self._require_unused(parameter, argument, address, storage)
                continue
            if storage.data_ptr() not in self._numbers:
                self._numbers[storage.data_ptr()] = len(self.regions)
                self.regions.append((argument.name.decode(), whole_of(storage, _dtype(argument, storage.nbytes()))))
                self.writes.append(False)
            region = self._numbers[storage.data_ptr()]
            self.writes[region] |= not argument.is_const
            self.pointers.append(Pointer(parameter, position, address - storage.data_ptr(), region))

    def _require_unused(self, parameter: int, argument: Argument, address: int, storage: Freed | None) -> None:
        is_read = list(self._kernel.function.parameters)[parameter] in self._kernel.names
        if not (argument.element and address and is_read):
            return
        fields = {
            "kernel": self._kernel.name,
            "verb": "reaches",
            "argument": argument.name.decode(),
            "place": self._place,
        }
        if storage is not None:
            raise KernelFault(USE_AFTER_FREE, f"`{self._place.source}` passes it, and its tensor is gone", **fields)
        raise KernelFault(
            OUT_OF_BOUNDS, f"`{self._place.source}` passes an address that is not in the GPU's memory", **fields
        )


def _capacity(threads: int) -> tuple[int, int]:
    reported, real = multiprocessors()
    return real * min(32, 2048 // threads), reported


def _prepared(
    session: Session,
    library: Library,
    kernel: Kernel,
    pending: Pending,
    place: Place,
    sizes: Sizes,
    *,
    is_cooperative: bool,
) -> Launch:
    arguments, found = pending.arguments[: pending.count], _Regions(session, kernel, place)
    data = [ctypes.string_at(each.bytes, each.size) for each in arguments]
    for parameter, (argument, own) in enumerate(zip(arguments, data, strict=True)):
        found.add(parameter, argument, own)
    names = [
        name
        for name, each in kernel.module.variables.items()
        if name in kernel.names and each.space in ("global", "const")
    ]
    own_variables = {name: library.variable(kernel.module, name) for name in names}
    if is_cooperative:
        own_variables["%envreg"] = torch.zeros(64, dtype=torch.uint8)
    variables = {name: len(found.regions) + k for k, name in enumerate(own_variables)}
    regions = [*found.regions, *((demangled(name), tensor) for name, tensor in own_variables.items())]
    writes = [
        *found.writes,
        *(name not in names or kernel.module.variables[name].space == "global" for name in variables),
    ]
    return Launch(kernel, *sizes, data, found.pointers, regions, variables, writes, *_capacity(math.prod(sizes[1])))


def launch(
    session: Session,
    library: Library,
    pending: Pending,
    place: Place,
    sizes: Sizes,
    allowed: int,
    *,
    is_cooperative: bool = False,
) -> None:
    kernel = library.kernel(pending.kernel.decode())
    if session.sampling and not session.sampling.runs_programs:
        session.sampling.grids.append(sizes[0])
        return
    if reason := refusal(kernel, *sizes, allowed):
        raise KernelFault(LAUNCH_REFUSED, reason, kernel=kernel.name, place=place)
    with without_modes():
        prepared = _prepared(session, library, kernel, pending, place, sizes, is_cooperative=is_cooperative)
    if session.numbers is not None:
        numbers = (each for each in pending.arguments[: pending.count] if each.size == 4 and not each.element)
        session.numbers |= {
            *sizes[1],
            math.prod(sizes[1]),
            *(ctypes.c_int32.from_address(each.bytes).value for each in numbers),
        }
    if session.on_launch:
        session.on_launch(prepared.recorded(session.budget))
    with captured([tensor for _, tensor in prepared.regions if tensor.is_cuda], kernel.name, prepared.simulate):
        session.launched(kernel.name, prepared.simulate(session))
