"""Activation functions."""

import math
import sys

import numpy as np
import torch.nn.functional as F

from opwright.catalog.families import _error_functions as error
from opwright.catalog.families import _exponentials as exponentials
from opwright.catalog.families._common import ANY_FINITE, Array, with_extent
from opwright.catalog.families._elementwise import unary
from opwright.catalog.families._reduction import log_sum_of_exps, wider_dtype
from opwright.catalog.families._regions import lower_tail
from opwright.catalog.families._scipy import special
from opwright.catalog.families._tails import tails
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, FINITE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, INEXACT, NUMBERS, REAL
from opwright.inputs.spec import shaped
from opwright.judge.base import by_case
from opwright.judge.bound import pointwise, rounded
from opwright.judge.exact import exact

#: At -inf, x * gate(x) is NaN by its formula and 0 by its limit.
_GATED = Domain(low=-sys.float_info.max, extreme=True)
#: Nearly every kernel adds 1 to erf or tanh, and loses digits by luck as that cancels. Further out, they all give 0.
_GELU_JUDGE = by_case(lambda drawn: tails if "around" in drawn else pointwise)


def _gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is expit(2 * u), which does not cancel in the tail.
        return x * exponentials.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * error.ndtr(x)


def _silu(x: Array) -> Array:
    return x / (1 + np.exp(-x))


def _leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    return np.where(x > 0, x, x * negative_slope)


def _elu(x: Array, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _softplus(x: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    return np.where(x * beta > threshold, x, exponentials.softplus(x * beta) / beta)


@opinfo(
    F.hardtanh,
    numpy=lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
    judge=exact,
    invalid={"crossed bounds": call(shaped(3), 1.0, -1.0)},
)
def hardtanh(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    lows: list[float] = [OMIT, -3, 0, 1] if x.dtype.is_signed else [0, 1]
    highs: list[float] = [1, 6]
    if x.dtype.is_floating_point:
        lows.append(-0.5)
        highs.append(2.5)
    return call(x, min_val=draw.choice("min_val", lows), max_val=draw.option("max_val", *highs))


def log_softmax_of(x: Array, dim: int, dtype: object = None) -> Array:
    rows = np.atleast_1d(x)
    shifted = rows - rows.max(dim, keepdims=True, initial=-np.inf)
    return (shifted - log_sum_of_exps(shifted, dim)).reshape(x.shape)


def softmax_of(x: Array, dim: int, dtype: object = None) -> Array:
    return np.exp(log_softmax_of(x, dim))


def _logits(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    return call(x, draw.dim("dim", of=x), dtype=wider_dtype(draw, FLOATS))


def _relu6(x: Array) -> Array:
    return np.clip(x, 0, 6)


def _selu(x: Array) -> Array:
    return 1.0507009873554805 * _elu(x, 1.6732632423543772)


def _celu(x: Array, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(x / alpha))


def _rrelu(x: Array, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Array:
    return _leaky_relu(x, (lower + upper) / 2)


@opinfo(F.threshold, numpy=lambda x, threshold, value: np.where(x <= threshold, value, x), judge=exact)
def threshold(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    return call(x, draw.scalar("threshold", optional=False), draw.scalar("value", optional=False))


def _prelu(x: Array, weight: Array) -> Array:
    return np.where(x > 0, x, x * weight.reshape((-1,) + (1,) * (x.ndim - 2))).reshape(x.shape)


@opinfo(F.prelu, numpy=_prelu, judge=rounded, invalid={"weights of other channels": call(shaped(2, 3), shaped(2))})
def prelu(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, domain=EXTREME)
    return call(x, draw.tensor("weight", draw.choice("weight", {"channels": x.shape[1:2], "one": (1,)})))


def _glu(x: Array, dim: int = -1) -> Array:
    value, gate = np.split(x, 2, dim)
    return value * special.expit(gate)


@opinfo(F.glu, numpy=_glu, invalid={"odd length": call(shaped(2, 3)), "0-d input": call(shaped())})
def glu(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    shape = draw.shape("x", rank=(1, 6))
    dim = draw.dim("dim", of=len(shape), also=[OMIT])
    axis = -1 if dim is OMIT else dim
    # A gate that underflows must not meet an infinite value.
    return call(draw.tensor("x", with_extent(shape, axis, 2 * shape[axis]), domain=FINITE), dim)


OPS = [
    unary(F.relu, lambda x: np.maximum(x, 0), REAL, judge=exact),
    unary(F.leaky_relu, _leaky_relu, FLOATS, judge=rounded, negative_slope=(0.2, 0.0, 1.5, -0.5)),
    unary(F.elu, _elu, FLOATS, alpha=(0.5, 2.0, 0.0, -1.0)),
    unary(F.gelu, _gelu, FLOATS, domain=_GATED, judge=_GELU_JUDGE, regions=[lower_tail], approximate=("none", "tanh")),
    unary(F.silu, _silu, INEXACT, domain=_GATED),
    unary(F.softplus, _softplus, FLOATS, judge=tails, beta=(2.0, 0.5, -1.0), threshold=(1.0, 50.0)),
    unary(F.logsigmoid, lambda x: -exponentials.softplus(-x), FLOATS, judge=tails),
    OpInfo(F.softmax, _logits, numpy=softmax_of),
    OpInfo(F.log_softmax, _logits, numpy=log_softmax_of),
    OpInfo(F.softmin, _logits, numpy=lambda x, dim, dtype=None: softmax_of(-x, dim)),
    unary(F.relu6, _relu6, REAL, judge=exact),
    unary(F.selu, _selu, FLOATS),
    unary(F.celu, _celu, FLOATS, alpha=(0.5, 2.0, -1.5)),
    unary(F.rrelu, _rrelu, FLOATS, judge=rounded, lower=(0.0, 0.25), upper=(0.5,), training=(False,)),
    unary(F.mish, lambda x: x * np.tanh(exponentials.softplus(x)), FLOATS, domain=_GATED, judge=tails),
    unary(F.hardsigmoid, lambda x: _relu6(x + 3) / 6, FLOATS),
    unary(F.hardswish, lambda x: x * (_relu6(x + 3) / 6), FLOATS, domain=_GATED),
    unary(
        F.hardshrink,
        lambda x, lambd=0.5: np.where(np.abs(x) <= lambd, 0, x),
        FLOATS,
        judge=exact,
        lambd=(0.25, 2.0, 0.0),
    ),
    unary(
        F.softshrink, lambda x, lambd=0.5: x - np.clip(x, -lambd, lambd), FLOATS, judge=rounded, lambd=(0.25, 2.0, 0.0)
    ),
    unary(F.tanhshrink, lambda x: x - np.tanh(x), NUMBERS),
    # At infinity, it is NaN by its formula and 1 by its limit.
    unary(F.softsign, lambda x: x / (1 + np.abs(x)), NUMBERS, domain=ANY_FINITE),
]
