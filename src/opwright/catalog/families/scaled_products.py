"""Products of float8 matrices that each have one scale. The case's dtype is the result's."""

from typing import Any

import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import MODERATE, POSITIVE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import HALVES

#: Both float8 formats hold every multiple of 0.5 up to 4.
_HELD = Domain(-4, 4, finite=True, moderate=True, step=0.5)


def scaled_product(x: Any, y: Any, x_scale: Any, y_scale: Any, out_dtype: Any, **options: Any) -> Any:
    """It holds the recipes, which are enums that a repro script could not spell as arguments."""
    whole = F.ScalingType.TensorWise
    return F.scaled_mm(x, y, x_scale, whole, y_scale, whole, output_dtype=out_dtype, **options)


def _reference(x: Array, y: Array, x_scale: Array, y_scale: Array, bias: Any = 0, **_: Any) -> Array:
    return (x * x_scale) @ (y * y_scale) + bias


def _inputs(draw: Draw) -> Call:
    dtype, narrow = (
        draw.dtype((torch.float32, *HALVES)),
        draw.choice("narrow", (torch.float8_e4m3fn, torch.float8_e5m2)),
    )
    m, k, n = draw.extent("m", 1, 17), draw.choice("k", (16, 48)), draw.choice("n", (16, 32))
    # A float8 tensor has too few kernels to carry a tangent.
    x = draw.tensor("x", (m, k), dtype=narrow, domain=_HELD, grad=False)
    y = draw.tensor("y", (k, n), dtype=narrow, domain=_HELD, grad=False)
    scales = [draw.tensor(f"{name}_scale", (), dtype=torch.float32, domain=POSITIVE) for name in "xy"]
    bias = draw.tensor("bias", (n,), domain=MODERATE, optional=True)
    return call(x, y, *scales, bias=bias, out_dtype=dtype, use_fast_accum=draw.flag("use_fast_accum"))


OPS = [OpInfo(torch.ops.aten._scaled_mm.default, _inputs, numpy=_reference, name="_scaled_mm")]
if hasattr(F, "scaled_mm"):
    OPS.append(OpInfo(scaled_product, _inputs, numpy=_reference, name="scaled_mm"))
