"""A tensor described but not yet made, so that planning cases costs no data."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from opwright._torch import is_inexact
from opwright.inputs.domain import ANY, Domain
from opwright.inputs.layouts import Shape

Structure = Literal["hermitian", "lower", "upper"]


@dataclass(frozen=True, eq=False)
class TensorSpec:
    name: str
    shape: Shape
    dtype: torch.dtype
    layout: str = "contiguous"
    values: str = "normal"
    domain: Domain = ANY
    #: Turns the generated values, and those of the tensors in `uses`, into the final ones.
    build: Callable[..., torch.Tensor] | None = None
    uses: Sequence[TensorSpec] = ()
    #: Whether the operator is differentiable in this tensor, and within which subspace of matrices.
    grad: bool = True
    structure: Structure | None = None
    #: For indices: the extent that they must stay below.
    bound: int | None = None
    #: The values of an index or a mask are never perturbed or converted to floats.
    is_index_or_mask: bool = False
    #: The operator takes it in no other layout.
    only_contiguous: bool = False
    #: Its values, where they are given and not generated.
    literal: torch.Tensor | None = None
    #: A narrower dtype that holds each of its values exactly.
    exact_in: torch.dtype | None = None
    #: For an option that changes the gradient by design, where `grad` is False. It takes the call's tensors by name,
    #: and gives the factors by which this tensor's gradient departs from the derivative.
    gradient_scale: Callable[[Mapping[str, torch.Tensor]], torch.Tensor] | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    def extent(self, dim: int) -> int:
        """The size of a dimension. As in PyTorch, a 0-d tensor counts as having one element along dim 0."""
        return self.shape[dim] if self.shape else 1


def literal_spec(name: str, values: torch.Tensor, **fields: Any) -> TensorSpec:
    """A tensor that keeps its values. One that is not inexact may be an index or a mask."""
    exact = not is_inexact(values.dtype)
    return TensorSpec(
        name, tuple(values.shape), values.dtype, is_index_or_mask=exact, literal=values.detach(), **fields
    )


def shaped(*shape: int, dtype: torch.dtype = torch.float32) -> TensorSpec:
    """A tensor of ordinary values, for an OpInfo's `invalid` calls."""
    return TensorSpec("", shape, dtype)
