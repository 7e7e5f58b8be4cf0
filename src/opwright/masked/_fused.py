"""The fast path: one C++ kernel forward and one backward, for real floats in plain eager mode on a CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from opwright import kernels
from opwright._torch.eager import is_plain_eager

if TYPE_CHECKING:
    from opwright.masked._operator import Call

_OPERATORS = frozenset(
    ("sum", "mean", "var", "std", "amax", "amin", "norm", "logsumexp", "softmax", "log_softmax", "normalize")
)
#: Their gradients do not depend on the input, so autograd need not keep it.
_LINEAR = ("sum", "mean")
_PRECISION = {torch.float16: 0, torch.bfloat16: 0, torch.float32: 1, torch.float64: 2}
_MAX_RANK = 64


def widens_itself(given: torch.dtype, result: torch.dtype) -> bool:
    """Whether a kernel can go from one to the other with no cast of the input."""
    return given in _PRECISION and result in _PRECISION and (given == result or _PRECISION[given] < _PRECISION[result])


def serves(call: Call, input: Tensor, mask: Tensor) -> bool:
    return (
        call.operator.name in _OPERATORS
        and input.dtype in _PRECISION
        and is_plain_eager(input, mask)
        and input.numel() > 0
        and input.ndim <= _MAX_RANK
        and kernels.load() is not None
    )


def run(call: Call, input: Tensor, mask: Tensor) -> Tensor:
    if input.requires_grad and torch.is_grad_enabled():
        return _Fused.apply(input, mask, call)
    return _forward(input, mask, call)


def _launch(call: Call, input: Tensor, mask: Tensor, cotangent: Tensor | None, out: Tensor) -> Tensor:
    loaded, option = kernels.load(), call.options.get
    assert loaded is not None
    dims = 0
    for dim in call.dims:
        dims |= 1 << dim
    parameters = option("correction", 0), option("ord", 2), option("eps", 0)
    loaded.run("masked", call.operator.name, input.resolve_neg(), mask, cotangent, out, dims, call.empty, *parameters)
    return out


def _forward(input: Tensor, mask: Tensor, call: Call) -> Tensor:
    shape = list(input.shape)
    for dim in call.dims if call.operator.reduces else ():
        shape[dim] = 1
    return _launch(call, input, mask, None, input.new_empty(shape, dtype=call.result))


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, mask: Tensor, call: Call) -> Tensor:
        ctx.call = call
        is_linear = call.operator.name in _LINEAR
        ctx.save_for_backward(input.new_zeros(()).expand(input.shape) if is_linear else input, mask)
        return _forward(input, mask, call)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        input, mask = ctx.saved_tensors
        if not torch.is_grad_enabled() and is_plain_eager(cotangent, input, mask):
            return _launch(ctx.call, input, mask, cotangent.resolve_neg(), torch.empty_like(input)), None, None
        # This gradient may be differentiated, batched or traced in its turn.
        _, pull_back = torch.func.vjp(lambda x: ctx.call.by_definition(x, mask), input)
        return pull_back(cotangent)[0], None, None
