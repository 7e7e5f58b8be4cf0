"""Operators that make a tensor from numbers, or from another's shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, REAL
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import rounded
from opwright.judge.exact import exact


def like_options(draw: Draw, x: TensorSpec, dtypes: Sequence[torch.dtype]) -> dict[str, Any]:
    """The keywords that every `*_like` operator takes."""
    formats = [torch.preserve_format, torch.contiguous_format, *[torch.channels_last] * (x.ndim == 4)]
    return {"dtype": draw.option("to", *dtypes), "memory_format": draw.option("memory_format", *formats)}


@opinfo(
    torch.arange,
    numpy=lambda *bounds, dtype=None: np.arange(*bounds),
    judge=rounded,
    invalid={"zero step": call(0, 3, 0), "step leads away": call(0, 3, -1), "infinite end": call(0, float("inf"))},
)
def arange(draw: Draw) -> Call:
    dtype = draw.dtype(REAL)
    fractions, signed = dtype.is_floating_point, dtype.is_signed
    start = draw.option("start", 0, 5, *[-7] * signed, *[0.25] * fractions)
    step = OMIT if start is OMIT else draw.option("step", 1, 3, *[-2] * signed, *[0.375] * fractions)
    count = draw.extent("count", high=32 if dtype.itemsize == 1 else 4099)
    # The end is exclusive, and need not be a whole number of steps away.
    short = draw.choice("short", (0, 1)) if count and abs(step or 1) > 1 else 0
    end = (start or 0) + count * (step or 1) - short
    bounds = [bound for bound in (start, float(end) if fractions else end, step) if bound is not OMIT]
    inferred = dtype in (torch.float32, torch.int64) and draw.choice("inferred", (True, False))
    return call(*bounds, dtype=OMIT if inferred else dtype)


@opinfo(
    torch.full_like,
    numpy=lambda x, value, **_: np.full(x.shape, value),
    judge=exact,
    invalid={"value overflows": call(shaped(2, dtype=torch.int8), 300)},
)
def full_like(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=MODERATE, grad=False)
    options = like_options(draw, x, ALL)
    dtype = options["dtype"] or x.dtype
    values = [2, 0, True, *[-3] * dtype.is_signed, *[0.1, -np.inf, np.nan] * dtype.is_floating_point]
    return call(x, draw.choice("value", values + [1.5 - 2j] * dtype.is_complex), **options)
