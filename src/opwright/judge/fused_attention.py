"""What rounding can do to attention that is computed in one fused kernel, as flash attention is.

PyTorch's own formula keeps everything in float32, and moving the inputs shows none of these:

- The weights and the scores' gradient are rounded to the inputs' dtype, because a tensor core multiplies them.
- The backward pass makes the weights again, from a logsumexp that was saved in float32.
- It takes each row's sum of weights times their gradients from the saved output, which was rounded too.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

from opwright.judge.arrays import precision


@dataclass(frozen=True)
class _Rounding:
    """Random errors of up to half an ulp, on tensors in float64. Without `rng` there are none."""

    dtype: torch.dtype
    rng: np.random.Generator | None

    def stored(self, x: torch.Tensor) -> torch.Tensor:
        facts = precision(self.dtype)
        # A number that underflows loses no more than itself.
        return self._moved(x, torch.minimum(x.abs(), (x.abs() * facts.stored).clamp(min=facts.floor) / 2))

    def working(self, x: torch.Tensor) -> torch.Tensor:
        return self._moved(x, x.abs() * precision(self.dtype).working / 2)

    def _moved(self, x: torch.Tensor, amplitude: torch.Tensor) -> torch.Tensor:
        return x if self.rng is None else x + amplitude * torch.from_numpy(self.rng.uniform(-1, 1, x.shape))


class _WeightedSum(torch.autograd.Function):
    """softmax(scores) @ value"""

    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, value: torch.Tensor, rounding: _Rounding) -> torch.Tensor:
        # A query that attends to nothing gives zeros.
        peak = scores.amax(-1, keepdim=True).nan_to_num(neginf=0.0)
        weights = (scores - peak).exp()
        total = weights.sum(-1, keepdim=True).clamp(min=1)
        out = rounding.stored(weights) @ value / total
        ctx.save_for_backward(scores, value, out, peak + total.log())
        ctx.rounding = rounding
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        (scores, value, out, logsumexp), rounding = ctx.saved_tensors, ctx.rounding
        weights = (scores - rounding.working(logsumexp)).exp()
        row_sums = (cotangent * rounding.stored(out)).sum(-1, keepdim=True)
        of_scores = weights * (rounding.working(cotangent) @ value.mT - row_sums)
        return rounding.stored(of_scores), rounding.stored(weights).mT @ cotangent, None


class FusedAttention(TorchFunctionMode):
    """Inside it, attention on float64 tensors makes the errors of a fused kernel for `dtype`, or none without `rng`."""

    def __init__(self, dtype: torch.dtype, rng: np.random.Generator | None) -> None:
        super().__init__()
        self._rounding = _Rounding(dtype, rng)
        self.was_used = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._attend if func is F.scaled_dot_product_attention else func)(*args, **(kwargs or {}))

    def _attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> torch.Tensor:
        if dropout_p:
            raise NotImplementedError("the errors of attention with dropout are not modelled")
        self.was_used = True
        if enable_gqa:
            key, value = (part.repeat_interleave(query.shape[-3] // part.shape[-3], -3) for part in (key, value))
        scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril() if is_causal else attn_mask
        if mask is not None:
            scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
        return _WeightedSum.apply(scores, value, self._rounding)
