"""Running a recorded graph again, with every floating-point tensor in float64."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from opwright._torch import is_inexact, without_function_modes
from opwright.core.call import Call
from opwright.graph.nodes import Graph, LaunchNode, Node, Ref, tensors_in

#: Makes one call in place of the interpreter. It gets the node's position, and the call on this run's tensors.
CallHook = Callable[[int, Call], list[torch.Tensor]]
DtypeRule = Callable[[torch.dtype], torch.dtype]

_ALLOCATING = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})


def wide(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def in_single_precision(graph: Graph) -> Graph:
    """The same calls on the same values, as if every tensor that is narrower than float32 had been float32."""

    return _retyped(graph, lambda dtype: torch.float32 if is_narrow(dtype) else dtype)


def narrowed_to(graph: Graph, narrow: torch.dtype | None) -> Graph:
    """The same, as if every float had had that dtype."""
    return _retyped(graph, lambda dtype: narrow if dtype.is_floating_point else dtype) if narrow else graph


def _retyped(graph: Graph, change: DtypeRule) -> Graph:
    def retyped(leaf: Any) -> Any:
        return leaf._replace(dtype=change(leaf.dtype)) if type(leaf) is Ref else leaf

    nodes = [
        replace(node, call=node.call.map(retyped), outputs=tuple(map(retyped, node.outputs))) for node in graph.nodes
    ]
    leaves = {retyped(ref): values for ref, values in graph.leaves.items()}
    inputs, outputs = list(map(retyped, graph.inputs)), list(map(retyped, graph.outputs))
    return replace(graph, nodes=nodes, leaves=leaves, inputs=inputs, outputs=outputs)


def is_narrow(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize < 4


def _laid_out_as(ref: Ref, tensor: torch.Tensor, dtype_for: DtypeRule = wide) -> torch.Tensor:
    """A copy with the recorded strides, which later views rely on."""
    repeated = tuple(slice(None if stride else 1) for stride in ref.strides)
    copy = torch.empty_strided(ref.shape, ref.strides, dtype=dtype_for(ref.dtype))
    copy[repeated] = tensor[repeated]
    return copy


def call_node(node: Node, call: Call, seed: int | None = None) -> list[torch.Tensor]:
    """With a `seed`, the constants of a kernel are moved by their rounding."""
    if isinstance(node, LaunchNode):
        node.op.run_wide(call.args, seed)
        return []
    if node.name == "_efficientzerotensor":
        # Forward mode makes these, and they cannot be written to.
        return [torch.zeros(ref.shape, dtype=wide(ref.dtype)) for ref in node.outputs]
    if node.name in _ALLOCATING:
        # Whatever lay in the memory would make one replay differ from the next.
        unwritten = call.apply(node.op)
        return [unwritten.fill_(math.nan if is_inexact(unwritten.dtype) else 0)]
    if node.drawn is None:
        return tensors_in(call.apply(node.op))
    if node.op.overloadpacket.__name__.endswith("_"):
        return [call.args[0].copy_(node.drawn[0])]
    return list(map(_laid_out_as, node.outputs, node.drawn))


def replay(
    graph: Graph,
    hook: CallHook | None = None,
    leaves: Mapping[Ref, torch.Tensor] | None = None,
    dtype_for: DtypeRule = wide,
) -> list[torch.Tensor]:
    """The graph's outputs. `leaves` gives other values to some of its leaves.

    A tensor is held only from its first use to its last, so a model's weights are never all in float64 at once.
    """
    given, values = {**graph.leaves, **(leaves or {})}, dict[int, torch.Tensor]()
    last_uses = {ref.number: k for k, node in enumerate(graph.nodes) for ref in (*node.inputs, *node.outputs)}
    last_uses |= {ref.number: -1 for ref in graph.outputs}

    def fill(leaf: Any) -> Any:
        if type(leaf) is torch.device:
            return torch.device("cpu")
        if type(leaf) is not Ref:
            return dtype_for(leaf) if type(leaf) is torch.dtype else leaf
        if leaf.number not in values:
            values[leaf.number] = _laid_out_as(leaf, given[leaf], dtype_for)
        return values[leaf.number]

    with torch.no_grad(), without_function_modes():
        for position, node in enumerate(graph.nodes):
            call = node.call.map(fill)
            outputs = hook(position, call) if hook else call_node(node, call)
            for ref, output in zip(node.outputs, outputs, strict=True):
                # A factory with no dtype makes float32, and a float64 kernel may choose other strides.
                has_dtype = output.dtype == dtype_for(ref.dtype)
                if (has_dtype and (output.stride() == ref.strides or node.op.is_view)) or output.shape != ref.shape:
                    values[ref.number] = output
                else:
                    values[ref.number] = _laid_out_as(ref, output, dtype_for)
            for ref in (*node.inputs, *node.outputs):
                if last_uses[ref.number] == position:
                    values.pop(ref.number, None)
        return list(map(fill, graph.outputs))
