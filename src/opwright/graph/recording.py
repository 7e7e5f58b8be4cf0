"""Recording the ATen calls that a function makes. A dispatch mode does it, so code that branches on data works too."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from opwright._torch import TorchDispatchMode, move_with_layout, tree_leaves, without_function_modes, without_onednn
from opwright.core.call import Call

_HALF_TYPES = (torch.float16, torch.bfloat16)


class Ref(NamedTuple):
    """A tensor of the graph, as it was when it was recorded."""

    number: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Node:
    op: Any
    #: Its arguments, with a `Ref` for each tensor.
    call: Call
    outputs: tuple[Ref, ...]
    #: What a random operator drew. It draws the same whenever the graph is run.
    drawn: tuple[torch.Tensor, ...] | None = None


@dataclass
class Graph:
    """Views and writes are calls like any other, so running the nodes in order repeats every alias and mutation."""

    nodes: list[Node] = field(default_factory=list)
    #: The values of the tensors that no node made, from before any write: inputs, parameters and constants.
    leaves: dict[Ref, torch.Tensor] = field(default_factory=dict)
    inputs: list[Ref] = field(default_factory=list)
    outputs: list[Ref] = field(default_factory=list)
    #: Why the nodes are not the whole computation, if they are not.
    gap: str = ""
    #: The CPU has no kernel for some call in a half type, so that one was made in float32 and rounded.
    lacks_kernel: bool = False

    @property
    def is_random(self) -> bool:
        return any(node.drawn is not None for node in self.nodes)


def tensors_in(result: Any) -> list[torch.Tensor]:
    if isinstance(result, torch.Tensor):
        return [result]
    return [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def _cast(old: torch.dtype, new: torch.dtype, leaf: Any) -> Any:
    return leaf.to(new) if isinstance(leaf, torch.Tensor) and leaf.dtype == old else leaf


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        #: Autograd hands saved tensors back as new objects, so a tensor is known by its memory.
        self._known: dict[Hashable, Ref] = {}
        #: Keeping every tensor alive stops its address from being used again.
        self._alive: list[torch.Tensor] = []

    @staticmethod
    def _key(tensor: torch.Tensor) -> Hashable:
        return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()

    def _add(self, tensor: torch.Tensor) -> Ref:
        ref = Ref(len(self._alive), tensor.dtype, tuple(tensor.shape), tensor.stride())
        self._known[self._key(tensor)] = ref
        self._alive.append(tensor)
        return ref

    def ref(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if (ref := self._known.get(self._key(value))) is None:
            ref = self._add(value)
            self.graph.leaves[ref] = move_with_layout(value.detach(), "cpu")
        return ref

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
        with without_function_modes():
            call = given.map(self.ref)
            state = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in func.tags else None
            result = self._call(func, given)
            outputs = tensors_in(result)
            if isinstance(result, (float, complex)) or any(each.layout != torch.strided for each in outputs):
                self.graph.gap = "it computes with Python numbers or sparse tensors"
            elif outputs:
                drew = state is not None and not torch.equal(state, torch.get_rng_state())
                drawn = tuple(each.clone() for each in outputs) if drew else None
                self.graph.nodes.append(Node(func, call, tuple(map(self._add, outputs)), drawn))
        return result


class _ExitWatch(TorchFunctionMode):
    """Notices values that leave torch. What is computed from them would look like a constant."""

    _EXITS = tuple(getattr(torch.Tensor, name) for name in ("numpy", "__array__", "tolist", "__dlpack__", "data_ptr"))

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._graph = graph

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._EXITS and args[0].is_floating_point():
            self._graph.gap = "it computes outside PyTorch"
        return func(*args, **(kwargs or {}))


def record(
    function: Callable[..., Sequence[torch.Tensor]], inputs: Sequence[torch.Tensor]
) -> tuple[Graph, list[torch.Tensor]]:
    """Call a function of tensors once, and return its graph and its outputs."""
    recorder = _Recorder()
    graph = recorder.graph
    graph.inputs = list(map(recorder.ref, inputs))
    # oneDNN's fused operators have no float64 kernels.
    with without_onednn(), _ExitWatch(graph), recorder:
        outputs = list(function(*inputs))
    graph.outputs = [] if graph.gap else list(map(recorder.ref, outputs))
    return graph, outputs
