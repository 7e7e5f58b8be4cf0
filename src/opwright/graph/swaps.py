"""Edits that put other operators in a node's place. What still fails after one did not need that operator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from opwright._torch import argument_names, move_with_layout
from opwright.core.call import Call
from opwright.graph.edits import Keep, evaluate, rebuild
from opwright.graph.nodes import Graph, Node, Origin, Ref
from opwright.graph.recording import record

_aten = torch.ops.aten
#: The stand-ins for any step, and for any step along a dimension. The plainest come first.
ELEMENTWISE, ALONG_A_DIMENSION = ("mul", "lerp", "neg", "abs", "relu", "add"), ("sum", "amax")


def unfolded(graph: Graph) -> Graph:
    """With the calls that each composite operator makes in its place. They are what a compiler gets to see."""

    def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
        values = {ref.number: each for ref, each in graph.leaves.items()}
        values.update(zip((ref.number for ref in graph.inputs), inputs, strict=True))
        evaluate(graph.nodes, values)
        return [values[ref.number] for ref in graph.outputs]

    copies = [move_with_layout(graph.leaves[ref], "cpu") for ref in graph.inputs]
    with torch.no_grad():
        return record(run, copies, Origin, keeps_composites=False)[0]


def is_any_step(node: Node) -> bool:
    """A doubling stands for any step on one tensor, and a blend for any step on two."""
    return (node.name.rstrip("_"), repr(node.call.args[-1:])) in (("mul", "(2,)"), ("lerp", "(0.25,)"))


def named_argument(node: Node, name: str) -> Any:
    return (dict(zip(argument_names(node.op), node.call.args, strict=False)) | dict(node.call.kwargs)).get(name)


def _standing_in(name: str, node: Node, operand: int) -> Node:
    x = node.inputs[operand]
    if name in ALONG_A_DIMENSION:
        dim = named_argument(node, "dim")
        op = _aten.sum.dim_IntList if name == "sum" else _aten.amax.default
        args: tuple[Any, ...] = (x, [dim] if type(dim) is int else dim, bool(named_argument(node, "keepdim")))
    elif name == "mul":
        op, args = _aten.mul.Tensor, (x, 2)
    elif name == "lerp":
        op, args = _aten.lerp.Scalar, (*node.inputs[:2], 0.25)
    elif name == "add":
        op, args = _aten.add.Tensor, tuple(node.call.args[:2])
    else:
        op, args = getattr(_aten, name).default, (x,)
    return replace(node, op=op, call=Call(args, {}), outputs=node.outputs[:1], is_single=True, holes=())


def _with_nodes(graph: Graph, nodes: Sequence[Node], changed: Sequence[int]) -> Graph:
    """A result that used to show through a write is returned."""
    read = {ref for node in nodes for ref in node.inputs}
    results = [ref for position in changed for ref in nodes[position].outputs if ref not in read]
    return rebuild(nodes, graph.leaves, graph.inputs, list(dict.fromkeys([*graph.outputs, *results])))


@dataclass(frozen=True)
class Swap:
    """One of the stand-ins in place of each of these nodes, on one of its inputs."""

    positions: tuple[int, ...]
    name: str
    operand: int = 0

    def apply(self, graph: Graph) -> Graph:
        nodes = list(graph.nodes)
        for position in self.positions:
            nodes[position] = _standing_in(self.name, nodes[position], self.operand)
        return _with_nodes(graph, nodes, self.positions)


@dataclass(frozen=True)
class WithoutWrite:
    """An in-place operator's plain form in its place."""

    position: int

    def apply(self, graph: Graph) -> Graph:
        nodes, old = list(graph.nodes), graph.nodes[self.position]
        _, _, overload = str(old.op).split(".")
        nodes[self.position] = replace(old, op=getattr(getattr(_aten, old.name.removesuffix("_")), overload))
        return _with_nodes(graph, nodes, [self.position])


@dataclass(frozen=True)
class FromInput:
    """A doubling of a new input in place of a node that reads only inputs. Any source of that tensor would do."""

    position: int

    def apply(self, graph: Graph) -> Graph:
        old = graph.nodes[self.position]
        alone = Keep((self.position,)).apply(graph)
        values = {ref.number: each for ref, each in alone.leaves.items()}
        evaluate(alone.nodes, values)
        result = values[alone.nodes[0].outputs[0].number]
        half = result / 2 if result.is_floating_point() else result // 2
        source = Ref(-1, half.dtype, tuple(half.shape), half.stride(), -1)
        nodes = list(graph.nodes)
        nodes[self.position] = _standing_in("mul", replace(old, call=Call((source,), {})), 0)
        return rebuild(nodes, {**graph.leaves, source: half}, [*graph.inputs, source], graph.outputs)
