"""Activation functions."""

import math
import sys

import numpy as np
import scipy.special
import torch.nn.functional as F

from opwright.catalog.families._elementwise import unary
from opwright.catalog.families._reduction import log_sum_of_exps, wider_dtype
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import COMPLEX, FLOATS, REAL
from opwright.inputs.spec import shaped
from opwright.judge.bound import rounded
from opwright.judge.exact import exact

#: At -inf, x * gate(x) is NaN by its formula and 0 by its limit.
_GATED = Domain(low=-sys.float_info.max, extreme=True)


def _gelu(x: np.ndarray, approximate: str = "none") -> np.ndarray:
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is expit(2 * u), which does not cancel in the tail.
        return x * scipy.special.expit(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))
    return x * scipy.special.ndtr(x)


def _silu(x: np.ndarray) -> np.ndarray:
    return x / (1 + np.exp(-x))


def _leaky_relu(x: np.ndarray, negative_slope: float = 0.01) -> np.ndarray:
    return np.where(x > 0, x, x * negative_slope)


def _elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _softplus(x: np.ndarray, beta: float = 1.0, threshold: float = 20.0) -> np.ndarray:
    return np.where(x * beta > threshold, x, np.logaddexp(0, x * beta) / beta)


@opinfo(
    F.hardtanh,
    numpy=lambda x, min_val=-1, max_val=1: np.clip(x, min_val, max_val),
    judge=exact,
    invalid={"crossed bounds": call(shaped(3), 1.0, -1.0)},
)
def hardtanh(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL, domain=EXTREME)
    fractions = x.dtype.is_floating_point
    low = draw.choice("min_val", [OMIT, -3] * x.dtype.is_signed + [0, 1] + [-0.5] * fractions)
    return call(x, min_val=low, max_val=draw.option("max_val", 1, 6, *[2.5] * fractions))


def _log_softmax(x: np.ndarray, dim: int, dtype: object = None) -> np.ndarray:
    rows = np.atleast_1d(x)
    shifted = rows - rows.max(dim, keepdims=True, initial=-np.inf)
    return (shifted - log_sum_of_exps(shifted, dim)).reshape(x.shape)


def _softmax(x: np.ndarray, dim: int, dtype: object = None) -> np.ndarray:
    return np.exp(_log_softmax(x, dim))


def _logits(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    return call(x, draw.dim("dim", of=x), dtype=wider_dtype(draw, FLOATS))


OPS = [
    unary(F.relu, lambda x: np.maximum(x, 0), REAL, judge=exact),
    unary(F.leaky_relu, _leaky_relu, FLOATS, judge=rounded, negative_slope=(0.2, 0.0, 1.5, -0.5)),
    unary(F.elu, _elu, FLOATS, alpha=(0.5, 2.0, 0.0, -1.0)),
    unary(F.gelu, _gelu, FLOATS, domain=_GATED, approximate=("none", "tanh")),
    unary(F.silu, _silu, FLOATS + COMPLEX, domain=_GATED),
    unary(F.softplus, _softplus, FLOATS, domain=ANY, beta=(2.0, 0.5, -1.0), threshold=(1.0, 50.0)),
    unary(F.logsigmoid, scipy.special.log_expit, FLOATS),
    OpInfo(F.softmax, _logits, numpy=_softmax),
    OpInfo(F.log_softmax, _logits, numpy=_log_softmax),
]
