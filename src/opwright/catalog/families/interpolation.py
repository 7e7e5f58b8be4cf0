"""Resizing images, and sampling them on a grid."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array
from opwright.catalog.families._layers import extents, spatial
from opwright.catalog.families._windows import adaptive_mean, each
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, EXTREME, FINITE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, FULL_FLOATS, HALVES
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.base import Judge, by_case
from opwright.judge.bound import close, normwise
from opwright.judge.exact import exact
from opwright.judge.properties import properties

#: The modes that copy an element, each with the point of an output element that it samples at.
_NEAREST = {"nearest": 0.0, "nearest-exact": 0.5}
#: The modes that weigh neighbours, each with its number of dimensions.
_BLENDING = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def _filter(distance: Array, mode: str, a: float) -> Array:
    t = np.abs(distance)
    if mode != "bicubic":
        return np.maximum(1 - t, 0)
    return np.select([t < 1, t < 2], [((a + 2) * t - (a + 3)) * t * t + 1, a * (t - 1) * (t - 2) ** 2])


def _weights(old: int, new: int, step: float, mode: str, align_corners: bool, antialias: bool) -> Array:
    """How much of each old element goes into each new one."""
    places = np.arange(new)[:, None]
    source = places * (old - 1) / max(new - 1, 1) if align_corners else (places + 0.5) * step - 0.5
    if antialias:
        weights = _filter((np.arange(old) - source) / max(step, 1), mode, -0.5)
        return weights / weights.sum(1, keepdims=True)
    taps = np.arange(-2, old + 2)
    return _filter(taps - source, mode, -0.75) @ np.eye(old)[taps.clip(0, old - 1)]


def interpolated(
    x: Array,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
) -> Array:
    image, factors = x.shape[2:], each(scale_factor, x.ndim - 2)
    sizes = each(size, len(image)) if size else [math.floor(n * f) for n, f in zip(image, factors, strict=True)]
    if mode == "area":
        return adaptive_mean(x, sizes)
    for axis, (old, new, factor) in enumerate(zip(image, sizes, factors, strict=True), 2):
        span, count = (old, new) if size or recompute_scale_factor else (1, factor)
        if mode in _NEAREST:
            x = x.take(((np.arange(new) + _NEAREST[mode]) * span // count).astype(int), axis, mode="clip")
        else:
            weights = _weights(old, new, span / count, mode, align_corners, antialias).astype(x.dtype)
            x = np.moveaxis(np.tensordot(weights, x, (1, axis)), 0, axis)
    return x


def _target(draw: Draw, image: Shape) -> dict[str, Any]:
    if draw.choice("by", ("size", "factor")) == "size":
        return {"size": draw.ints("size", len(image), (4, 1, 9), optional=False)}
    # 1.125 leaves a short extent as it is.
    factors = [factor for factor in (2.0, 0.5, 1.5, 1.125, 0.75, 1.0, 3.0) if min(image) * factor >= 1]
    factor = draw.ints("scale_factor", len(image), factors, optional=False)  # type: ignore[arg-type]
    return {"scale_factor": factor, "recompute_scale_factor": draw.flag("recompute_scale_factor")}


def byte_image_claims(
    out: list,
    x: torch.Tensor,
    size: Any = None,
    scale_factor: Any = None,
    align_corners: Any = None,
    recompute_scale_factor: Any = None,
) -> dict:
    """Bytes may be rounded after each dimension. The float64 cases hold this resizing to the reference."""
    resize = torch.nn.functional.interpolate
    unrounded = resize(x.double(), size, scale_factor, "bilinear", align_corners, recompute_scale_factor)
    return {"each byte is within one of the nearest": ((out[0] - unrounded.round()).abs() <= 1, True)}


def _judge(drawn: Mapping[str, Any]) -> Judge:
    mode = drawn.get("mode")
    if mode not in _BLENDING:
        return close if mode == "area" else exact
    # A rounded coordinate lets in a little of a neighbour, however large that is.
    return properties(byte_image_claims) if drawn["dtype"] == torch.uint8 else normwise


@opinfo(
    F.interpolate,
    numpy=interpolated,
    judge=by_case(_judge),
    invalid={
        "no size": call(shaped(1, 2, 3)),
        "size and scale factor": call(shaped(1, 2, 3), 4, 2.0),
        "mode of another rank": call(shaped(1, 2, 3), 4, mode="bilinear"),
        "nearest with corners": call(shaped(1, 2, 3), 4, align_corners=True),
    },
)
def interpolate(draw: Draw) -> Call:
    mode = draw.option("mode", *_NEAREST, *_BLENDING, "area")
    count, copies = _BLENDING.get(mode) or draw.choice("dims", (2, 1, 3)), mode is OMIT or mode in _NEAREST
    draw.dtype((*FLOATS, torch.uint8) if copies or mode == "bilinear" else FLOATS)
    shape = extents(
        draw, "batch", "channels", *spatial(count), empty=["batch"], small=7 if count < 3 else 3, longest=67
    )
    # Whether a neighbour of weight zero is read is not defined, so blended values are finite.
    x = draw.tensor("x", shape, domain=EXTREME if copies else ANY if mode == "area" else FINITE)
    options = _target(draw, shape[2:])
    if mode in _BLENDING:
        options["align_corners"] = draw.flag("align_corners")
    if mode in ("bilinear", "bicubic") and not options["align_corners"] and draw.dtype() in FULL_FLOATS:
        options["antialias"] = draw.flag("antialias")
    return call(x, mode=mode, **options)


def _unnormalised(grid: Array, size: int, align_corners: bool) -> Array:
    return (grid + 1) / 2 * (size - 1) if align_corners else ((grid + 1) * size - 1) / 2


def _brought_inside(place: Array, size: int, padding_mode: str, align_corners: bool) -> Array:
    if padding_mode == "reflection":
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        place = low + span - np.abs((place - low) % (2 * span or 1) - span)
    return place if padding_mode == "zeros" else place.clip(0, size - 1)


def _grid_weights(grid: Array, size: int, mode: str, padding_mode: str, align_corners: bool) -> Array:
    """How much of each element along one dimension goes into each sample."""
    place, elements = _unnormalised(grid, size, align_corners)[..., None], np.arange(size)
    if mode == "bicubic":
        taps = np.floor(place) + np.arange(-1, 3)
        hits = _brought_inside(taps, size, padding_mode, align_corners)[..., None] == elements
        return (_filter(taps - place, mode, -0.75)[..., None] * hits).sum(-2)
    place = _brought_inside(place, size, padding_mode, align_corners)
    return np.rint(place) == elements if mode == "nearest" else _filter(place - elements, mode, 0)


def grid_sampled(
    x: Array, grid: Array, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = False
) -> Array:
    grid = np.where(np.isnan(grid), -1, grid)  # As PyTorch documents it.
    points, names = grid.reshape(len(grid), math.prod(grid.shape[1:-1]), grid.shape[-1]), "dhw"[5 - x.ndim :]
    weights = [
        _grid_weights(points[..., -1 - i], size, mode, padding_mode, align_corners).astype(x.dtype)
        for i, size in enumerate(x.shape[2:])
    ]
    if mode == "nearest":
        # A product with the weights would spread along NaN over the whole image.
        picked = np.moveaxis(x, 1, -1)[(np.arange(len(x))[:, None], *(along.argmax(-1) for along in weights))]
        inside = np.all([along.any(-1) for along in weights], 0)
        sampled = np.where(inside[..., None], picked, 0).swapaxes(1, 2)
    else:
        sampled = np.einsum(f"nc{names},{','.join('np' + name for name in names)}->ncp", x, *weights)
    return sampled.reshape(*x.shape[:2], *grid.shape[1:-1])


@opinfo(
    F.grid_sample,
    numpy=grid_sampled,
    judge=by_case(lambda drawn: exact if drawn.get("mode") == "nearest" else normwise),
    invalid={"three coordinates": call(shaped(1, 1, 2, 2), shaped(1, 2, 2, 3))},
)
def grid_sample(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    mode = draw.option("mode", "bilinear", "nearest", "bicubic")
    count = 2 if mode == "bicubic" else draw.choice("dims", (2, 3))
    batch, channels, points, *image = extents(
        draw, "batch", "channels", "points", *spatial(count), empty=["batch"], longest=17
    )
    # Coordinates for `nearest` are exact, so rounding picks no other element.
    domain = Domain(-2, 2, moderate=True, step=0.125 if mode == "nearest" else 0.0)
    # Whether a neighbour of weight zero is read is not defined, so blended values are finite.
    x, grid = (
        draw.tensor("x", (batch, channels, *image), domain=EXTREME if mode == "nearest" else FINITE),
        draw.tensor("grid", (batch, *[2] * (count - 1), points, count), domain=domain),
    )
    return call(
        x,
        grid,
        mode=mode,
        padding_mode=draw.option("padding_mode", "zeros", "border", "reflection"),
        align_corners=draw.flag("align_corners"),
    )


def _affine_grid(theta: Array, size: Shape, align_corners: bool = False) -> Array:
    axes = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in size[2:]]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(size[2:])], -1)
    return np.einsum("...k,nik->n...i", points.astype(theta.dtype), theta)


@opinfo(
    F.affine_grid, numpy=_affine_grid, judge=normwise, invalid={"a square matrix": call(shaped(1, 3, 3), (1, 1, 2, 2))}
)
def affine_grid(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    count, batch = draw.choice("dims", (2, 3)), draw.extent("batch", 1, 3)
    align_corners = draw.flag("align_corners")
    # Where the two corners are one element, its place is not defined. Half types have no kernel for one element.
    lowest = 2 if align_corners or draw.dtype() in HALVES else 1
    size = (batch, 1, *(draw.extent(name, lowest, 17) for name in spatial(count)))
    return call(draw.tensor("theta", (batch, count, count + 1), domain=FINITE), size, align_corners=align_corners)
