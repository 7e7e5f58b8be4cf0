"""Rounding floats to a grid of integers and back, as quantization-aware training does.

The gradient passes straight through by design, so it is no derivative. It is the mask that `cachemask` forms return.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, as_exact
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.spec import TensorSpec, literal_spec, shaped
from opwright.judge.base import Judge, by_case
from opwright.judge.bound import pointwise
from opwright.judge.exact import exact

_aten: Any = torch.ops.aten
_LEVELS = {"int8": (-128, 127), "uint8": (0, 255), "int4": (-8, 7), "int16": (-32768, 32767)}
#: Dividing by a power of two is exact, so ties have to go to the even level.
_EXACT_SCALES = (0.0625, 1.0)
_SCALES = (*_EXACT_SCALES, 0.037, 1.913)


def _with_mask(x: Array, scale: Any, zero_point: Any, low: int, high: int) -> list[Array]:
    levels = np.rint(x / scale) + zero_point
    return [(np.clip(levels, low, high) - zero_point) * scale, (low <= levels) & (levels <= high)]


def _per_channel_with_mask(x: Array, scale: Array, zero_point: Array, axis: int, low: int, high: int) -> list[Array]:
    along_axis = (-1, *[1] * (x.ndim - 1 - axis))
    return _with_mask(x, scale.reshape(along_axis), zero_point.reshape(along_axis), low, high)


def _judge(drawn: Mapping[str, Any]) -> Judge:
    return exact if drawn["scale"] in _EXACT_SCALES else pointwise


def _per_tensor(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, grad=False)
    low, high = draw.choice("levels", _LEVELS)
    return call(x, draw.choice("scale", _SCALES), draw.integer("zero_point", low, high), low, high)


def _per_tensor_in_tensors(draw: Draw) -> Call:
    x, scale, zero_point, low, high = _per_tensor(draw).args
    shape = draw.choice("grid_shape", ((1,), ()))
    scale = literal_spec("scale", torch.full(shape, scale, dtype=torch.float32), grad=False)
    return call(x, scale, literal_spec("zero_point", torch.full(shape, zero_point, dtype=torch.int32)), low, high)


def _channel_scales(draw: Draw, channels: int) -> TensorSpec:
    """Each is the drawn scale times a power of two."""
    scale = draw.choice("scale", _SCALES)
    spec = draw.tensor("scales", (channels,), dtype=torch.float32, domain=Domain(-2, 2, True, moderate=True, step=1))
    return replace(spec, build=lambda exponents: scale * exponents.exp2(), grad=False)


def _per_channel(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, rank=(1, 6), grad=False)
    axis, (low, high) = draw.integer("axis", 0, x.ndim - 1), draw.choice("levels", _LEVELS)
    # It refuses to have no channels.
    draw.require(x.shape[axis])
    scales = _channel_scales(draw, x.shape[axis])
    dtype = draw.choice("zero_point_dtype", (torch.int32, torch.float32, torch.float16))
    # Half precision holds every whole number up to 2048.
    whole = Domain(max(low, -2048), min(high, 2048), finite=True, step=1)
    return call(
        x, scales, as_exact(draw.tensor("zero_points", scales.shape, dtype=dtype, domain=whole)), axis, low, high
    )


_BAD_GRIDS = {
    "crossed levels": call(shaped(3), 0.5, 0, 7, -8),
    "zero point is no level": call(shaped(3), 0.5, 8, -8, 7),
}
_ZERO_POINTS = torch.zeros(2, dtype=torch.int32)
_BAD_CHANNELS = {
    "grids of other channels": call(shaped(2, 3), torch.ones(2), _ZERO_POINTS, 1, -8, 7),
    "zero point is no level": call(shaped(2, 3), torch.ones(2), _ZERO_POINTS, 0, 1, 7),
}

OPS = [
    OpInfo(
        _aten.fake_quantize_per_tensor_affine_cachemask.default,
        _per_tensor,
        numpy=_with_mask,
        judge=by_case(_judge),
        invalid=_BAD_GRIDS,
        name="fake_quantize_per_tensor_affine_cachemask",
    ),
    OpInfo(
        _aten.fake_quantize_per_tensor_affine.tensor_qparams,
        _per_tensor_in_tensors,
        numpy=lambda x, scale, zero_point, *levels: _with_mask(x, scale.item(), zero_point.item(), *levels)[0],
        judge=by_case(_judge),
        name="fake_quantize_per_tensor_affine.tensor_qparams",
    ),
    OpInfo(
        _aten.fake_quantize_per_channel_affine_cachemask.default,
        _per_channel,
        numpy=_per_channel_with_mask,
        judge=by_case(_judge),
        invalid=_BAD_CHANNELS,
        name="fake_quantize_per_channel_affine_cachemask",
    ),
]
