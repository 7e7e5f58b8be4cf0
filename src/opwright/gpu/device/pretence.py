"""Running code that was written for CUDA on the CPU.

What it asks to have on a GPU stays on the CPU. If it asks, it is told that every tensor is on a GPU and that there is
one. PyTorch and opwright themselves are always told the truth, and so is code that has not asked for a GPU.
"""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opwright._files import is_users_file
from opwright._torch import function_mode_in_backward

#: That of an H100, which accepts the most.
CAPABILITY = (9, 0)
#: With so few multiprocessors, the programs of a persistent kernel get several tiles each even on small inputs.
PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 (simulated)",
    major=CAPABILITY[0],
    minor=CAPABILITY[1],
    multi_processor_count=6,
    total_memory=80 << 30,
    warp_size=32,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=48 << 10,
    shared_memory_per_block_optin=227 << 10,
    shared_memory_per_multiprocessor=228 << 10,
    L2_cache_size=50 << 20,
)


class _Queue(nullcontext):
    """A stream, an event or a device guard. All work is done at once, so none of them has anything to do."""

    cuda_stream = 0

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__(self)

    def _nothing(self, *_: Any, **__: Any) -> "_Queue":
        return self

    synchronize = wait = wait_stream = wait_event = record = record_event = query = _nothing

    def elapsed_time(self, end: Any) -> float:
        return 1.0


_ANSWERS: dict[str, Any] = {
    **dict.fromkeys(("is_available", "is_bf16_supported", "is_initialized"), True),
    **dict.fromkeys(("current_device", "memory_allocated", "max_memory_allocated"), 0),
    **dict.fromkeys(("init", "set_device", "synchronize", "empty_cache", "reset_peak_memory_stats"), None),
    "is_current_stream_capturing": False,
    "device_count": 1,
    "get_device_capability": CAPABILITY,
    "get_device_name": PROPERTIES.name,
    "get_device_properties": PROPERTIES,
    "mem_get_info": (PROPERTIES.total_memory, PROPERTIES.total_memory),
}
_STAND_INS: dict[str, Any] = {
    **{name: lambda *_, answer=answer, **__: answer for name, answer in _ANSWERS.items()},
    **dict.fromkeys(("Stream", "Event", "stream", "device", "device_of", "current_stream", "default_stream"), _Queue),
}
_TENSOR: Any = torch.Tensor
_QUERIES = {
    _TENSOR.is_cuda.__get__: True,
    _TENSOR.is_cpu.__get__: False,
    _TENSOR.device.__get__: torch.device("cuda", 0),
    _TENSOR.get_device: 0,
}
_NO_EFFECT = (_TENSOR.cuda, _TENSOR.pin_memory, _TENSOR.record_stream)


@dataclass
class Pretence:
    """Whether some code is told that its tensors are on a GPU. That follows from what it does, and not from its text.

    It begins when the code reads `is_cuda` or puts a tensor on CUDA. Until then, tensors say where they really are.
    """

    is_on: bool = False
    #: The code names CUDA somewhere. Otherwise it cannot ask, and is spared the cost of being watched.
    may_begin: bool = False
    #: It has run without the pretence, so a later error does not mean that it needs one.
    runs_without: bool = False

    def around(self) -> AbstractContextManager[None]:
        return cuda_on_cpu(self) if self.is_on or self.may_begin else nullcontext()


_active: list[Pretence] = []


def _is_pretended_to(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name == "__torch_function__":
        frame = frame.f_back
    if frame is None or str(frame.f_globals.get("__name__")).partition(".")[0] in ("torch", "opwright", "triton"):
        return False
    # A large library looks for a GPU as a matter of course, which says nothing of the code that uses it.
    return _active[-1].is_on or is_users_file(frame.f_code.co_filename) or "triton" in frame.f_globals


class _CudaModule(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if name in _STAND_INS and _is_pretended_to(sys._getframe(1)):
            return _STAND_INS[name]
        return super().__getattribute__(name)


def _on_cpu(device: Any) -> Any:
    if type(device) is int or (isinstance(device, (str, torch.device)) and str(device).startswith("cuda")):
        _active[-1].is_on = True
        return "cpu"
    return device


class _Redirecting(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        pretence = _active[-1]
        if func in _QUERIES and _is_pretended_to(sys._getframe()) and args[0].is_cpu:
            pretence.is_on |= func == _TENSOR.is_cuda.__get__
            if pretence.is_on:
                return _QUERIES[func]
        if func in _NO_EFFECT:
            pretence.is_on |= func is _TENSOR.cuda
            return args[0]
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        if func is _TENSOR.to and len(args) > 1:
            args = (args[0], _on_cpu(args[1]), *args[2:])
        return func(*args, **kwargs)


@contextmanager
def cuda_on_cpu(pretence: Pretence) -> Iterator[None]:
    _active.append(pretence)
    before, torch.cuda.__class__ = torch.cuda.__class__, _CudaModule
    try:
        with _Redirecting(), function_mode_in_backward(_Redirecting):
            yield
    finally:
        torch.cuda.__class__ = before
        _active.pop()
