"""Where a reference has no answer for finite inputs: it overflows, or divides zero by zero."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch

from opwright.graph.nodes import Graph
from opwright.judge.arrays import to_array


def is_finite(tensors: Iterable[torch.Tensor]) -> bool:
    inexact = (each for each in tensors if each.is_floating_point() or each.is_complex())
    return all(np.isfinite(to_array(each)).all() for each in inexact)


def _constants(graph: Graph) -> np.ndarray:
    """The infinities and NaNs that the reference holds or names itself, as a mask does."""
    numbers = [leaf for node in graph.nodes for leaf in node.call.leaves() if type(leaf) is float]
    tensors = (each for each in graph.leaves.values() if each.is_floating_point() and each.numel())
    extremes = [float(end) for each in tensors for end in torch.aminmax(each.float() if each.itemsize < 4 else each)]
    return np.array([number for number in (*numbers, *extremes) if not math.isfinite(number)])


def undefined_elements(graph: Graph, eager: Sequence[torch.Tensor]) -> dict[int, np.ndarray]:
    """For the outputs that have some. An infinity that comes from a constant is an answer like any other."""
    suspects = {k: to_array(each) for k, each in enumerate(eager) if not is_finite([each])}
    if not suspects:
        return {}
    constants = _constants(graph)
    means_nan, means_infinity = np.isnan(constants).any(), np.isinf(constants).any()
    masks = {k: (np.isnan(each) & ~means_nan) | (np.isinf(each) & ~means_infinity) for k, each in suspects.items()}
    return {k: mask for k, mask in masks.items() if mask.any()}


def spreads_further(
    undefined: Mapping[int, np.ndarray],
    eager: Sequence[torch.Tensor],
    answers: Sequence[torch.Tensor],
    results: Iterable[int],
) -> bool:
    """Whether the rest cannot be judged either: little is left, or a NaN has reached it, as 0 * NaN may rightly do."""
    if 2 * sum(int(mask.sum()) for mask in undefined.values()) > sum(eager[k].numel() for k in results):
        return True
    pairs = zip(map(to_array, eager), map(to_array, answers), strict=True)
    return any((np.isfinite(ours) & ~np.isfinite(theirs)).any() for ours, theirs in pairs)
