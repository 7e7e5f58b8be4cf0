"""The backward operators of common activations, which every traced training step holds."""

import math
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function
from opwright.catalog.families._scipy import special
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, EXTREME, FINITE, MODERATE, UNIT, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, INEXACT, REAL, DTypes
from opwright.judge.bound import pointwise
from opwright.judge.exact import exact

_aten: Any = torch.ops.aten


def _gated_slope(x: Array, gate_input: Array, gate_slope: Any) -> Array:
    """The derivative of x * sigmoid(u), given u and its derivative."""
    return special.expit(gate_input) * (1 + x * gate_slope * special.expit(-gate_input))


def _gelu(grad: Array, x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        factor = math.sqrt(8 / math.pi)
        return grad * _gated_slope(x, factor * (x + 0.044715 * x**3), factor * (1 + 3 * 0.044715 * x**2))
    return grad * (special.ndtr(x) + x * np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi))


def _backward(
    name: str, numpy: Function, dtypes: DTypes, domain: Domain, grad_domain: Domain = FINITE, **options: Any
) -> OpInfo:
    """`domain` is that of what the forward pass saved, which is its input or its output."""

    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=dtypes, domain=domain)
        # A slope that underflows must not meet an infinite gradient.
        grad = draw.tensor("grad", x.shape, domain=grad_domain)
        return call(grad, x, **{option: draw.option(option, *values) for option, values in options.items()})

    return OpInfo(getattr(_aten, name).default, inputs, numpy=numpy, judge=pointwise, name=name)


OPS = [
    # At infinity, the slope of a gated unit is NaN by its formula and 0 or 1 by its limit.
    # The bound lets gelu's tail cancel numbers of size 1, and a huge gradient would only magnify that rounding.
    _backward("gelu_backward", _gelu, FLOATS, FINITE, MODERATE, approximate=("none", "tanh")),
    _backward("silu_backward", lambda grad, x: grad * _gated_slope(x, x, 1), FLOATS, FINITE),
    _backward("sigmoid_backward", lambda grad, y: grad * (y * (1 - y)).conj(), INEXACT, UNIT),
    _backward("tanh_backward", lambda grad, y: grad * (1 - y * y).conj(), INEXACT, Domain(-1, 1, finite=True)),
]


@opinfo(
    _aten.threshold_backward.default,
    name="threshold_backward",
    numpy=lambda grad, x, threshold: np.where(x <= threshold, 0, grad),
    judge=exact,
)
def threshold_backward(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    return call(draw.tensor("grad", x.shape, domain=EXTREME), x, draw.scalar("threshold", optional=False))


def _log_softmax(grad: Array, logs: Array, dim: int, input_dtype: object) -> Array:
    return (grad - np.exp(logs) * np.atleast_1d(grad).sum(dim, keepdims=True)).reshape(grad.shape)


@opinfo(_aten._log_softmax_backward_data.default, name="_log_softmax_backward_data", numpy=_log_softmax)
def log_softmax_backward(draw: Draw) -> Call:
    grad = draw.tensor("grad", dtypes=FLOATS, domain=ANY)
    dim = draw.dim("dim", of=grad)
    logs = draw.tensor("logs", grad.shape, domain=MODERATE, build=lambda x: x.log_softmax(dim))
    return call(grad, logs, dim, grad.dtype)
