"""The operators of `opwright.quant`, against float64 NumPy. Each reference leaves its result unrounded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array
from opwright.catalog.families._layers import extents, spatial
from opwright.catalog.families._windows import LONGEST, Window, adaptive_mean
from opwright.catalog.families.attention import attend
from opwright.catalog.families.convolution import convolve
from opwright.catalog.families.pooling import average_pool, max_pool
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import EXTREME, MODERATE, POSITIVE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.base import Judge, by_case
from opwright.judge.bound import close, pointwise
from opwright.judge.exact import exact
from opwright.judge.quantized import nearest_byte
from opwright.quant._ops import attention, batch_norm, elementwise, pooling, products, row_linear

_BYTES = (torch.uint8,)
_GRID = (0.1, 0)


def _real(q: Array, scale: float, zero_point: int) -> Array:
    return (q - np.float64(zero_point)) * scale


def _steps(x: Array, scale: float, zero_point: int, relu: bool = False) -> Array:
    return (np.maximum(x, 0) if relu else x) / scale + zero_point


def _grid(draw: Draw, name: str, scales: tuple[float, ...] = (0.05, 0.125, 0.37)) -> tuple[float, int]:
    # With 255 every input is negative, and most answers would be all zeros.
    zero_points = (3, 0, 128, 255) if name == "out_" else (3, 0, 128)
    return draw.choice(f"{name}scale", scales), draw.choice(f"{name}zero_point", zero_points)


def _relu(draw: Draw) -> bool:
    return draw.choice("relu", (False, True))


def _per_channel(draw: Draw, name: str, channels: int, domain: Domain = MODERATE, optional: bool = False) -> Any:
    spec = draw.tensor(name, (channels,), dtype=torch.float32, domain=domain, grad=False, optional=optional)
    return spec or None


def _byte_shaped(*shape: int) -> TensorSpec:
    return shaped(*shape, dtype=torch.uint8)


def _normalised(
    q: Array,
    scale: float,
    zero: int,
    weight: Any,
    bias: Any,
    mean: Array,
    var: Array,
    eps: float,
    *out: Any,
    **how: Any,
) -> Array:
    y = (np.moveaxis(_real(q, scale, zero), 1, -1) - mean) / np.sqrt(var + eps)
    return _steps(
        np.moveaxis(y * (1 if weight is None else weight) + (0 if bias is None else bias), -1, 1), *out, **how
    )


def _norm_of(*shape: int, channels: int = 2, scale: float = 0.1) -> Call:
    return call(_byte_shaped(*shape), scale, 0, None, None, shaped(channels), shaped(channels), 9.0, *_GRID)


@opinfo(
    batch_norm.BATCH_NORM,
    numpy=_normalised,
    judge=nearest_byte,
    invalid={"one dimension": _norm_of(2), "other channels": _norm_of(2, 3), "zero scale": _norm_of(2, 2, scale=0.0)},
    name="opwright.quant.batch_norm",
)
def quantized_batch_norm(draw: Draw) -> Call:
    draw.dtype(_BYTES)
    names = ("batch", "channels", *spatial(draw.choice("rank", (4, 2, 3, 5)) - 2))
    q = draw.tensor("q", extents(draw, *names, empty=["batch"], longest=4097))
    weight, bias = (_per_channel(draw, name, q.shape[1], optional=True) for name in ("weight", "bias"))
    mean, var = _per_channel(draw, "mean", q.shape[1]), _per_channel(draw, "var", q.shape[1], POSITIVE)
    eps = draw.choice("eps", (1e-5, 0.5))
    return call(q, *_grid(draw, ""), weight, bias, mean, var, eps, *_grid(draw, "out_"), relu=draw.flag("relu"))


@opinfo(
    elementwise.QUANTIZE,
    numpy=lambda x, *grid: _steps(np.where(x == x, x, 0), *grid),
    judge=nearest_byte,
    invalid={"zero point past 255": call(shaped(3), 0.1, 256)},
    name="opwright.quant.quantize",
)
def quantize(draw: Draw) -> Call:
    return call(draw.tensor("x", dtypes=(torch.float32,), domain=EXTREME, grad=False), *_grid(draw, ""))


@opinfo(
    elementwise.DEQUANTIZE,
    numpy=_real,
    judge=pointwise,
    invalid={"float input": call(shaped(3), *_GRID)},
    name="opwright.quant.dequantize",
)
def dequantize(draw: Draw) -> Call:
    return call(draw.tensor("q", dtypes=_BYTES), *_grid(draw, ""))


@opinfo(
    elementwise.REQUANTIZE,
    numpy=lambda q, scale, zero, *out: _steps(_real(q, scale, zero), *out),
    judge=nearest_byte,
    name="opwright.quant.requantize",
)
def requantize(draw: Draw) -> Call:
    return call(draw.tensor("q", dtypes=_BYTES), *_grid(draw, ""), *_grid(draw, "out_"))


@opinfo(
    elementwise.ADD,
    numpy=lambda a, b, *rest: _steps(_real(a, *rest[:2]) + _real(b, *rest[2:4]), *rest[4:]),
    judge=nearest_byte,
    invalid={"no broadcast": call(_byte_shaped(2), _byte_shaped(3), *_GRID * 3, False)},
    name="opwright.quant.add",
)
def add(draw: Draw) -> Call:
    a, b = draw.operands("a", "b", dtypes=_BYTES, scalar=False)
    return call(a, b, *_grid(draw, "a_"), *_grid(draw, "b_"), *_grid(draw, "out_"), _relu(draw))


def _image_and_window(draw: Draw, *names: str, dilated: bool = True) -> tuple[Shape, Window]:
    """The extents called `names`, and then those of an image that holds the window."""
    draw.dtype(_BYTES)
    count = draw.choice("count", (2, 1, 3))
    kernel, stride = (draw.ints(name, count, (3, 2, 1), optional=False) for name in ("kernel", "stride"))
    padding = draw.ints("padding", count, (0,) if 1 in np.atleast_1d(kernel) else (1, 0), optional=False)
    dilation = draw.ints("dilation", count, (1, 2), optional=False) if dilated else 1
    window = Window.of(count, kernel, stride, padding, dilation)
    sizes = extents(draw, *names, *spatial(count), empty=["batch"], longest=LONGEST[count])
    image = map(max, window.image(draw, sizes[len(names) :]), window.reach)
    return (*sizes[: len(names)], *map(int, image)), window


def _lists(*fields: Any) -> list[list[int]]:
    return [[int(each) for each in field] for field in fields]


@opinfo(
    pooling.MAX_POOL,
    numpy=lambda q, *window: max_pool(q.ndim - 2, q, *window),
    judge=exact,
    invalid={"kernel larger than the image": call(_byte_shaped(1, 2, 3), [4], [1], [0], [1], False)},
    name="opwright.quant.max_pool",
)
def quantized_max_pool(draw: Draw) -> Call:
    shape, window = _image_and_window(draw, "batch", "channels")
    lists = _lists(window.kernel, window.stride, window.padding, window.dilation)
    return call(draw.tensor("q", shape), *lists, draw.choice("ceil_mode", (False, True)))


@opinfo(
    pooling.AVG_POOL,
    numpy=lambda q, *rest: _steps(average_pool(q.ndim - 2, _real(q, *rest[5:7]), *rest[:5]), *rest[7:]),
    judge=nearest_byte,
    name="opwright.quant.avg_pool",
)
def avg_pool(draw: Draw) -> Call:
    shape, window = _image_and_window(draw, "batch", "channels", dilated=False)
    flags = (draw.choice(name, (False, True)) for name in ("ceil_mode", "count_include_pad"))
    lists = _lists(window.kernel, window.stride, window.padding)
    return call(draw.tensor("q", shape), *lists, *flags, *_grid(draw, ""), *_grid(draw, "out_"))


@opinfo(
    pooling.ADAPTIVE_AVG_POOL,
    numpy=lambda q, sizes, *grids: _steps(adaptive_mean(_real(q, *grids[:2]), sizes), *grids[2:]),
    judge=nearest_byte,
    name="opwright.quant.adaptive_avg_pool",
)
def adaptive_avg_pool(draw: Draw) -> Call:
    draw.dtype(_BYTES)
    count = draw.choice("count", (2, 1, 3))
    shape = extents(draw, "batch", "channels", *spatial(count), empty=["batch"], small=7, longest=LONGEST[count])
    sizes = np.broadcast_to(draw.ints("size", count, (1, 3, 2, 7), optional=False), count).tolist()
    return call(draw.tensor("q", shape), sizes, *_grid(draw, ""), *_grid(draw, "out_"))


def _product(q: Array, scale: float, zero: int, weight: Array, scales: Array, bias: Any, *rest: Any) -> Array:
    out_scale, out_zero, *window = rest
    x, real, bias = _real(q, scale, zero), (weight.T * scales).T, np.zeros_like(scales) if bias is None else bias
    y = convolve(x, real, bias, *window) if window else x @ real.T + bias
    return y if out_scale is None else _steps(y, out_scale, out_zero)


@by_case
def _bytes_or_floats(drawn: Mapping[str, Any]) -> Judge:
    return close if drawn["result"] == "float32" else nearest_byte


def _weights(draw: Draw, shape: Shape) -> tuple[Any, ...]:
    limit = draw.choice("limit", (products.WEIGHT_LIMIT, 127))
    weight = draw.tensor("weight", shape, dtype=torch.int8, domain=Domain(low=-limit, high=limit))
    scales, bias = _per_channel(draw, "scales", shape[0], POSITIVE), _per_channel(draw, "bias", shape[0], optional=True)
    return weight, scales, bias


def _layer(draw: Draw, shape: Shape) -> tuple[Any, ...]:
    weights = _weights(draw, shape)
    out = _grid(draw, "out_", (1.0, 37.0)) if draw.choice("result", ("uint8", "float32")) == "uint8" else (None, 0)
    return *_grid(draw, ""), *weights, *out


@opinfo(products.LINEAR, numpy=_product, judge=_bytes_or_floats, name="opwright.quant.linear")
def linear(draw: Draw) -> Call:
    draw.dtype(_BYTES)
    batch, inputs, outputs = extents(draw, "batch", "inputs", "outputs", empty=["batch"], longest=1025)
    q = draw.tensor("q", (*draw.choice("leading", {"matrix": (batch,), "vector": (), "stack": (2, batch)}), inputs))
    return call(q, *_layer(draw, (outputs, inputs)))


def _on_grids(steps: torch.Tensor) -> torch.Tensor:
    """Rows that their own grids hold exactly, so that no rounding can go either way."""
    rows = (steps * 32).round().clamp(-128, 127)
    rows[..., 0], rows[..., -1] = -128, 127
    return rows * 2 ** steps[..., :1].round() / 32


def _row_product(x: Array, weight: Array, scales: Array, bias: Any, factors: Array, offsets: Array) -> Array:
    return (x * factors + offsets) @ (weight.T * scales) + (0 if bias is None else bias)


@opinfo(row_linear.ROW_LINEAR, numpy=_row_product, name="opwright.quant.row_linear")
def linear_by_rows(draw: Draw) -> Call:
    draw.dtype((torch.float32,))
    batch, inputs, outputs = extents(draw, "batch", "inputs", "outputs", empty=["batch"], longest=1025)
    draw.require(inputs > 1)
    factors = draw.tensor(
        "factors", (inputs,), domain=MODERATE, build=lambda x: 2 ** x.round(), grad=False, contiguous=True
    )
    offsets = draw.tensor("offsets", (inputs,), domain=Domain(-3, 3, finite=True, moderate=True, step=0.25), grad=False)
    x = draw.tensor(
        "x",
        (*draw.choice("leading", {"matrix": (batch,), "vector": (), "stack": (2, batch)}), inputs),
        domain=MODERATE,
        build=lambda steps, factors, offsets: (_on_grids(steps) - offsets) / factors,
        uses=(factors, offsets),
        grad=False,
    )
    return call(x, *_weights(draw, (outputs, inputs)), factors, offsets)


@opinfo(products.CONVOLUTION, numpy=_product, judge=_bytes_or_floats, name="opwright.quant.convolution")
def convolution(draw: Draw) -> Call:
    (batch, inputs, outputs, *image), window = _image_and_window(draw, "batch", "inputs", "outputs")
    groups = draw.choice("groups", (1, 2, 5))
    q = draw.tensor("q", (batch, inputs * groups, *image))
    lists = _lists(window.stride, window.padding, window.dilation)
    return call(q, *_layer(draw, (outputs * groups, inputs, *window.kernel)), *lists, groups)


def _attend(query: Array, key: Array, value: Array, mask: Any, scale: float | None) -> Array:
    return attend(query, key, value, mask, scale=scale)


@opinfo(attention.ATTENTION, numpy=_attend, name="opwright.quant.attention")
def float_attention(draw: Draw) -> Call:
    draw.dtype((torch.float32,))
    names = "batch", "heads", "queries", "keys", "features", "outputs"
    *leading, queries, keys, features, outputs = extents(draw, *names, empty=["queries"], small=9, longest=129)
    shapes = {"query": (queries, features), "key": (keys, features), "value": (keys, outputs)}
    operands = [draw.tensor(name, (*leading, *shape), domain=MODERATE, grad=False) for name, shape in shapes.items()]
    masking, mask = draw.choice("masking", ("none", "bool", "float")), None
    if masking == "bool":
        mask = draw.mask("mask", (leading[0], 1, 1, keys))
    elif masking == "float":
        mask = draw.tensor("mask", (queries, keys), domain=MODERATE, grad=False)
    return call(*operands, mask, draw.choice("scale", (None, 0.25)))
