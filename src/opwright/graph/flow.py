"""Which outputs of a graph depend on what."""

from collections.abc import Callable, Iterable

import torch

from opwright.graph.nodes import SAMPLERS, Graph, Node, Ref


def _reads_values(node: Node) -> bool:
    return not (node.name.endswith("_like") or node.name.startswith("new_"))


def outputs_reached(
    graph: Graph, refs: Iterable[Ref] = (), is_source: Callable[[Node], bool] = lambda _: False
) -> set[int]:
    """The positions of the outputs that may depend on these tensors, or on what some nodes make."""
    storages = {ref.storage for ref in refs}
    for node in graph.nodes:
        if is_source(node) or (_reads_values(node) and any(ref.storage in storages for ref in node.inputs)):
            storages.update(ref.storage for ref in (*node.outputs, *node.written))
    if any(ref.storage in storages for ref in graph.read_in_python):
        return set(range(len(graph.outputs)))
    return {position for position, ref in enumerate(graph.outputs) if ref.storage in storages}


def random_outputs(graph: Graph) -> set[int]:
    return outputs_reached(graph, is_source=lambda node: node.drawn is not None) if graph.is_random else set()


def draws_for(reference: Graph, candidate: Graph) -> list[torch.Tensor] | None:
    """What the candidate's samplers drew, if it makes the same random calls as the reference. Otherwise None."""
    ours, theirs = ([node for node in graph.nodes if node.drawn is not None] for graph in (reference, candidate))
    if reference.gap or candidate.gap or len(ours) != len(theirs):
        return None
    draws = []
    for own, other in zip(ours, theirs, strict=True):
        assert own.drawn is not None and other.drawn is not None
        if own.name != other.name or [ref.shape for ref in own.outputs] != [ref.shape for ref in other.outputs]:
            return None
        if own.only_samples and other.only_samples and _numbers(own) == _numbers(other):
            draws.append(other.drawn[0])
        elif own.name in SAMPLERS or not all(map(torch.equal, own.drawn, other.drawn)):
            return None
    return draws


def _numbers(node: Node) -> list[object]:
    return [leaf for leaf in node.call.leaves() if type(leaf) in (int, float)]
