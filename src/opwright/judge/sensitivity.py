"""Whether agreeing with a reference proves anything: would the answer to other inputs have been rejected?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.graph.nodes import Graph, Ref

Tensors = Sequence[torch.Tensor]
Moved = dict[Ref, torch.Tensor]


@dataclass
class Sensitivity:
    #: The outputs whose bound rejects another answer, and those that have another answer at all.
    rejecting: set[int]
    moving: set[int]


def _moved(graph: Graph, rng: np.random.Generator, *, with_integers: bool) -> Iterator[Moved]:
    """Shuffling and rescaling keep the signs, and any index in range. If that is refused, one factor keeps more."""
    refs = [ref for ref in graph.inputs if with_integers or is_inexact(ref.dtype)]
    shuffled = {}
    for ref in refs:
        values = graph.leaves[ref]
        values = values.double() if ref.dtype.is_floating_point else values
        values = values.flatten()[torch.from_numpy(rng.permutation(values.numel()))].view(values.shape)
        factors = torch.as_tensor(rng.uniform(0.25, 1.0, values.shape)) * rng.choice([1.0, 3.0])
        shuffled[ref] = values * factors if is_inexact(ref.dtype) else values
    yield shuffled
    yield {ref: graph.leaves[ref].double() * 0.375 for ref in refs if ref.dtype.is_floating_point}


def sensitivity(
    graph: Graph,
    results: Sequence[int],
    run: Callable[[Moved], Tensors],
    rejects: Callable[[int, torch.Tensor], bool],
    moves: Callable[[int, torch.Tensor], bool],
    rng: np.random.Generator,
    *,
    of_each: bool,
) -> Sensitivity:
    """`run` gives the answer with some inputs replaced. Without `of_each`, one rejecting output ends the search.

    Integers are moved only if need be, since pivots or offsets out of order can make a kernel corrupt memory.
    """
    found = Sensitivity(set(), set())
    for with_integers in sorted({not is_inexact(ref.dtype) for ref in graph.inputs}):
        other = None
        for moved in _moved(graph, rng, with_integers=with_integers):
            try:
                other = run(moved) if moved else None
                break
            except Exception:
                continue
        if other is None:
            # A reference that refuses other values has read these.
            return Sensitivity(set(results), set(results))
        for k in (k for k in results if k not in found.rejecting):
            if rejects(k, other[k]):
                found.rejecting.add(k)
                if not of_each:
                    return found
            elif moves(k, other[k]):
                found.moving.add(k)
        if found.rejecting.issuperset(results):
            break
    return found
