"""Products of scaled float8 matrices. Draws have no float8, so each function converts values that it holds exactly."""

from typing import Any

import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, Function
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import MODERATE, POSITIVE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import HALVES

#: Both float8 formats hold every half up to 4.
_HALVES_TO_FOUR = Domain(-4, 4, finite=True, moderate=True, step=0.5)


def scaled_product(x: Any, y: Any, x_scale: Any, y_scale: Any, narrow: Any, dtype: Any, **options: Any) -> Any:
    return torch._scaled_mm(x.to(narrow), y.to(narrow), x_scale, y_scale, out_dtype=dtype, **options)


def scaled_product_by_recipe(
    x: Any, y: Any, x_scale: Any, y_scale: Any, narrow: Any, dtype: Any, **options: Any
) -> Any:
    whole = F.ScalingType.TensorWise
    return F.scaled_mm(x.to(narrow), y.to(narrow), x_scale, whole, y_scale, whole, output_dtype=dtype, **options)


def _reference(x: Array, y: Array, x_scale: Array, y_scale: Array, *dtypes: object, bias: Any = 0, **_: Any) -> Array:
    return (x * x_scale) @ (y * y_scale) + bias


def _inputs(draw: Draw) -> Call:
    dtype = draw.dtype((torch.float32, *HALVES))
    m, k, n = draw.extent("m", 1, 17), draw.choice("k", (16, 48)), draw.choice("n", (16, 32))
    x, y = (
        draw.tensor(name, shape, domain=_HALVES_TO_FOUR, grad=False) for name, shape in (("x", (m, k)), ("y", (k, n)))
    )
    scales = [draw.tensor(f"{name}_scale", (), dtype=torch.float32, domain=POSITIVE, grad=False) for name in "xy"]
    narrow = draw.choice("narrow", (torch.float8_e4m3fn, torch.float8_e5m2))
    bias = draw.tensor("bias", (n,), domain=MODERATE, grad=False, optional=True)
    return call(x, y, *scales, narrow, dtype, bias=bias, use_fast_accum=draw.flag("use_fast_accum"))


def _product(fn: Function, name: str) -> OpInfo:
    return OpInfo(fn, _inputs, numpy=_reference, name=name)


OPS = [
    _product(scaled_product, "_scaled_mm"),
    *[_product(scaled_product_by_recipe, "scaled_mm")] * hasattr(F, "scaled_mm"),
]
