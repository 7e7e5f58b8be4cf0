"""Generalising a culprit by what can be swapped without curing it, so that the programs of one fault get one name.

These passes only name a fault. A swap could lead to another fault, so scripts show the program as it was reduced.
"""

from collections.abc import Iterator
from contextlib import suppress

from opwright.graph.nodes import Graph, Node
from opwright.graph.patterns import general_name
from opwright.graph.swaps import (
    ALONG_A_DIMENSION,
    ELEMENTWISE,
    FromInput,
    Swap,
    WithoutWrite,
    is_any_step,
    named_argument,
    unfolded,
)
from opwright.repro.graph_passes import CUTTING, Reduced, plainer_operators


def family_of(graph: Graph) -> str:
    """The operators that a fault needs. Reshapes and stand-ins are named only where little else is left."""
    names = [general_name(node) for node in graph.nodes]
    telling = [name for name, node in zip(names, graph.nodes, strict=True) if name != "view" and not is_any_step(node)]
    return ", ".join(telling if len(telling) > 1 else names)


def without_composites(best: Reduced) -> Iterator[Reduced]:
    with suppress(Exception):
        graph = unfolded(best.graph)
        if (
            graph.nodes
            and not graph.gap
            and [each.op for each in graph.nodes] != [each.op for each in best.graph.nodes]
        ):
            yield Reduced(graph)


def without_writes(best: Reduced) -> Iterator[Reduced]:
    nodes = best.graph.nodes
    return best.edited(WithoutWrite(k) for k, node in enumerate(nodes) if node.written and node.name.endswith("_"))


def _plainer(node: Node, stand_ins: tuple[str, ...]) -> tuple[str, ...]:
    if node.name in stand_ins[:2] and stand_ins is ELEMENTWISE:
        return stand_ins[:2]
    return stand_ins[: stand_ins.index(node.name)] if node.name in stand_ins else stand_ins


def _swaps(graph: Graph) -> Iterator[Swap | FromInput]:
    read = {ref for node in graph.nodes for ref in node.inputs}
    for position, node in enumerate(graph.nodes):
        if node.is_view or node.written or not node.inputs or is_any_step(node):
            continue
        made = [k for k, ref in enumerate(node.inputs) if ref not in graph.leaves]
        operand, is_last = made[0] if made else 0, not read.intersection(node.outputs)
        if not made and not is_last:
            yield FromInput(position)
        if node.inputs[operand].shape == node.outputs[0].shape:
            yield from (Swap((position,), name, operand) for name in _plainer(node, ELEMENTWISE))
        elif is_last and made:
            yield Swap((position,), "mul", operand)
        # A fault may lie between two calls of one operator, so those change together.
        alike = tuple(k for k, other in enumerate(graph.nodes) if other.op == node.op)
        if alike[0] == position and named_argument(node, "dim") is not None:
            yield from (Swap(alike, name) for name in _plainer(node, ALONG_A_DIMENSION))


def other_operators(best: Reduced) -> Iterator[Reduced]:
    """A lone operator is its own fault, and is not swapped."""
    return best.edited(_swaps(best.graph) if len(best.graph.nodes) > 1 else ())


GENERALISING = (without_composites, *CUTTING, without_writes, plainer_operators, other_operators)
