"""The fast path: one C++ kernel forward and one backward, for real floats in plain eager mode on a CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from opwright import kernels
from opwright._torch.eager import is_plain_eager
from opwright.kernels import describe

if TYPE_CHECKING:
    from opwright.masked._operator import Call

_OPERATORS = frozenset(
    ("sum", "mean", "var", "std", "amax", "amin", "norm", "logsumexp", "softmax", "log_softmax", "normalize")
)
#: Their gradients do not depend on the input, so autograd need not keep it.
_LINEAR = ("sum", "mean")
_PRECISION = {torch.float16: 0, torch.bfloat16: 0, torch.float32: 1, torch.float64: 2}
_MAX_RANK = 64
_CPU = torch.device("cpu")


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


class Launch:
    """A checked call, in the kernel's terms. It holds for any tensors of the same shapes and dtypes."""

    def __init__(self, call: Call, input: Tensor) -> None:
        self.call, self.name = call, call.operator.name
        shape, option = list(input.shape), call.options.get
        for dim in reversed(call.dims) if call.operator.reduces else ():
            shape[dim : dim + 1] = [1] if call.keepdim else []
        self.shape = tuple(shape)
        dims = sum(1 << dim for dim in call.dims)
        self.parameters = dims, call.empty, option("correction", 0), option("ord", 2), option("eps", 0)

    def __call__(self, input: Tensor, mask: Tensor) -> Tensor:
        if input.requires_grad and torch.is_grad_enabled():
            return _Fused.apply(input, mask, self)
        return self.write(torch.empty(self.shape, dtype=self.call.result, device=_CPU), input, mask, None)

    def write(self, out: Tensor, input: Tensor, mask: Tensor, cotangent: Tensor | None) -> Tensor:
        input, cotangent = input.resolve_neg(), None if cotangent is None else cotangent.resolve_neg()
        given = None if cotangent is None else describe(cotangent)
        kernels.run("masked", self.name, describe(input), describe(mask), given, describe(out), *self.parameters)
        return out


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, mask: Tensor, launch: Launch) -> Tensor:
        ctx.launch = launch
        is_linear = launch.name in _LINEAR
        ctx.save_for_backward(input.new_zeros(()).expand(input.shape) if is_linear else input, mask)
        return launch(input, mask)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        input, mask = ctx.saved_tensors
        if not torch.is_grad_enabled() and is_plain_eager(cotangent, input, mask):
            return ctx.launch.write(torch.empty_like(input), input, mask, cotangent), None, None
        # This gradient may be differentiated, batched or traced in its turn.
        pull_back = torch.func.vjp(lambda x: ctx.launch.call.by_definition(x, mask), input)[1]
        return pull_back(cotangent)[0], None, None
