"""Small pieces that many families share."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw, Rank
from opwright.inputs.dtypes import ALL, COMPLEX, FULL_FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec

Array = np.ndarray
Function = Callable[..., Any]
#: Every finite number, for operators that promise nothing of NaN and infinity.
ANY_FINITE = Domain(finite=True, extreme=True)
#: Weights and counts, of which any may be zero.
WEIGHTS = Domain(low=0, finite=True, moderate=True)
#: The dtypes of operators that have no half-precision kernel.
FULL_INEXACT = FULL_FLOATS + COMPLEX


def any_tensor(draw: Draw, rank: Rank = (0, 6), **limits: Any) -> TensorSpec:
    """For operators that only move elements."""
    return draw.tensor("x", dtypes=ALL, rank=rank, domain=EXTREME, **limits)


def as_exact(spec: TensorSpec) -> TensorSpec:
    """Marks counts, labels and the like, whose values must not be nudged or differentiated."""
    return spec and replace(spec, is_index_or_mask=True)


def without_nan(spec: TensorSpec) -> TensorSpec:
    """For operators that define a result for infinities, but not for NaN."""
    return replace(spec, build=lambda values: values.where(values == values, 0))


def hide_lowest(scores: torch.Tensor) -> torch.Tensor:
    """Ordinary values lose about a third, negative ones everything, and positive ones nothing."""
    return scores.masked_fill(scores < -0.5, -math.inf)


def maybe_hidden(draw: Draw, scores: TensorSpec) -> TensorSpec:
    """Scores that a mask may have set to -inf. The derivative checks draw no infinity by themselves."""
    if scores.dtype.is_floating_point and draw.option("hidden", True):
        return replace(scores, build=hide_lowest)
    return scores


def with_extent(shape: Shape, dim: int, extent: int) -> Shape:
    return tuple(extent if each == dim % len(shape) else old for each, old in enumerate(shape))


def as_tuple(dims: Any) -> tuple[int, ...]:
    return tuple(dims) if isinstance(dims, (tuple, list)) else (dims,)


def adjoint(a: Array) -> Array:
    return a.conj().swapaxes(-1, -2)
