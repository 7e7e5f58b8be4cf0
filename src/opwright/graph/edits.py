"""Edits that make a graph simpler. Each runs the edited nodes and records them anew, so its result is a valid graph.

An edit is plain data, so a list of them can stand for a reduced graph, however large its tensors are.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import torch

from opwright._torch import is_inexact, move_with_layout
from opwright.core.call import Call
from opwright.graph.nodes import Graph, Node, Ref, tensors_in
from opwright.graph.recording import record

Values = dict[int, torch.Tensor]


class Edit(Protocol):
    def apply(self, graph: Graph) -> Graph: ...


def evaluate(nodes: Sequence[Node], values: Values, before: Callable[[int], None] = lambda _: None) -> None:
    """Run nodes in their recorded dtypes, and add their outputs to `values`. `before` is given each one's position."""
    for position, node in enumerate(nodes):
        before(position)
        outputs = tensors_in(
            node.call.map(lambda leaf: values[leaf.number] if type(leaf) is Ref else leaf).apply(node.op)
        )
        values.update(zip((ref.number for ref in node.outputs), outputs, strict=True))


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides, but without the rest of a storage that it is a small part of."""
    once = tuple(slice(None if stride else 1) for stride in tensor.stride())
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
    copy[once] = tensor[once]
    return copy


def rebuild(
    nodes: Sequence[Node], leaves: Mapping[Ref, torch.Tensor], inputs: Collection[Ref], outputs: Sequence[Ref]
) -> Graph:
    """The graph of these nodes, less the leaves that they do not use. Raises if they do not run."""
    used = dict.fromkeys(ref for node in nodes for ref in node.inputs if ref in leaves)
    written = {ref.storage for node in nodes for ref in _possibly_written(node)}
    # A constant lasts from one call to the next, so nothing may write to it.
    passed = [ref for ref in used if ref in inputs or ref.storage in written]
    values = {ref.number: move_with_layout(leaves[ref], "cpu") if ref in passed else leaves[ref] for ref in used}
    positions = [0]

    def run(*_: torch.Tensor) -> list[torch.Tensor]:
        evaluate(nodes, values, positions.append)
        return [values[ref.number] for ref in outputs if ref.number in values and ref not in leaves]

    return record(run, [values[ref.number] for ref in passed], lambda: nodes[positions[-1]].origin)[0]


def _possibly_written(node: Node) -> list[Ref]:
    """The schemas of normalisations do not say that they update running statistics."""
    is_training = ("batch_norm" in node.name or "instance_norm" in node.name) and node.call.args[5:6] == (True,)
    return [each for each in node.call.args[3:5] if type(each) is Ref] if is_training else node.written


def _unused_results(nodes: Sequence[Node], outputs: Sequence[Ref]) -> list[Ref]:
    """What no later node reads. Where that is a write through a view, it is the whole tensor that was written to."""
    read = {*outputs, *(ref for node in nodes for ref in node.inputs)}
    bases: dict[int, Ref] = {}
    last_access = {ref.storage: k for k, node in enumerate(nodes) for ref in node.inputs}
    made = {ref for node in nodes for ref in node.outputs}
    results, returned = [], {ref.storage for ref in outputs if ref in made}
    for position, node in enumerate(nodes):
        for ref in (*node.inputs, *node.outputs):
            bases.setdefault(ref.storage, ref)
        results += [
            bases[ref.storage]
            for ref in node.written
            if last_access[ref.storage] == position and ref.storage not in returned
        ]
        results += () if node.written or read.intersection(node.outputs) else node.outputs
    return list(dict.fromkeys(results))


@dataclass(frozen=True)
class Keep:
    """Only these nodes. What they read from any other becomes an input, with the value that it had then."""

    positions: tuple[int, ...]

    def apply(self, graph: Graph) -> Graph:
        nodes = [graph.nodes[position] for position in self.positions]
        made, kept = {ref for node in nodes for ref in node.outputs}, set(self.positions)
        written = {ref.storage for node in graph.nodes for ref in _possibly_written(node)}
        values = {ref.number: _compact(each) if ref.storage in written else each for ref, each in graph.leaves.items()}
        leaves: dict[Ref, torch.Tensor] = {}

        def take_inputs(position: int) -> None:
            for ref in graph.nodes[position].inputs if position in kept else ():
                if ref not in made and ref not in leaves:
                    is_unchanged = ref in graph.leaves and ref.storage not in written
                    leaves[ref] = graph.leaves[ref] if is_unchanged else _compact(values[ref.number])

        with torch.no_grad():
            evaluate(graph.nodes[: max(kept) + 1], values, take_inputs)
        inputs = [ref for ref in leaves if ref in graph.inputs or ref not in graph.leaves]
        # An intermediate that became an output could no longer be fused away.
        outputs = dict.fromkeys(
            [*(ref for ref in graph.outputs if ref in made), *_unused_results(nodes, graph.outputs)]
        )
        return rebuild(nodes, leaves, inputs, list(outputs))


@dataclass(frozen=True)
class DropOutput:
    position: int

    def apply(self, graph: Graph) -> Graph:
        outputs = [ref for k, ref in enumerate(graph.outputs) if k != self.position]
        return rebuild(graph.nodes, graph.leaves, graph.inputs, outputs)


@dataclass(frozen=True)
class Bypass:
    """Without one node. Its users get one of its own inputs instead."""

    position: int
    operand: int

    def apply(self, graph: Graph) -> Graph:
        gone = graph.nodes[self.position]

        def rewired(leaf: Any) -> Any:
            return gone.inputs[self.operand] if type(leaf) is Ref and leaf == gone.outputs[0] else leaf

        nodes = [replace(node, call=node.call.map(rewired)) for node in graph.nodes if node is not gone]
        return rebuild(nodes, graph.leaves, graph.inputs, list(dict.fromkeys(map(rewired, graph.outputs))))


@dataclass(frozen=True)
class Double:
    """A doubling of one input in place of a node. It shows that any elementwise step would do there."""

    position: int
    operand: int

    def apply(self, graph: Graph) -> Graph:
        nodes, old = list(graph.nodes), graph.nodes[self.position]
        op = torch.ops.aten.mul_.Tensor if old.written else torch.ops.aten.mul.Tensor
        nodes[self.position] = replace(old, op=op, call=Call((old.inputs[self.operand], 2), {}))
        return rebuild(nodes, graph.leaves, graph.inputs, graph.outputs)


@dataclass(frozen=True)
class Resize:
    """Another extent wherever `old` stands in a leaf's shape or among sizes. Leaves keep their starts or their ends."""

    old: int
    new: int
    keeps_end: bool = False

    def _cropped(self, tensor: torch.Tensor) -> torch.Tensor:
        kept = slice(self.old - self.new, None) if self.keeps_end else slice(self.new)
        if self.old not in tensor.shape:
            return tensor
        part = tensor[tuple(kept if extent == self.old else slice(None) for extent in tensor.shape)]
        # `clone` keeps the order of the dimensions in memory.
        return part if 0 in part.stride() else part.clone()

    def _argument(self, value: Any) -> Any:
        is_sizes = type(value) in (list, tuple) and all(type(each) is int for each in value)
        return [self.new if each == self.old else each for each in value] if is_sizes and self.old > 2 else value

    def apply(self, graph: Graph) -> Graph:
        nodes = [
            node
            if node.name in ("permute", "flip", "movedim")
            else replace(node, call=Call(tuple(map(self._argument, node.call.args)), node.call.kwargs))
            for node in graph.nodes
        ]
        leaves = {ref: self._cropped(tensor) for ref, tensor in graph.leaves.items()}
        return rebuild(nodes, leaves, graph.inputs, graph.outputs)


@dataclass(frozen=True)
class SimplifyLeaf:
    position: int
    kind: Literal["contiguous", "ones", "rounded"]

    def simplified(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.kind == "contiguous":
            return tensor.contiguous()
        if not is_inexact(tensor.dtype) or tensor.is_complex() or 0 in tensor.stride():
            return tensor
        if self.kind == "ones":
            return _compact(tensor).fill_(1)
        # Two significant digits.
        unit = 10 ** (tensor.double().abs().log10().floor().nan_to_num(0, 0, 0) - 1)
        return _compact(tensor).copy_((tensor / unit).round() * unit)

    def apply(self, graph: Graph) -> Graph:
        ref = list(graph.leaves)[self.position]
        leaves = {**graph.leaves, ref: self.simplified(graph.leaves[ref])}
        return rebuild(graph.nodes, leaves, graph.inputs, graph.outputs)
