"""Recording the ATen calls that a function makes. A dispatch mode does it, so code that branches on data works too."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from opwright._torch import (
    TorchDispatchMode,
    backend_kernel,
    move_with_layout,
    without_function_modes,
    without_modes,
    without_onednn,
    written_arguments,
)
from opwright.core.call import Call
from opwright.gpu.session import RecordedLaunch, Session
from opwright.graph.nodes import OUTSIDE_TORCH, SAMPLERS, Graph, LaunchNode, Node, Origin, Ref, tensors_in

_HALF_TYPES = (torch.float16, torch.bfloat16)
#: They only announce a tensor that Python has made, which is then a constant.
_ANNOUNCING = (torch.ops.aten.lift_fresh.default, torch.ops.aten.detach_.default)


def _cast(old: torch.dtype, new: torch.dtype, leaf: Any) -> Any:
    return leaf.to(new) if isinstance(leaf, torch.Tensor) and leaf.dtype == old else leaf


class _Recorder(TorchDispatchMode):
    """It keeps no intermediate tensor alive, so recording takes no more memory than running does."""

    def __init__(self, locate: Callable[[], Origin], draws: Iterable[torch.Tensor], *, sees_kernels: bool) -> None:
        super().__init__()
        self._draws, self._sees_kernels = iter(draws), sees_kernels
        self.graph, self._locate, self._numbers = Graph(), locate, itertools.count()
        self._by_object = WeakIdKeyDictionary()
        #: Autograd hands saved tensors back as new objects, so a tensor is also known by its place in its storage.
        self._by_memory: WeakKeyDictionary[torch.UntypedStorage, tuple[int, dict[Hashable, Ref]]] = WeakKeyDictionary()
        #: The parameters by their storages. They are large and seldom written to, so each is copied only if it is.
        self._borrowed: dict[int, list[Ref]] = {}

    def _place(self, tensor: torch.Tensor) -> tuple[int, dict[Hashable, Ref], Hashable]:
        """The number of its storage, the tensors known in that storage, and its key among those."""
        storage, known = self._by_memory.setdefault(tensor.untyped_storage(), (next(self._numbers), {}))
        form = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
        return storage, known, (storage, tensor.storage_offset(), *form)

    def _add(self, tensor: torch.Tensor) -> Ref:
        storage, known, key = self._place(tensor)
        ref = known[key] = Ref(next(self._numbers), tensor.dtype, tuple(tensor.shape), tensor.stride(), storage)
        self._by_object[tensor] = key, ref
        return ref

    def ref(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        _, known, key = self._place(value)
        earlier_key, ref = self._by_object.get(value, (None, None))
        if (ref := ref if earlier_key == key else known.get(key)) is None:
            ref = self._add(value)
            if type(value) is torch.nn.Parameter and value.is_cpu:
                self.graph.leaves[ref] = value.detach()
                self._borrowed.setdefault(ref.storage, []).append(ref)
            else:
                self.graph.leaves[ref] = move_with_layout(value.detach(), "cpu")
        return ref

    def _before_writing(self, tensors: Sequence[torch.Tensor]) -> None:
        for ref in (ref for tensor in tensors for ref in self._borrowed.pop(self.ref(tensor).storage, ())):
            self.graph.leaves[ref] = move_with_layout(self.graph.leaves[ref], "cpu")

    def _ref_by_address(self, whole: torch.Tensor) -> Ref:
        """The largest tensor that is known in the storage."""
        address = whole.untyped_storage().data_ptr()
        refs = [
            ref
            for storage, (_, known) in self._by_memory.items()
            if storage.data_ptr() == address
            for ref in known.values()
        ]
        return max(refs, key=lambda ref: math.prod(ref.shape)) if refs else self.ref(whole)

    def add_launch(self, launch: RecordedLaunch) -> None:
        with without_modes():
            call = Call(tuple(launch.tensors), {}).map(self._ref_by_address if launch.is_untyped else self.ref)
            self._before_writing([] if launch.is_untyped else launch.tensors)
        self.graph.nodes.append(LaunchNode(launch._replace(tensors=[]), call, ()))

    def _call(self, func: Any, call: Call) -> Any:
        try:
            return call.apply(func)
        except NotImplementedError:
            half = next((each.dtype for each in tensors_in(call.args) if each.dtype in _HALF_TYPES), None)
            if half is None or func.overloadpacket.__name__.endswith("_"):
                raise
        self.graph.lacks_kernel = True
        result = call.map(partial(_cast, half, torch.float32)).apply(func)
        return Call((result,), {}).map(partial(_cast, torch.float32, half)).args[0]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = Call(tuple(args), kwargs or {})
        if self.graph.gap or any(tensor.layout != torch.strided for tensor in tensors_in(args)):
            self.graph.gap = self.graph.gap or "it uses sparse tensors"
            return given.apply(func)
        if any(isinstance(each, torch.UntypedStorage) for each in args):
            self.graph.gap = "it handles a tensor's storage, as `copy.deepcopy` does"
            return given.apply(func)
        if self._sees_kernels and not types and (kernel := backend_kernel(func, args)):
            with self:
                return given.apply(kernel)
        if func in _ANNOUNCING or any(tensor.is_meta for tensor in tensors_in(args)):
            return given.apply(func)
        with without_function_modes():
            call, written = given.map(self.ref), tensors_in(written_arguments(func, given.args, given.kwargs))
            self._before_writing(written)
            state = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in func.tags else None
            result = self._call(func, given)
            outputs = tensors_in(result)
            if isinstance(result, (float, complex)) or any(each.layout != torch.strided for each in outputs):
                self.graph.gap = "it computes with Python numbers or sparse tensors"
            elif (outputs or written) and not any(each.is_meta for each in outputs):
                drew = state is not None and not torch.equal(state, torch.get_rng_state())
                if drew and func.overloadpacket.__name__ in SAMPLERS and (other := next(self._draws, None)) is not None:
                    result.copy_(other)
                drawn = tuple(each.clone() for each in outputs) if drew else None
                refs, is_single = tuple(map(self._add, outputs)), isinstance(result, torch.Tensor)
                parts = result if isinstance(result, tuple) else ()
                holes = tuple(k for k, part in enumerate(parts) if not tensors_in(part))
                self.graph.nodes.append(Node(func, call, refs, is_single, drawn, self._locate(), holes))
            elif isinstance(result, int):
                self.graph.read_in_python += [leaf for leaf in call.leaves() if type(leaf) is Ref]
        return result


class _ExitWatch(TorchFunctionMode):
    """Notices values that leave torch. What is computed from them would look like a constant."""

    _EXITS = tuple(getattr(torch.Tensor, name) for name in ("numpy", "__array__", "tolist", "__dlpack__", "data_ptr"))

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._EXITS and args[0].is_floating_point():
            self._graph.gap = OUTSIDE_TORCH
        return func(*args, **(kwargs or {}))


def record(
    function: Callable[..., Sequence[torch.Tensor]],
    inputs: Sequence[torch.Tensor],
    locate: Callable[[], Origin] | None = None,
    draws: Iterable[torch.Tensor] = (),
    session: Session | None = None,
    *,
    keeps_composites: bool = True,
) -> tuple[Graph, list[torch.Tensor]]:
    """Call a function of tensors once, and return its graph and its outputs.

    With `locate` each node has its origin. If it also `keeps_composites`, the graph is one to compile again: autograd
    is off, which leaves operators such as `linear` whole, as the user called them. `draws` take the place of what the
    function's samplers draw, in order. The launches of an open `session` are recorded too, also in custom operators.
    """
    recorder = _Recorder(locate or Origin, draws, sees_kernels=session is not None)
    if session:
        session.on_launch = recorder.add_launch
    graph = recorder.graph
    graph.inputs = list(map(recorder.ref, inputs))
    # oneDNN's fused operators have no float64 kernels.
    with (
        without_onednn(),
        torch.inference_mode() if locate and keeps_composites else nullcontext(),
        _ExitWatch(graph),
        recorder,
    ):
        outputs = list(function(*inputs))
    if session and not session.is_recorded_whole:
        graph.gap = OUTSIDE_TORCH
    # A copy that was made in inference mode could not be saved for a backward pass.
    graph.leaves |= {ref: move_with_layout(each, "cpu") for ref, each in graph.leaves.items() if each.is_inference()}
    graph.outputs = [] if graph.gap else list(map(recorder.ref, outputs))
    return graph, outputs
