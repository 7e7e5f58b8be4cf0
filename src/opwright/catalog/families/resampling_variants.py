"""The older and the lower-level spellings of resizing and of sampling on a grid."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from opwright.catalog.families import interpolation
from opwright.catalog.families._common import Array
from opwright.catalog.families._derived import derived
from opwright.catalog.families._windows import each
from opwright.catalog.families.interpolation import grid_sampled, interpolated
from opwright.core.call import Call, call
from opwright.inputs.spec import TensorSpec

_MODES, _PADDINGS = ("bilinear", "nearest"), ("zeros", "border", "reflection")
_AS_GIVEN = "recompute_scale_factor=omitted"


def _target_alone(x: TensorSpec, mode: str, align_corners: bool, **target: Any) -> Call:
    return call(x, **target)


def _antialiased(x: TensorSpec, size: Any = None, scale_factor: Any = None, **_: Any) -> Call:
    return call(x, size and each(size, 2), False, scale_factor and each(scale_factor, 2))


def _numbered(x: TensorSpec, grid: TensorSpec, mode: str, padding_mode: str, align_corners: bool) -> Call:
    return call(x, grid, _MODES.index(mode), _PADDINGS.index(padding_mode), align_corners)


def _grid_sampler(x: Array, grid: Array, mode: int, padding: int, align_corners: bool) -> Array:
    return grid_sampled(x, grid, _MODES[mode], _PADDINGS[padding], align_corners)


OPS = [
    derived(F.upsample_nearest, interpolation, f"interpolate[mode=omitted,{_AS_GIVEN}]"),
    derived(
        F.upsample_bilinear,
        interpolation,
        f"interpolate[mode=bilinear,align_corners=True,{_AS_GIVEN}]",
        _target_alone,
        numpy=partial(interpolated, mode="bilinear", align_corners=True),
    ),
    derived(
        torch.ops.aten._upsample_bilinear2d_aa.vec,
        interpolation,
        f"interpolate[dtype=float32|float64,mode=bilinear,align_corners=omitted,antialias=True,{_AS_GIVEN}]",
        _antialiased,
        numpy=lambda x, size, corners, factors: interpolated(x, size, factors, "bilinear", antialias=True),
        name="_upsample_bilinear2d_aa",
    ),
    derived(
        torch.grid_sampler_3d,
        interpolation,
        "grid_sample[dims=3,mode=bilinear|nearest,padding_mode!=omitted,align_corners!=omitted]",
        _numbered,
        numpy=_grid_sampler,
    ),
]
