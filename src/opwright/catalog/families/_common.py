"""Small pieces that many families share."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw, Rank
from opwright.inputs.dtypes import ALL, COMPLEX, FULL_FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec

Array = np.ndarray
Function = Callable[..., Any]
#: Every finite number, for operators that promise nothing of NaN and infinity.
ANY_FINITE = Domain(finite=True, extreme=True)
#: The dtypes of operators that have no half-precision kernel.
FULL_INEXACT = FULL_FLOATS + COMPLEX


def any_tensor(draw: Draw, rank: Rank = (0, 6), **limits: Any) -> TensorSpec:
    """For operators that only move elements."""
    return draw.tensor("x", dtypes=ALL, rank=rank, domain=EXTREME, **limits)


def as_exact(spec: TensorSpec) -> TensorSpec:
    """Marks counts, labels and the like, whose values must not be nudged or differentiated."""
    return spec and replace(spec, is_index_or_mask=True)


def with_extent(shape: Shape, dim: int, extent: int) -> Shape:
    return tuple(extent if each == dim % len(shape) else old for each, old in enumerate(shape))


def as_tuple(dims: Any) -> tuple[int, ...]:
    return tuple(dims) if isinstance(dims, (tuple, list)) else (dims,)


def adjoint(a: Array) -> Array:
    return a.conj().swapaxes(-1, -2)
