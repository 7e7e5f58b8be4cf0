"""Running code that was written for CUDA on the host, as a reference must be, and noticing that it asks for a GPU."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from opwright._torch import function_mode_in_backward, tree_map_only, without_modes

_TENSOR: Any = torch.Tensor
_IS_CUDA = _TENSOR.is_cuda.__get__
_ON_GPU = {_IS_CUDA: True, _TENSOR.device.__get__: torch.device("cuda", 0), _TENSOR.get_device: 0}
_NO_EFFECT = (_TENSOR.cuda, _TENSOR.pin_memory, _TENSOR.record_stream)


@dataclass
class GpuNeed:
    """Whether some code needs its tensors on a GPU. That follows from what it does, and not from its text."""

    is_certain: bool = False
    #: It names CUDA or Triton, or imports a library of kernels. Only the first can be seen to ask for a GPU.
    names_gpu: bool = False
    imports_kernels: bool = False
    #: It has read `is_cuda`, or put a tensor on a GPU.
    has_asked: bool = False
    #: It has run without one, so a later error does not mean that it needs one.
    runs_without: bool = False
    is_paused: bool = False
    #: The host's copy of each tensor that it made on a GPU as it was imported.
    copies: WeakIdKeyDictionary = field(default_factory=WeakIdKeyDictionary)

    @property
    def is_possible(self) -> bool:
        return self.is_certain or self.names_gpu or self.imports_kernels

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside `on_host`, this surrounds other code that is to have its GPU."""
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False

    def on_host(self) -> AbstractContextManager[None]:
        """What it asks to have on a GPU stays on the host. If it insists on a GPU, it is told that it has one."""
        return _redirecting(self) if self.is_certain or self.names_gpu else nullcontext()


class _OnHost(TorchFunctionMode):
    def __init__(self, need: GpuNeed) -> None:
        super().__init__()
        self._need = need

    def _place(self, device: Any) -> Any:
        if type(device) is int or (isinstance(device, (str, torch.device)) and str(device).startswith("cuda")):
            self._need.has_asked = True
            return "cpu"
        return device

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cuda:
            return tensor
        self._need.has_asked = True
        if tensor not in self._need.copies:
            with without_modes():
                self._need.copies[tensor] = tensor.detach().cpu()
        return self._need.copies[tensor]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._need.is_paused:
            return func(*args, **(kwargs or {}))
        self._need.has_asked |= func == _IS_CUDA or func is _TENSOR.cuda
        if func in _ON_GPU and self._need.is_certain and args[0].is_cpu:
            return _ON_GPU[func]
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "pin_memory"}
        if torch.cuda.is_initialized() and getattr(func, "__name__", "") not in ("__get__", "__set__"):
            args, kwargs = tree_map_only(torch.Tensor, self._copy, (args, kwargs))
        if func in _NO_EFFECT:
            return args[0]
        if "device" in kwargs:
            kwargs["device"] = self._place(kwargs["device"])
        if func is _TENSOR.to and len(args) > 1:
            args = (args[0], self._place(args[1]), *args[2:])
        return func(*args, **kwargs)


@contextmanager
def _redirecting(need: GpuNeed) -> Iterator[None]:
    with _OnHost(need), function_mode_in_backward(lambda: _OnHost(need)):
        yield
