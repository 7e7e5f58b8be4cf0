"""CUDA's runtime, as an extension's host code calls it. All work is done at once, so streams and events do nothing."""

import ctypes
import os
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from opwright._torch import without_modes
from opwright.gpu.access import Place
from opwright.gpu.cuda import blas
from opwright.gpu.cuda.launching import Pending, launch, storage_at
from opwright.gpu.cuda.library import Library
from opwright.gpu.device.sessions import reporting_to
from opwright.gpu.faults import CannotSimulate, KernelFault, Kind
from opwright.gpu.session import Session

Words = Sequence[int]

BAD_CALL = Kind("out_of_bounds", "{function} is given memory that is out of bounds")
_STOPPED, _WORDS = -1, 24
_WITHOUT_EFFECT = re.compile(
    r"cuda(\w+Synchronize|GetLastError|PeekAtLastError|SetDevice|Profiler\w+|Stream(Destroy|WaitEvent|Query)"
    r"|Event(Record|Destroy|Query)|FuncSet\w*Config|DeviceSet\w+|MemPrefetchAsync|MemAdvise)|cublas(Destroy|Set\w+)"
)
_MAKES_HANDLE = re.compile(r"cuda(Stream|Event)Create\w*|cublasCreate")
_MAX_DYNAMIC_SHARED = 8
_NO_ERROR = ctypes.create_string_buffer(b"no error")
#: By CUDA's numbers for them: what `torch.cuda` calls each attribute of a device, or its value.
_ATTRIBUTES: dict[int, str | int] = {
    1: 1024,
    2: 1024,
    3: 1024,
    4: 64,
    5: 2**31 - 1,
    6: 65535,
    7: 65535,
    8: 48 << 10,
    9: 64 << 10,
    10: 32,
    12: 65536,
    16: "multi_processor_count",
    38: "L2_cache_size",
    39: 2048,
    75: "major",
    76: "minor",
    95: 1,
    106: 32,
    81: "shared_memory_per_multiprocessor",
    82: 65536,
    97: "shared_memory_per_block_optin",
}


class Runtime:
    def __init__(self) -> None:

        self.libraries: list[Library] = []
        #: What ended a call of host code. It has left that code as an ordinary exception, so it is raised again.
        self.error: BaseException | None = None
        self._allocated: dict[int, Any] = {}
        self._most_dynamic: dict[Library, int] = {}
        self.callback = ctypes.CFUNCTYPE(
            ctypes.c_int64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64), ctypes.c_char_p
        )(self._called)

    def _called(self, name: bytes, words: Any, path: bytes) -> int:
        function = name.decode()
        if _WITHOUT_EFFECT.fullmatch(function):
            return 0
        try:
            library = next(each for each in self.libraries if os.fsencode(each.path) == path)
            with reporting_to(function) as session:
                return self._answer(session, library, function, words[:_WORDS]) or 0
        except BaseException as error:
            self.error = error
            return _STOPPED

    def _answer(self, session: Session, library: Library, function: str, words: Words) -> int | None:
        def view(address: int, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
            return _view(session, function, address, dtype, shape, strides)

        if function == "opwrightLaunch":
            self._launch(session, library, words)
            return 0
        if re.fullmatch(r"cublas\w*[Gg]em[mv]\w*", function):
            session.notes[f"{function} was computed on the CPU, and is no kernel of the candidate's"] = None
            return (blas.gemv if "gemv" in function else blas.gemm)(function, words, view)
        if _MAKES_HANDLE.fullmatch(function):
            _put(ctypes.c_uint64, words[0], 1)
            return 0
        name = re.sub(r"(_v2)?(Async)?(_pt[ds][sz])?$", "", function.removeprefix("cuda"))
        answers: dict[str, Callable[[], int | None]] = {
            "Malloc": lambda: self._allocate(words, torch.empty(words[1], dtype=torch.uint8, device="cuda")),
            **dict.fromkeys(
                ("MallocHost", "HostAlloc"),
                lambda: self._allocate(words, torch.empty(words[1], dtype=torch.uint8, device="cpu")),
            ),
            **dict.fromkeys(
                ("Free", "FreeHost"), lambda: self._allocated.pop(words[0], None) is None and bool(words[0])
            ),
            "Memset": lambda: view(words[0], torch.uint8, [words[2]], [1]).fill_(words[1] & 255) is None,
            "Memcpy": lambda: _copy(session, function, *words[:3]),
            "MemcpyToSymbol": lambda: _copy(
                session, function, _in_symbol(library, function, words[0], *words[2:4]), *words[1:3]
            ),
            "MemcpyFromSymbol": lambda: _copy(
                session, function, words[0], _in_symbol(library, function, *words[1:4]), words[2]
            ),
            "GetDevice": lambda: _put(ctypes.c_int32, words[0], 0),
            "GetDeviceCount": lambda: _put(ctypes.c_int32, words[0], 1),
            "DeviceGetAttribute": lambda: _put(ctypes.c_int32, words[0], _attribute(words[1] & 0xFFFFFFFF)),
            "EventElapsedTime": lambda: _put(ctypes.c_float, words[0], 1.0),
            **dict.fromkeys(("GetErrorString", "GetErrorName"), lambda: ctypes.addressof(_NO_ERROR)),
            "FuncSetAttribute": lambda: self._set_attribute(library, words),
            "OccupancyMaxActiveBlocksPerMultiprocessorWithFlags": lambda: _put(ctypes.c_int32, words[0], 1),
            "OccupancyMaxActiveBlocksPerMultiprocessor": lambda: _put(ctypes.c_int32, words[0], 1),
        }
        if name not in answers:
            raise CannotSimulate(f"{function} is not simulated")
        return int(answers[name]() or 0)

    def _allocate(self, words: Words, tensor: torch.Tensor) -> None:
        self._allocated[tensor.data_ptr()] = tensor
        _put(ctypes.c_uint64, words[0], tensor.data_ptr())

    def _set_attribute(self, library: Library, words: Words) -> None:
        """It is kept for all of an extension's kernels."""
        if words[1] & 0xFFFFFFFF == _MAX_DYNAMIC_SHARED:
            self._most_dynamic[library] = max(self._most_dynamic.get(library, 0), words[2] & 0xFFFFFFFF)

    def _launch(self, session: Session, library: Library, words: Words) -> None:
        file, line = ctypes.string_at(words[1]).decode(errors="replace"), words[2]
        grid, block = (tuple((ctypes.c_uint32 * 3).from_address(each)) for each in words[3:5])
        place, allowed = library.locate(file, line) or Place(file, line), self._most_dynamic.get(library, 0)
        launch(
            session,
            library,
            Pending.from_address(words[0]),
            place,
            (grid, block, words[5]),
            allowed,
            is_cooperative=bool(words[6] & 1),
        )


def _put(kind: Any, address: int, value: float) -> None:
    kind.from_address(address).value = value


def _attribute(number: int) -> int:
    if (value := _ATTRIBUTES.get(number)) is None:
        raise CannotSimulate(f"the attribute {number} of a device is not simulated")
    return value if isinstance(value, int) else getattr(torch.cuda.get_device_properties(), value)


def _view(
    session: Session, function: str, address: int, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
) -> torch.Tensor:
    if 0 in shape:
        return torch.empty(shape, dtype=dtype, device="cuda")
    storage = storage_at(session, address)
    if not isinstance(storage, torch.UntypedStorage):
        raise KernelFault(BAD_CALL, "the address is in no tensor on the GPU", function=function)
    start, span = (
        address - storage.data_ptr(),
        1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True)),
    )
    if start < 0 or start + span * dtype.itemsize > storage.nbytes() or start % dtype.itemsize:
        detail = f"it touches {span * dtype.itemsize:,} bytes from byte {start:,} of {storage.nbytes():,}"
        raise KernelFault(BAD_CALL, detail, function=function)
    if session.on_launch:
        session.is_recorded_whole = False
    with without_modes():
        return torch.empty(0, dtype=dtype, device="cuda").set_(storage, start // dtype.itemsize, shape, strides)


def _copy(session: Session, function: str, target: int, source: int, size: int) -> None:
    """Through PyTorch, so that whatever watches its operators sees it. Each side is told by its address."""

    def side(address: int) -> torch.Tensor:
        if storage_at(session, address) is not None:
            return _view(session, function, address, torch.uint8, [size], [1])
        with without_modes():
            return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)

    if not size:
        return
    into, out_of = side(target), side(source)
    if into.is_cpu and out_of.is_cuda:
        session.on_returned(0)
        if session.sampling and not session.sampling.is_real(out_of):
            raise CannotSimulate(f"{function} needs values that were not computed")
    into.copy_(out_of)


def _in_symbol(library: Library, function: str, address: int, size: int, offset: int) -> int:
    for name, tensor in library.variables():
        if tensor.data_ptr() == address and offset + size > len(tensor):
            detail = f"it touches {offset + size:,} bytes of {name}, which has {len(tensor):,}"
            raise KernelFault(BAD_CALL, detail, function=function)
    return address + offset


@cache
def runtime() -> Runtime:
    made = Runtime()
    # Host code may call it as it is being loaded, before anything could be handed to it.
    os.putenv("OPWRIGHT_RUNTIME", str(ctypes.cast(made.callback, ctypes.c_void_p).value))
    return made
