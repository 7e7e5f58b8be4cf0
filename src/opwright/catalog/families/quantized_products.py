"""The products behind int8 and int4 linear layers."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, as_exact
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import FINITE, MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import HALVES
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped

_aten: Any = torch.ops.aten
_ACTIVATIONS = (torch.float32, *HALVES)
#: They come in sixteens, and are packed in blocks of up to 64.
_INT4_COLUMNS = (16, 32, 48, 64, 80)


def _evenly_spread(spec: TensorSpec, low: int, high: int) -> TensorSpec:
    """Ordinary quantized data uses every level, so sums of its products overflow a narrow accumulator."""
    if spec.values != "normal" or not spec.numel:
        return spec
    return replace(spec, values="uniform", build=lambda uniform: (uniform * (high - low + 1)).floor() + low)


def _bytes(draw: Draw, name: str, shape: Shape, dtype: torch.dtype, *, contiguous: bool = False) -> TensorSpec:
    spec = draw.tensor(name, shape, dtype=dtype, contiguous=contiguous)
    return _evenly_spread(spec, torch.iinfo(dtype).min, torch.iinfo(dtype).max)


def _scales(draw: Draw, name: str, shape: Shape) -> TensorSpec:
    """A layer stores these contiguously, so half of the cases do."""
    return draw.tensor(name, shape, domain=MODERATE, contiguous=draw.choice("as_stored", (True, False)))


def _int8(*shape: int) -> TensorSpec:
    return shaped(*shape, dtype=torch.int8)


@opinfo(
    _aten._int_mm.default,
    name="_int_mm",
    numpy=np.matmul,
    invalid={
        "unequal extents": call(_int8(2, 3), _int8(2, 3)),
        "a batch": call(_int8(2, 2, 2), _int8(2, 2)),
        "floats": call(shaped(2, 2), shaped(2, 2)),
    },
)
def int_mm(draw: Draw) -> Call:
    dtype = draw.dtype((torch.int8, torch.uint8))
    k, m, n = draw.extent("k"), draw.extent("m"), draw.extent("n")
    return call(_bytes(draw, "x", (m, k), dtype), _bytes(draw, "y", (k, n), torch.int8))


@opinfo(
    _aten._weight_int8pack_mm.default,
    name="_weight_int8pack_mm",
    numpy=lambda x, weight, scales: x @ weight.T * scales,
    invalid={
        "unequal extents": call(shaped(2, 16), _int8(3, 32), shaped(3)),
        "too few scales": call(shaped(2, 16), _int8(3, 16), shaped(2)),
        "float weights": call(shaped(2, 16), shaped(3, 16), shaped(3)),
    },
)
def int8_weight_product(draw: Draw) -> Call:
    draw.dtype(_ACTIVATIONS)
    # Real layers are whole vectors wide, and nothing says that they have to be.
    unit = draw.choice("k_unit", (32, 1))
    k, m, n = unit * draw.extent("k", high=4099 // unit), draw.extent("m", high=129), draw.extent("n", high=129)
    x = draw.tensor("x", (m, k))
    # It refuses rows that are not dense, and weights that are not contiguous.
    draw.require(x.layout not in ("transposed", "stepped") and (x.layout != "expanded" or m > 1))
    weight = _bytes(draw, "weight", (n, k), torch.int8, contiguous=True)
    scales = _scales(draw, "scales", (n,))
    # The derivative checks give an empty tensor strides of 0, which it refuses too.
    has_data = x.numel > 0
    return call(replace(x, only_contiguous=True, grad=has_data), weight, replace(scales, grad=has_data))


def _nibbles(packed: Array) -> Array:
    return np.stack([packed & 15, packed >> 4], -1).ravel().astype(np.int64)


@lru_cache(maxsize=16)
def _packed_order(n: int, k: int) -> Array:
    """Where each level lies among the nibbles. That depends on the processor, and only the packing operator knows.

    So it is given each level's position to pack, four bits at a time.
    """
    positions = torch.arange(n * k, dtype=torch.int32, device="cpu").view(n, k)
    shifts = range(0, (n * k).bit_length(), 4)
    packed = (_aten._convert_weight_to_int4pack_for_cpu((positions >> shift) & 15, 1) for shift in shifts)
    return np.argsort(sum(_nibbles(each.numpy()) << shift for each, shift in zip(packed, shifts, strict=True)))


def _packed(levels: Array, inner_tiles: int) -> Array:
    """This holds packing to one order for all values, strides and tiles. The product's entry shows that order right."""
    nibbles = np.empty(levels.size, np.int64)
    nibbles[_packed_order(*levels.shape)] = levels.ravel()
    return (nibbles[::2] + 16 * nibbles[1::2]).reshape(len(levels), -1)


@opinfo(
    _aten._convert_weight_to_int4pack_for_cpu.default,
    name="_convert_weight_to_int4pack_for_cpu",
    numpy=_packed,
    invalid={"too few columns": call(shaped(8, 32, dtype=torch.int32), 1), "floats": call(shaped(16, 32), 1)},
)
def int4_packing(draw: Draw) -> Call:
    draw.dtype((torch.int32,))
    levels = draw.tensor(
        "levels", (draw.choice("n", _INT4_COLUMNS), draw.choice("k", (32, 2, 192))), domain=Domain(0, 15)
    )
    return call(_evenly_spread(levels, 0, 15), draw.choice("inner_tiles", (1, 2, 8)))


def _int4_product(x: Array, packed: Array, group_size: int, grids: Array) -> Array:
    """Each group of a column has a step between its 16 levels, and the value of level 8."""
    shape = len(packed), x.shape[1]
    levels = _nibbles(packed)[_packed_order(*shape)].reshape(shape)
    step, middle = np.moveaxis(grids.repeat(group_size, 0), -1, 0)
    return x @ ((levels.T - 8) * step + middle)


_PACKED = shaped(16, 16, dtype=torch.uint8)


@opinfo(
    _aten._weight_int4pack_mm_for_cpu.default,
    name="_weight_int4pack_mm_for_cpu",
    numpy=_int4_product,
    invalid={
        "group too small": call(shaped(2, 32), _PACKED, 16, shaped(2, 16, 2)),
        "grids of other columns": call(shaped(2, 32), _PACKED, 32, shaped(1, 32, 2)),
    },
)
def int4_weight_product(draw: Draw) -> Call:
    draw.dtype(_ACTIVATIONS)
    group_size = draw.choice("group_size", (32, 64, 128, 256))
    groups = draw.choice("groups", (2, 1, 3) if group_size < 128 else (2, 1))
    m, k, n = draw.extent("m", high=17), groups * group_size, draw.choice("n", _INT4_COLUMNS)
    # Which infinities turn into NaN depends on whether the middle is added before the sum or after it.
    x = draw.tensor("x", (m, k), domain=FINITE, contiguous=True)
    # Any bytes are valid packed weights. It refuses those, like an input, if they are not contiguous.
    packed = as_exact(_bytes(draw, "packed", (n, k // 2), torch.uint8, contiguous=True))
    return call(x, packed, group_size, _scales(draw, "grids", (groups, n, 2)))
