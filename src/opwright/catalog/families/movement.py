"""Views, and copies that only move elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, MODERATE
from opwright.inputs.draw import Draw, Rank
from opwright.inputs.dtypes import ALL
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import bitwise


def _any_tensor(draw: Draw, rank: Rank = (0, 6)) -> TensorSpec:
    return draw.tensor("x", dtypes=ALL, rank=rank, domain=EXTREME)


@opinfo(
    torch.reshape,
    numpy=np.reshape,
    judge=bitwise,
    view=True,
    invalid={"wrong size": call(shaped(2, 3), (4,)), "two inferred": call(shaped(2, 3), (-1, -1))},
)
def reshape(draw: Draw) -> Call:
    x = _any_tensor(draw)
    shapes = {"flat": (-1,), "same": x.shape, "reversed": x.shape[::-1], "padded": (1, *x.shape, 1)}
    if x.numel:
        shapes |= {"rows": (-1, x.extent(-1)), "columns": (x.extent(0), -1), "split": (2 - x.numel % 2, -1)}
    if x.numel == 1:
        shapes["0d"] = ()
    return call(x, draw.choice("shape", shapes))


@opinfo(
    torch.transpose,
    numpy=lambda x, dim0, dim1: x.swapaxes(dim0, dim1) if x.ndim else x,
    judge=bitwise,
    view=True,
    aliases=[torch.swapaxes, torch.swapdims],
    invalid={"dim out of range": call(shaped(2, 3), 0, 2)},
)
def transpose(draw: Draw) -> Call:
    x = _any_tensor(draw)
    return call(x, draw.dim("dim0", of=x), draw.dim("dim1", of=x))


def _narrowing(draw: Draw) -> Call:
    x = _any_tensor(draw, (1, 6))
    dim = draw.dim("dim", of=x)
    start = draw.integer("start", -x.shape[dim], x.shape[dim])
    return call(x, dim, start, draw.integer("length", 0, -start if start < 0 else x.shape[dim] - start))


def _narrow(x: np.ndarray, dim: int, start: int, length: int) -> np.ndarray:
    return x.take(np.arange(start, start + length), dim)


_OUTSIDE = {"past the end": call(shaped(3), 0, 2, 2), "negative length": call(shaped(3), 0, 1, -1)}
narrow = OpInfo(torch.narrow, _narrowing, numpy=_narrow, judge=bitwise, view=True, invalid=_OUTSIDE)
narrow_copy = OpInfo(torch.narrow_copy, _narrowing, numpy=_narrow, judge=bitwise, invalid=_OUTSIDE)


@opinfo(
    torch.cat,
    numpy=lambda parts, dim=0: np.concatenate(parts, dim),
    judge=bitwise,
    aliases=[torch.concat, torch.concatenate],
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
    x = _any_tensor(draw)
    dims = draw.dims("dims", of=x, also=[()])
    return call(x, dims if isinstance(dims, tuple) else (dims,))


def _roll(x: np.ndarray, shifts: int | Sequence[int], dims: Any = None) -> np.ndarray:
    return np.roll(x, shifts, dims)


@opinfo(torch.roll, numpy=_roll, judge=bitwise, invalid={"more shifts than dims": call(shaped(2, 3), (1, 1), (0,))})
def roll(draw: Draw) -> Call:
    x = _any_tensor(draw)
    dims = draw.dims("dims", of=x, also=[OMIT]) if x.shape else OMIT
    shift = draw.choice("shift", (1, 0, -2, 70))
    return call(x, tuple(range(shift, shift + len(dims))) if isinstance(dims, tuple) else shift, dims)


@opinfo(
    torch.tril, numpy=lambda x, diagonal=0: np.tril(x, diagonal), judge=bitwise, invalid={"a vector": call(shaped(3))}
)
def tril(draw: Draw) -> Call:
    return call(_any_tensor(draw, (2, 6)), draw.option("diagonal", 0, 1, -1, 3, -2, 2000, -2000))
