"""Convolution, pooling and resizing, with their backward overloads."""

from typing import Any

import numpy as np
import torch

from opwright.catalog.aten._borrowing import aten, borrow, like, same
from opwright.catalog.families._common import Array, Function, as_exact
from opwright.catalog.families._windows import Window, adaptive_mean, each, summed_into
from opwright.catalog.families.convolution import convolve, convolve_transposed, fold_of
from opwright.catalog.families.interpolation import grid_sampled, interpolated
from opwright.catalog.families.pooling import MAXIMA_AND_INDICES, adaptive_images, pooling_geometry, windows_of
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import FINITE, MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec


def _convolution_arguments(draw: Draw, *terms: str) -> tuple[Any, ...]:
    """What `aten.convolution` takes."""
    draw.dtype((*FLOATS, torch.int64))
    count, transposed = draw.choice("dims", (2, 1, 3)), draw.choice("transposed", (False, True))
    narrowing = ",".join(["batched=True", "named_padding=omitted", *terms])
    kind = "conv_transpose" if transposed else "conv"
    drawn = borrow(draw, f"{kind}{count}d[{narrowing}]")
    defaults = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}
    stride, padding, dilation, extra = (
        each(drawn.kwargs.get(name), count, default) for name, default in defaults.items()
    )
    return (*(*drawn.args, None)[:3], stride, padding, dilation, transposed, extra, drawn.kwargs.get("groups", 1))


def _convolution(
    x: Array,
    weight: Array,
    bias: Any,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    transposed: bool,
    extra: Shape,
    groups: int,
) -> Array:
    bias = 0 if bias is None else bias
    if transposed:
        return convolve_transposed(x, weight, bias, stride, padding, extra, groups, dilation)
    return convolve(x, weight, bias, stride, padding, dilation, groups)


convolution = OpInfo(aten.convolution.default, lambda draw: call(*_convolution_arguments(draw)), numpy=_convolution)


def _shape_of(op: Function, *arguments: Any) -> Shape:
    on_meta = [torch.empty(arg.shape, device="meta") if isinstance(arg, TensorSpec) else arg for arg in arguments]
    return tuple(op(*on_meta).shape)


@opinfo(aten.convolution_backward.default)
def convolution_backward(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    x, weight, bias, *geometry = _convolution_arguments(draw, "x.values!=nan|inf|neginf")
    grad = draw.tensor("grad", _shape_of(aten.convolution, x, weight, None, *geometry), domain=FINITE)
    # Whether a gradient that is not wanted is returned differs between kernels.
    mask = [True, True, bias is not None]
    return call(grad, x, weight, bias and bias.shape, *geometry, mask)


def _pooled(draw: Draw, *, dilated: bool) -> tuple[Shape, Shape, Window, bool]:
    """The shapes of an input and of its output, the window, and `ceil_mode`."""
    draw.dtype(FLOATS)
    shape, kernel, options = pooling_geometry(draw, 2, dilated=dilated)
    ceil_mode = bool(options.pop("ceil_mode"))
    window = Window.of(2, kernel, **{**options, "stride": options["stride"] or kernel})
    return shape, windows_of(np.zeros(shape, bool), window, ceil_mode, 0, 0).shape[:-2], window, ceil_mode


def _average_backward(
    grad: Array,
    x: Array,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    with_padding: bool,
    divisor: Any,
) -> Array:
    window = Window.of(2, kernel, stride, padding)
    counts = divisor or windows_of(np.ones(x.shape[-2:], grad.dtype), window, ceil_mode, with_padding, 0).sum((-2, -1))
    return summed_into(
        x.shape, lambda places: windows_of(places, window, ceil_mode, -1, -1), (grad / counts)[..., None, None]
    )


@opinfo(aten.avg_pool2d_backward.default, numpy=_average_backward)
def avg_pool2d_backward(draw: Draw) -> Call:
    shape, pooled, window, ceil_mode = _pooled(draw, dilated=False)
    grad, x = draw.tensor("grad", pooled), draw.tensor("x", shape, domain=MODERATE)
    options = draw.choice("count_include_pad", (True, False)), draw.choice("divisor_override", (None, 3))
    return call(grad, x, window.kernel, window.stride, window.padding, ceil_mode, *options)


def _max_backward(grad: Array, x: Array, *arguments: Any) -> Array:
    return summed_into(x.shape, lambda places: places[..., :1, :1] + arguments[-1], grad)


@opinfo(aten.max_pool2d_with_indices_backward.default, numpy=_max_backward)
def max_pool2d_backward(draw: Draw) -> Call:
    shape, pooled, window, ceil_mode = _pooled(draw, dilated=True)
    grad, x = draw.tensor("grad", pooled), draw.tensor("x", shape, domain=MODERATE)
    geometry = window.kernel, window.stride, window.padding, window.dilation, ceil_mode
    indices = draw.tensor(
        "indices",
        pooled,
        dtype=torch.int64,
        domain=MODERATE,
        uses=[x],
        build=lambda _, x: aten.max_pool2d_with_indices(x.double(), *geometry)[1],
    )
    return call(grad, x, *geometry, as_exact(indices))


def _adaptive_backward(grad: Array, x: Array) -> Array:
    for axis in (-2, -1):
        shares = adaptive_mean(np.eye(x.shape[axis], dtype=grad.dtype), [grad.shape[axis]])
        # A product of matrices would carry an infinity beyond its own window.
        terms = np.where(shares > 0, shares * grad.swapaxes(axis, -1)[..., None, :], 0)
        grad = terms.sum(-1).swapaxes(axis, -1)
    return grad


@opinfo(aten._adaptive_avg_pool2d_backward.default, numpy=_adaptive_backward)
def adaptive_avg_pool2d_backward(draw: Draw) -> Call:
    shape, size = adaptive_images(draw, 2)
    grad = draw.tensor("grad", (*shape[:-2], *_filled(size, shape[-2:])))
    return call(grad, draw.tensor("x", shape, domain=MODERATE))


def _filled(size: Any, image: Shape) -> Shape:
    return tuple(wanted or extent for wanted, extent in zip(each(size, len(image)), image, strict=True))


def _adaptive(op: Function, count: int) -> OpInfo:
    return like(op, f"adaptive_avg_pool{count}d", lambda x, size: call(x, _filled(size, x.shape[-count:])))


def _with_indices(op: Function, count: int) -> OpInfo:
    return like(op, f"max_pool{count}d[return_indices=omitted]", judge=MAXIMA_AND_INDICES)


def _target(size: Any, scale_factor: Any) -> tuple[Shape | None, Shape | None]:
    return size and each(size, 2), scale_factor and each(scale_factor, 2)


def _bilinear(
    x: TensorSpec, mode: str, size: Any = None, scale_factor: Any = None, align_corners: bool = False
) -> Call:
    sizes, factors = _target(size, scale_factor)
    return call(x, sizes, align_corners, factors)


def _col2im(x: TensorSpec, size: Shape, kernel: Any, **options: Any) -> Call:
    window = Window.of(2, kernel, **options)
    return call(x, size, window.kernel, window.dilation, window.padding, window.stride)


_MODES, _PADDINGS = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")


def _numbered(x: TensorSpec, grid: TensorSpec, mode: str, padding_mode: str, align_corners: bool) -> Call:
    return call(x, grid, _MODES.index(mode), _PADDINGS.index(padding_mode), align_corners)


OPS = [
    *same("avg_pool1d avg_pool2d avg_pool3d"),
    _adaptive(aten.adaptive_avg_pool1d.default, 1),
    _adaptive(aten._adaptive_avg_pool2d.default, 2),
    _adaptive(aten._adaptive_avg_pool3d.default, 3),
    _with_indices(aten.max_pool2d_with_indices.default, 2),
    _with_indices(aten.max_pool3d_with_indices.default, 3),
    like(
        aten.upsample_nearest2d.vec,
        "interpolate[mode=omitted,dims=2,recompute_scale_factor=omitted]",
        lambda x, size=None, scale_factor=None: call(x, *_target(size, scale_factor)),
        numpy=interpolated,
    ),
    like(
        aten.upsample_bilinear2d.vec,
        "interpolate[mode=bilinear,recompute_scale_factor=omitted,antialias=omitted]",
        _bilinear,
        numpy=lambda x, size, corners, factors: interpolated(x, size, factors, "bilinear", corners),
    ),
    like(
        aten.col2im.default,
        "fold",
        _col2im,
        numpy=lambda x, size, kernel, gap, padding, stride: fold_of(
            x, size, kernel, dilation=gap, padding=padding, stride=stride
        ),
    ),
    like(
        aten.grid_sampler_2d.default,
        "grid_sample[dims=2,mode!=omitted,padding_mode!=omitted,align_corners!=omitted]",
        _numbered,
        numpy=lambda x, grid, mode, padding, corners: grid_sampled(x, grid, _MODES[mode], _PADDINGS[padding], corners),
    ),
]
