"""Passes for the reducer that simplify a program: first its nodes, and then its shapes and values.

A fusion vanishes when one of its intermediates becomes an output. So no pass looks inside a run. Each proposes a
smaller graph, which is compiled and judged anew.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch

from opwright.graph.edits import Bypass, Double, DropOutput, Edit, Keep, Resize, SimplifyLeaf
from opwright.graph.nodes import Graph, Ref
from opwright.graph.patterns import VIEW, distinctive_names, has_overlapping_write, may_contain
from opwright.subjects.graphs import statements

#: A graph of more nodes than this is cut into halves before single nodes are tried.
_FEW = 8
_MOST_CHUNKS = 32


@dataclass(frozen=True)
class Reduced:
    """A graph, and the edits that make it from the recorded one."""

    graph: Graph
    edits: tuple[Edit, ...] = ()

    @cached_property
    def digest(self) -> bytes:
        forms = [
            (ref[1:4], each.flatten()[:512].tolist(), each.sum().item()) for ref, each in self.graph.leaves.items()
        ]
        return hashlib.blake2b(repr((statements(self.graph), forms)).encode(), digest_size=8).digest()

    def edited(self, edits: Iterable[Edit]) -> Iterator["Reduced"]:
        """The result of each edit that leaves a graph which runs."""
        for edit in edits:
            try:
                graph = edit.apply(self.graph)
            except Exception:
                continue
            if graph.nodes and not graph.gap and has_overlapping_write(graph) <= has_overlapping_write(self.graph):
                yield Reduced(graph, (*self.edits, edit))


def keeping(graph: Graph, parts: Iterable[Iterable[int]]) -> Iterator[Edit]:
    distinct = dict.fromkeys(tuple(sorted(set(part))) for part in parts)
    return (Keep(part) for part in distinct if 0 < len(part) < len(graph.nodes))


def cone(graph: Graph, results: Sequence[Ref]) -> list[int]:
    """The nodes that some tensors depend on, through writes too."""
    needed, storages, kept = set(results), {ref.storage for ref in results}, []
    for position, node in reversed(list(enumerate(graph.nodes))):
        if needed.intersection(node.outputs) or any(ref.storage in storages for ref in node.written):
            kept.append(position)
            needed.update(node.inputs)
            storages.update(ref.storage for ref in node.inputs)
    return kept


def known_culprits(forms: Sequence[str], best: Reduced) -> Iterator[Reduced]:
    """Only the operators that another program was reduced to, with the views and then also the steps that feed them."""
    graph, parts = best.graph, []
    for form in sorted((form for form in forms if may_contain(graph, form)), key=len):
        kept = {k for k, node in enumerate(graph.nodes) if node.name in distinctive_names(form)}
        for takes_any in (False, True)[: 1 + ("mul" in form)]:
            needed = {ref for k in kept for ref in graph.nodes[k].inputs}
            for position, node in reversed(list(enumerate(graph.nodes))):
                if needed.intersection(node.outputs) and (takes_any or (node.is_view and VIEW in form)):
                    kept.add(position)
                    needed.update(node.inputs if node.is_view else ())
            parts.append(set(kept))
    return best.edited(keeping(graph, parts[: _FEW // 2]))


def halves(best: Reduced) -> Iterator[Reduced]:
    """The middle half holds a fault that lies across the cut between the other two."""
    count = len(best.graph.nodes)
    spans = [(0, count // 2), (count // 2, count), (count // 4, count - count // 4)] if count > _FEW else []
    return best.edited(keeping(best.graph, (range(*span) for span in spans)))


def one_result(best: Reduced) -> Iterator[Reduced]:
    """Only what one output, or one input that is written to, depends on."""
    graph = best.graph
    written = {ref.storage for node in graph.nodes for ref in node.written}
    results = [*graph.outputs, *(ref for ref in graph.inputs if ref.storage in written)]
    cones = sorted((cone(graph, [ref]) for ref in results), key=len)
    return best.edited(keeping(graph, cones[-_FEW:]))


def fewer_nodes(best: Reduced) -> Iterator[Reduced]:
    """Without runs of nodes, ever shorter. Those at the ends come first, since the middle holds the rest together."""
    count = len(best.graph.nodes)
    length = max(1, count // 2 if count <= _FEW else count // 4)
    while length and count <= length * _MOST_CHUNKS:
        starts = sorted({*range(0, count - length, length), count - length}, key=lambda k: min(k, count - length - k))
        yield from best.edited(keeping(best.graph, ([*range(k), *range(k + length, count)] for k in starts)))
        length //= 2


def _same_shaped_operands(graph: Graph) -> Iterator[tuple[int, int]]:
    for position, node in enumerate(graph.nodes if len(graph.nodes) <= 2 * _FEW else ()):
        alike = [k for k, ref in enumerate(node.inputs) if [ref.shape] == [out.shape for out in node.outputs]]
        yield from ((position, operand) for operand in alike[:2])


def shortcuts(best: Reduced) -> Iterator[Reduced]:
    graph = best.graph
    read = {ref for node in graph.nodes for ref in node.inputs}
    inner = (each for each in _same_shaped_operands(graph) if graph.nodes[each[0]].outputs[0] in read)
    yield from best.edited(Bypass(*each) for each in inner)
    yield from best.edited(map(DropOutput, range(len(graph.outputs)) if 1 < len(graph.outputs) <= _FEW else ()))


def plainer_operators(best: Reduced) -> Iterator[Reduced]:
    """Many generated programs then come down to the same one."""
    nodes = best.graph.nodes
    if sum(not node.is_view for node in nodes) > 1:
        pairs = _same_shaped_operands(best.graph)
        is_plain = [node.is_view or (node.name.rstrip("_") == "mul" and len(node.inputs) == 1) for node in nodes]
        yield from best.edited(Double(k, operand) for k, operand in pairs if not is_plain[k])


def smaller_shapes(best: Reduced) -> Iterator[Reduced]:
    """An extent of 1 comes last, because compilers treat it apart."""
    extents = sorted({extent for ref in best.graph.leaves for extent in ref.shape if extent > 1}, reverse=True)
    for old in () if best.graph.trusts_its_operands else extents:
        sizes = dict.fromkeys(new for new in (2, old // 8, (old + 1) // 2, int(old <= 2)) if 0 < new < old)
        edits = [Resize(old, new) for new in sizes]
        # The values that matter may lie in either half.
        if old > 4:
            edits.append(Resize(old, (old + 1) // 2, True))
        yield from best.edited(edits)


def plainer_values(best: Reduced) -> Iterator[Reduced]:
    def changes(edit: SimplifyLeaf, tensor: torch.Tensor) -> bool:
        simpler = edit.simplified(tensor)
        return simpler.stride() != tensor.stride() or not torch.equal(simpler.nan_to_num(), tensor.nan_to_num())

    for position, tensor in enumerate(list(best.graph.leaves.values())[:_FEW]):
        if best.graph.trusts_its_operands and not tensor.is_floating_point():
            continue
        edits = [
            SimplifyLeaf(position, "contiguous"),
            SimplifyLeaf(position, "ones"),
            SimplifyLeaf(position, "rounded"),
        ]
        yield from best.edited(edit for edit in edits if changes(edit, tensor))


CUTTING = (halves, one_result, fewer_nodes, shortcuts)
POLISHING = (smaller_shapes, plainer_values)
