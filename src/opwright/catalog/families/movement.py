"""Copies that only move elements."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright._torch import is_inexact
from opwright.catalog.families._common import Array, Function, any_tensor, as_exact, as_tuple
from opwright.catalog.families._layers import extents
from opwright.catalog.families.views import diagonal_options
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, MODERATE, Domain
from opwright.inputs.draw import Draw, Rank
from opwright.inputs.dtypes import ALL, COMPLEX, INTEGERS
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import rounded
from opwright.judge.exact import bitwise


def _narrowing(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6))
    dim = draw.dim("dim", of=x)
    start = draw.integer("start", -x.shape[dim], x.shape[dim])
    return call(x, dim, start, draw.integer("length", 0, -start if start < 0 else x.shape[dim] - start))


def _narrow(x: Array, dim: int, start: int, length: int) -> Array:
    return x.take(np.arange(start, start + length), dim)


_OUTSIDE = {"past the end": call(shaped(3), 0, 2, 2), "negative length": call(shaped(3), 0, 1, -1)}
narrow = OpInfo(torch.narrow, _narrowing, numpy=_narrow, judge=bitwise, view=True, invalid=_OUTSIDE)
narrow_copy = OpInfo(torch.narrow_copy, _narrowing, numpy=_narrow, judge=bitwise, invalid=_OUTSIDE)


@opinfo(
    torch.cat,
    numpy=lambda parts, dim=0: np.concatenate(parts, dim),
    judge=bitwise,
    invalid={"0-d parts": call([shaped(), shaped()]), "unequal ranks": call([shaped(2), shaped(2, 2)])},
)
def cat(draw: Draw) -> Call:
    dtype, count = draw.dtype(ALL), draw.choice("count", (2, 1, 3))
    mixed = count > 1 and draw.choice("mixed", (False, True))
    other, domain = (draw.choice("other", ALL), MODERATE) if mixed else (dtype, EXTREME)
    parts = [draw.tensor("x", rank=(1, 6), domain=domain)]
    dim, shape = draw.dim("dim", of=parts[0], also=[OMIT]), list(parts[0].shape)
    for name in "yz"[: count - 1]:
        shape[dim or 0] = draw.choice(name, {"same": parts[0].shape[dim or 0], "1": 1, "5": 5, "0": 0})
        parts += [draw.tensor(name, shape, dtype=other, domain=domain)]
    return call(parts, dim)


@opinfo(
    torch.flip,
    numpy=lambda x, dims: np.flip(x, dims) if x.ndim else x,
    judge=bitwise,
    invalid={"repeated dim": call(shaped(2, 3), (0, -2)), "dim out of range": call(shaped(3), (1,))},
)
def flip(draw: Draw) -> Call:
    x = any_tensor(draw)
    dims = draw.dims("dims", of=x, also=[()])
    return call(x, as_tuple(dims))


def _roll(x: Array, shifts: int | Sequence[int], dims: Any = None) -> Array:
    return np.roll(x, shifts, dims)


@opinfo(torch.roll, numpy=_roll, judge=bitwise, invalid={"more shifts than dims": call(shaped(2, 3), (1, 1), (0,))})
def roll(draw: Draw) -> Call:
    x = any_tensor(draw)
    dims = draw.dims("dims", of=x, also=[OMIT]) if x.shape else OMIT
    shift = draw.choice("shift", (1, 0, -2, 70))
    return call(x, tuple(range(shift, shift + len(dims))) if isinstance(dims, tuple) else shift, dims)


def _moving(fn: Function, numpy: Function, **invalid: Call) -> Callable[[Callable[[Draw], Call]], OpInfo]:
    return opinfo(fn, numpy=numpy, judge=bitwise, invalid=invalid)


def memory_format(draw: Draw, rank: int) -> Any:
    formats = [torch.preserve_format, torch.contiguous_format]
    if rank == 4:
        formats.append(torch.channels_last)
    return draw.option("memory_format", *formats)


@_moving(torch.clone, lambda x, memory_format=None: x)
def clone(draw: Draw) -> Call:
    x = any_tensor(draw)
    return call(x, memory_format=memory_format(draw, x.ndim))


def converted(x: Array, dtype: torch.dtype, **_: Any) -> Array:
    return x if is_inexact(dtype) or dtype == torch.bool or x.dtype.kind != "f" else np.trunc(x)


def conversion(draw: Draw) -> tuple[TensorSpec, torch.dtype]:
    """A tensor and a dtype to convert it to. A float beyond an integer dtype's range has no defined value there."""
    source = draw.dtype(ALL)
    target = draw.choice("to", COMPLEX if source.is_complex else ALL)
    truncates = source.is_floating_point and target in INTEGERS
    domain = EXTREME
    if truncates:
        domain = Domain(-100 if target.is_signed else 0, 100, finite=True)
    return draw.tensor("x", domain=domain), target


@opinfo(torch.Tensor.to, numpy=converted, judge=rounded, view=True)
def to(draw: Draw) -> Call:
    x, target = conversion(draw)
    options = {name: draw.flag(name) for name in ("non_blocking", "copy")}
    return call(x, target, **options, memory_format=memory_format(draw, x.ndim))


def _alike(draw: Draw, rank: Rank = (0, 5)) -> list[TensorSpec]:
    x = any_tensor(draw, rank)
    return [x, *(draw.tensor(name, x.shape, domain=EXTREME) for name in "yz"[: draw.choice("count", (2, 1, 3)) - 1])]


@_moving(
    torch.stack,
    lambda parts, dim=0: np.stack(parts, dim),
    unequal_shapes=call([shaped(2), shaped(3)]),
    nothing=call([]),
)
def stack(draw: Draw) -> Call:
    parts = _alike(draw)
    return call(parts, draw.dim("dim", of=parts[0].ndim + 1, also=[OMIT]))


def _stacking(fn: Function, numpy: Function) -> OpInfo:
    return _moving(fn, numpy, nothing=call([]))(lambda draw: call(_alike(draw)))


@_moving(torch.tile, np.tile, negative=call(shaped(3), (-1,)))
def tile(draw: Draw) -> Call:
    return call(any_tensor(draw, max_size=4099), draw.choice("dims", ((2,), (1,), (0,), (2, 3), (2, 1, 2))))


@_moving(torch.Tensor.repeat, np.tile, too_few=call(shaped(2, 3), (2,)))
def repeat(draw: Draw) -> Call:
    x = any_tensor(draw, (0, 5), max_size=4099)
    ones = (1,) * x.ndim
    return call(
        x,
        draw.choice(
            "repeats", {"last": (*ones[1:], 2), "first": (3, *ones[1:]), "leading": (2, *ones), "none": (0, *ones)}
        ),
    )


@_moving(
    torch.repeat_interleave,
    lambda x, repeats, dim=None, output_size=None: x.repeat(repeats, dim),
    negative=call(shaped(2), torch.tensor([1, -1])),
)
def repeat_interleave(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 6), max_size=4099)
    dim = draw.dim("dim", of=x, also=[OMIT])
    count, repeats = x.numel if dim is OMIT else x.shape[dim], draw.choice("repeats", (2, 0, 1, "each"))
    if repeats == "each":
        return call(x, as_exact(draw.tensor("counts", (count,), dtype=torch.int64, domain=Domain(0, 3))), dim=dim)
    return call(x, repeats, dim=dim, output_size=draw.choice("output_size", {OMIT: OMIT, "given": count * repeats}))


@_moving(torch.rot90, lambda x, k=1, dims=(0, 1): np.rot90(x, k, dims), same_dim=call(shaped(2, 3), 1, (0, 0)))
def rot90(draw: Draw) -> Call:
    return call(
        any_tensor(draw, (2, 6)), k=draw.option("k", 0, 1, 2, 3, -1, 5), dims=draw.option("dims", (1, 0), (-2, -1))
    )


def _by_diagonal(fn: Function, numpy: Function, rank: Rank, size: int = 4099, **invalid: Call) -> OpInfo:
    return _moving(fn, numpy, **invalid)(
        lambda draw: call(any_tensor(draw, rank, max_size=size), draw.option("diagonal", 0, 1, -1, 3, -2, 70, -70))
    )


def _diag_embed(x: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    places, side = np.arange(x.shape[-1]), x.shape[-1] + abs(offset)
    out = np.zeros((*x.shape[:-1], side, side), x.dtype)
    out[..., places + max(-offset, 0), places + max(offset, 0)] = x
    return np.moveaxis(out, (-2, -1), (dim1, dim2))


@_moving(torch.diag_embed, _diag_embed, same_dim=call(shaped(3), 0, 1, -1))
def diag_embed(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 4), max_size=130)
    return call(x, **diagonal_options(draw, x.ndim + 1))


def _block_diag(x: Array, y: Array) -> Array:
    x, y = np.atleast_2d(x, y)
    return np.concatenate([np.pad(x, [(0, 0), (0, y.shape[1])]), np.pad(y, [(0, 0), (x.shape[1], 0)])])


@_moving(torch.block_diag, _block_diag, three_dimensions=call(shaped(2, 2, 2)))
def block_diag(draw: Draw) -> Call:
    return call(any_tensor(draw, (0, 2), max_size=300), draw.tensor("y", rank=(0, 2), max_size=300))


@_moving(
    torch.cartesian_prod,
    lambda x, y: np.stack([x.repeat(len(y)), np.tile(y, len(x))], 1),
    matrix=call(shaped(2, 2), shaped(2)),
)
def cartesian_prod(draw: Draw) -> Call:
    return call(any_tensor(draw, 1, max_size=67), draw.tensor("y", rank=1, max_size=67))


def _unfold_copy(x: Array, dim: int, size: int, step: int) -> Array:
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dim)
    return windows.take(range(0, x.shape[dim] - size + 1, step), dim % x.ndim)


@_moving(torch.unfold_copy, _unfold_copy, too_long=call(shaped(3), 0, 4, 1), zero_step=call(shaped(3), 0, 1, 0))
def unfold_copy(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 5), max_size=4099)
    dim = draw.dim("dim", of=x, nonempty=True)
    return call(x, dim, draw.integer("size", 1, min(x.shape[dim], 5)), draw.choice("step", (1, 2, 7)))


def _blocks(draw: Draw, channels: int, side: int) -> TensorSpec:
    """Images whose channels, and whose height and width, are multiples of these."""
    draw.dtype(ALL)
    batch, groups, height, width = extents(draw, "batch", "channels", "height", "width", empty=["batch"], longest=67)
    return draw.tensor("x", (batch, groups * channels, height * side, width * side), domain=EXTREME)


def _pixel_shuffle(x: Array, factor: int) -> Array:
    n, c, h, w = len(x), x.shape[1] // factor**2, *x.shape[2:]
    return x.reshape(n, c, factor, factor, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c, h * factor, w * factor)


@_moving(F.pixel_shuffle, _pixel_shuffle, channels_do_not_divide=call(shaped(1, 3, 2, 2), 2))
def pixel_shuffle(draw: Draw) -> Call:
    factor = draw.choice("factor", (2, 1, 3))
    return call(_blocks(draw, factor**2, 1), factor)


def _pixel_unshuffle(x: Array, factor: int) -> Array:
    n, c, h, w = *x.shape[:2], x.shape[2] // factor, x.shape[3] // factor
    return x.reshape(n, c, h, factor, w, factor).transpose(0, 1, 3, 5, 2, 4).reshape(n, c * factor**2, h, w)


@_moving(F.pixel_unshuffle, _pixel_unshuffle, image_does_not_divide=call(shaped(1, 1, 3, 3), 2))
def pixel_unshuffle(draw: Draw) -> Call:
    factor = draw.choice("factor", (2, 1, 3))
    return call(_blocks(draw, 1, factor), factor)


@_moving(
    F.channel_shuffle,
    lambda x, groups: x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()],
    channels_do_not_divide=call(shaped(1, 3, 2, 2), 2),
)
def channel_shuffle(draw: Draw) -> Call:
    groups = draw.choice("groups", (2, 1, 3))
    return call(_blocks(draw, groups, 1), groups)


OPS = [
    _stacking(torch.hstack, np.hstack),
    _stacking(torch.vstack, np.vstack),
    _stacking(torch.dstack, np.dstack),
    _stacking(torch.column_stack, np.column_stack),
    _moving(torch.fliplr, np.fliplr, vector=call(shaped(3)))(lambda draw: call(any_tensor(draw, (2, 6)))),
    _moving(torch.flipud, np.flipud, scalar=call(shaped()))(lambda draw: call(any_tensor(draw, (1, 6)))),
    _by_diagonal(torch.tril, np.tril, (2, 6), vector=call(shaped(3))),
    _by_diagonal(torch.triu, np.triu, (2, 6), vector=call(shaped(3))),
    _by_diagonal(torch.diag, np.diag, (1, 2), 67, three_dimensions=call(shaped(2, 2, 2))),
    _by_diagonal(torch.diagflat, np.diagflat, (0, 4), 67),
]
