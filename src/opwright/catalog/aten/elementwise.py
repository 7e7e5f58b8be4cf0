"""Elementwise overloads."""

import numpy as np
import torch

from opwright.catalog.aten._borrowing import aten, borrow, like, same
from opwright.catalog.families._common import Array
from opwright.catalog.families._elementwise import unary
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, FLOATS
from opwright.judge.bound import rounded

_WITH_SCALARS = "add sub mul fmod remainder eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor"
_TO_A_NUMBER = "pow[y_is=scalar,scalar=exponent]"


def _elu(x: Array, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Array:
    return scale * np.where(x > 0, x, alpha * np.expm1(x * input_scale))


def _base_and_number(draw: Draw) -> Call:
    """Of the overloads of pow, only this one takes a bool tensor."""
    if draw.dtype(ALL) == torch.bool:
        return call(draw.tensor("x"), draw.choice("y", (2, 0, 1, 0.5)))
    return borrow(draw, _TO_A_NUMBER)


def _into(x: Array, y: Array, out: Array) -> Array:
    out[...] = np.arctan2(x, y)
    return out


@opinfo(aten.atan2.out, numpy=_into, judge=rounded)
def atan2_out(draw: Draw) -> Call:
    # Autograd refuses a call with out=.
    x = draw.tensor("x", dtypes=FLOATS, domain=EXTREME, grad=False)
    y = draw.tensor("y", draw.broadcast("y", x.shape), domain=EXTREME, grad=False)
    return call(x, y, out=draw.tensor("out", x.shape, domain=MODERATE))


OPS = [
    *same("abs neg sign ceil floor trunc sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 erf sigmoid"),
    *same("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh relu leaky_relu gelu"),
    like(aten.hardtanh.default, "hardtanh", invalid={}),
    *same("isinf isnan logical_not logical_and logical_or logical_xor bitwise_not atan2 maximum minimum"),
    *(like(getattr(aten, name).Tensor, f"{name}[y_is!=scalar]") for name in _WITH_SCALARS.split()),
    *(like(getattr(aten, name).Scalar, f"{name}[y_is=scalar]") for name in _WITH_SCALARS.split()),
    like(aten.div.Tensor, "div[y_is!=scalar,rounding_mode=omitted]"),
    like(aten.div.Scalar, "div[y_is=scalar,rounding_mode=omitted]"),
    like(aten.div.Tensor_mode, "div[y_is!=scalar,rounding_mode!=omitted]"),
    like(aten.div.Scalar_mode, "div[y_is=scalar,rounding_mode!=omitted]"),
    like(aten.pow.Tensor_Tensor, "pow[y_is!=scalar]"),
    like(aten.pow.Tensor_Scalar, _TO_A_NUMBER, inputs=_base_and_number),
    like(aten.pow.Scalar, "pow[y_is=scalar,scalar=base]"),
    like(aten.clamp.default, "clamp[bounds_are=numbers]"),
    like(aten.clamp.Tensor, "clamp[bounds_are=tensors]"),
    like(aten.where.self, "where[y_is!=scalar]"),
    like(aten.round.default, "round[decimals=omitted]"),
    unary(aten.elu.default, _elu, FLOATS, alpha=(0.5, 2.0), scale=(0.5, 3.0), input_scale=(0.5, 2.0)),
]
