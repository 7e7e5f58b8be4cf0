"""Indices that an operator picked by value. A tie may break either way, but the index must point at a tied element."""

from dataclasses import dataclass

import numpy as np
import torch

from opwright._torch import argument_defaults, argument_names
from opwright.graph.nodes import Graph, Node, Ref
from opwright.judge.arrays import C, same
from opwright.judge.rounding import picks
from opwright.judge.spread import Spread

#: They keep the order of the elements, if they keep their number.
_RESHAPING = frozenset({"_to_copy", "_unsafe_view", "alias", "clone", "detach", "squeeze", "unsqueeze", "view"})


@dataclass(frozen=True)
class Pick:
    #: What was picked from, and the shape in which its dimension `dim` is the one that the indices count along.
    source: Ref
    shape: tuple[int, ...]
    dim: int
    is_distinct: bool
    is_stable: bool


def _pick_by(node: Node) -> Pick:
    named = argument_defaults(node.op) | dict(zip(argument_names(node.op), node.call.args, strict=False))
    named |= node.call.kwargs
    source, dim = node.inputs[0], named.get("dim")
    shape = source.shape
    if "pool" in node.name:
        shape, dim = (*shape[: -3 if "3d" in node.name else -2], -1), -1
    elif dim is None or not shape:
        shape, dim = (-1,), 0
    return Pick(source, shape, dim, node.name in ("sort", "topk"), bool(named.get("stable")))


def pick_behind(graph: Graph, output: Ref) -> Pick | None:
    """If the output holds an operator's indices as they were picked, and what it picked from stays as it was."""
    makers = {ref: node for node in graph.nodes for ref in node.outputs}
    written = {ref.storage for node in graph.nodes for ref in node.written}
    ref = output
    while ref in makers and ref.storage not in written:
        node = makers[ref]
        if picks(node) and ref == node.outputs[-1]:
            source = node.inputs[0]
            later = graph.nodes[next(k for k, each in enumerate(graph.nodes) if each is node) :]
            is_kept = all(each.storage != source.storage for other in later for each in other.written)
            return _pick_by(node) if is_kept and 0 not in (*source.shape, *output.shape) else None
        if node.name not in _RESHAPING:
            return None
        ref = node.inputs[0]
    return None


class PickedIndices(Spread):
    def __init__(self, truth: torch.Tensor, eager: torch.Tensor, pick: Pick, source: Spread) -> None:
        super().__init__(truth, eager, is_index=True)
        self._pick, self._source = pick, source

    def z(self, values: np.ndarray) -> np.ndarray:
        pick, source = self._pick, self._source
        pool, units = source.truth.reshape(pick.shape), np.reshape(source.unit, pick.shape)
        shape = list(pool.shape)
        shape[pick.dim] = -1
        theirs, ours = values.reshape(shape), self.truth.reshape(shape)
        is_in_range = (theirs >= 0) & (theirs < pool.shape[pick.dim])
        theirs = np.where(is_in_range, theirs, 0)
        picked, best = (np.take_along_axis(pool, index, pick.dim) for index in (theirs, ours))
        slack = C * sum(np.take_along_axis(units, index, pick.dim) for index in (theirs, ours))
        is_tied = same(picked, best) | (np.abs(picked * 1.0 - best) <= slack)
        if pick.is_stable and source.is_exact:
            is_tied = theirs == ours
        is_valid = is_in_range & is_tied
        if pick.is_distinct:
            order = np.argsort(theirs, pick.dim, kind="stable")
            repeats = np.diff(np.take_along_axis(theirs, order, pick.dim), axis=pick.dim, prepend=-1) == 0
            is_valid &= ~np.take_along_axis(repeats, np.argsort(order, pick.dim), pick.dim)
        return np.where(is_valid.reshape(values.shape), super().z(values), np.inf)
