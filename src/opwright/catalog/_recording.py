"""Recording each distinct ATen call that a model makes, and which of its modules make it."""

import bisect
import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import torch

from opwright._torch import TorchDispatchMode, next_autograd_number, running_autograd_number, tree_leaves
from opwright._torch.random_state import has_drawn_since, preserving_random_state, random_state
from opwright.core.call import Call
from opwright.core.errors import UsageError
from opwright.graph.origins import TOP
from opwright.inputs.recorded import RecordedCall, map_tensors
from opwright.judge.arrays import identical

#: For each operator's name, its distinct calls, grouped by all but their tensors' values.
Recording = dict[str, list[list[RecordedCall]]]
#: These compute nothing, or read memory outside their arguments.
_LEFT_OUT = ("aten.detach", "aten.lift_fresh", "aten.as_strided", "aten.set_", "aten.resize_", "profiler.")


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        #: By operator, then by the shapes and other arguments, and then by the copies that hold the values.
        self.calls: dict[str, dict[str, dict[Hashable, RecordedCall]]] = {}
        self._copies: dict[Hashable, torch.Tensor] = {}
        #: When each module took over, by autograd's count of nodes. It tells whose backward is running.
        self._numbers, self._modules = [0], [TOP]

    def enter(self, module: str) -> None:
        self._numbers.append(next_autograd_number())
        self._modules.append(module or TOP)

    def _module(self) -> str:
        number = running_autograd_number()
        return self._modules[-1 if number is None else bisect.bisect_right(self._numbers, number) - 1]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The backend chooses the device.
        call = Call(tuple(args), {key: value for key, value in (kwargs or {}).items() if key != "device"})
        tensors = [leaf for leaf in call.leaves() if isinstance(leaf, torch.Tensor)]
        if str(func).startswith(_LEFT_OUT) or any(tensor.layout != torch.strided for tensor in tensors):
            return func(*args, **(kwargs or {}))
        signature = repr(map_tensors(call, lambda _, tensor: (tensor.dtype, tensor.shape, tensor.stride())))
        before, state = map_tensors(call, self._copy), random_state()
        result = func(*args, **(kwargs or {}))
        if any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)):
            copies = [leaf for leaf in before.leaves() if isinstance(leaf, torch.Tensor)]
            alike = self.calls.setdefault(str(func), {}).setdefault(signature, {})
            if (values := tuple(map(id, copies))) not in alike:
                written = [k for k, pair in enumerate(zip(copies, tensors, strict=True)) if _differ(*pair)]
                random = has_drawn_since(state)
                alike[values] = RecordedCall(before, [tensor.stride() for tensor in tensors], written, [], random)
            if self._module() not in alike[values].modules:
                alike[values].modules.append(self._module())
        return result

    def _copy(self, _: int, tensor: torch.Tensor) -> torch.Tensor:
        """Equal tensors share one copy, so a weight that many calls use is kept once."""
        with torch.inference_mode(False):
            copy = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
            digest = hashlib.sha256(copy.view(-1).view(torch.uint8).numpy().data).digest()
        return self._copies.setdefault((tensor.dtype, tensor.shape, digest), copy)


def _differ(copy: torch.Tensor, tensor: torch.Tensor) -> bool:
    return not (torch.equal(copy, tensor.cpu()) or identical(copy, tensor.cpu()))


def record(run: Callable[[Recorder], Any], parameters: list[torch.Tensor], *, backward: bool) -> Recording:
    """`run` runs the model once, and tells the recorder of each module that it enters or returns to."""
    recorder = Recorder()
    with preserving_random_state():
        # Without autograd, composite operators such as `linear` stay whole, as exporters see them.
        with torch.inference_mode(), recorder:
            run(recorder)
        if backward:
            _record_backward(run, [each for each in parameters if each.requires_grad], recorder)
    return {name: [list(alike.values()) for alike in calls.values()] for name, calls in recorder.calls.items()}


def _record_backward(run: Callable[[Recorder], Any], parameters: list[torch.Tensor], recorder: Recorder) -> None:
    with torch.enable_grad():
        outputs = [leaf for leaf in tree_leaves(run(recorder)) if getattr(leaf, "requires_grad", False)]
    if not (outputs and parameters):
        raise UsageError("the model has no backward: none of its outputs depends on a parameter that requires grad")
    torch.manual_seed(0)
    cotangents = [torch.randn_like(output) for output in outputs]
    with recorder:
        torch.autograd.grad(outputs, parameters, cotangents, allow_unused=True)
