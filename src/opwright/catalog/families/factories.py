"""Operators that make a tensor from numbers, or from another's shape."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._bessel_functions import kaiser
from opwright.catalog.families._common import Array, Function
from opwright.catalog.families.movement import converted, memory_format
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.choices import label_of
from opwright.inputs.domain import MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, FLOATS, FULL_FLOATS, INTEGERS, NUMBERS, REAL, DTypes
from opwright.inputs.spec import TensorSpec
from opwright.judge.base import uninitialised
from opwright.judge.bound import normwise, rounded
from opwright.judge.exact import exact


def _labelled(options: Sequence[Any]) -> dict[str, Any]:
    return {label_of(option): option for option in options}


def _arange(*bounds: float, dtype: object = None, test_dtype: torch.dtype) -> Array:
    """The bounds give the count as they are. For an integer result they are then truncated, as NumPy's are."""
    start, end, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    positions = np.arange(math.ceil((end - start) / step))
    return start + positions * step if test_dtype.is_floating_point else int(start) + positions * int(step)


@opinfo(
    torch.arange,
    numpy=_arange,
    judge=rounded,
    invalid={"zero step": call(0, 3, 0), "step leads away": call(0, 3, -1), "infinite end": call(0, float("inf"))},
)
def arange(draw: Draw) -> Call:
    dtype = draw.dtype(REAL)
    fractions = dtype.is_floating_point or draw.choice("bounds", {"omitted": False, "fractional": True})
    starts: list[float] = [0, 5]
    steps: list[float] = [1, 3]
    if dtype.is_signed:
        starts.append(-7)
        steps.append(-2)
    if fractions:
        starts.append(0.25)
        steps += [0.375, 2.5]
    elif dtype.itemsize >= 4:
        # A float of the same size does not hold this.
        starts.append(torch.iinfo(dtype).max // 2)
    start = draw.option("start", *starts)
    step = OMIT if start is OMIT else draw.option("step", *steps)
    count = draw.extent("count", high=32 if dtype.itemsize == 1 else 4099)
    # The end is exclusive, and need not be a whole number of steps away.
    shortfalls: list[float] = [0, 1] if abs(step or 1) > 1 else [0]
    if fractions:
        shortfalls.append(0.25)
    short = draw.choice("short", _labelled(shortfalls)) if count and len(shortfalls) > 1 else 0
    end = (start or 0) + count * (step or 1) - short
    bounds = [bound for bound in (start, float(end) if fractions else end, step) if bound is not OMIT]
    is_default = dtype == (torch.float32 if fractions else torch.int64)
    inferred = is_default and draw.choice("inferred", (True, False))
    return call(*bounds, dtype=OMIT if inferred else dtype)


def like_options(draw: Draw, x: TensorSpec, dtypes: DTypes) -> dict[str, Any]:
    """The keywords that every `*_like` operator takes."""
    return {"dtype": draw.option("to", *dtypes), "memory_format": memory_format(draw, x.ndim)}


def fill_value(draw: Draw, dtype: torch.dtype) -> Any:
    values: list[complex] = [2, 0, True]
    if dtype.is_signed:
        values.append(-3)
    if dtype.is_floating_point:
        values += [0.1, -np.inf, np.nan]
    elif not dtype.is_complex:
        # These are truncated, or are True.
        values += [0.75, -2.75 if dtype.is_signed else 2.75]
    if dtype.is_complex:
        values.append(1.5 - 2j)
    return draw._element("value", values, dtype)


def _like(draw: Draw, *, filled: bool = False) -> Call:
    x = draw.tensor("x", dtypes=ALL, domain=MODERATE, grad=False)
    options = like_options(draw, x, ALL)
    return call(x, fill_value(draw, options["dtype"] or x.dtype) if filled else OMIT, **options)


def _sized(draw: Draw, *, filled: bool = False) -> Call:
    dtype = draw.dtype(ALL)
    return call(draw.shape("size"), fill_value(draw, dtype) if filled else OMIT, dtype=dtype)


def _constant(fn: Function, fn_like: Function, value: Any) -> list[OpInfo]:
    """With no `value`, the caller gives one."""
    filled = value is None
    invalid = {"negative size": call((2, -1), 0) if filled else call((2, -1))}
    return [
        OpInfo(
            fn,
            partial(_sized, filled=filled),
            numpy=lambda size, fill=value, **_: np.full(size, fill),
            judge=exact,
            invalid=invalid,
        ),
        OpInfo(
            fn_like, partial(_like, filled=filled), numpy=lambda x, fill=value, **_: np.full(x.shape, fill), judge=exact
        ),
    ]


@opinfo(
    torch.empty, numpy=lambda size, **_: np.empty(size), judge=uninitialised, invalid={"negative size": call((-1,))}
)
def empty(draw: Draw) -> Call:
    dtype, size = draw.dtype(ALL), draw.shape("size")
    formats = [torch.contiguous_format]
    if len(size) == 4:
        formats.append(torch.channels_last)
    return call(size, dtype=dtype, memory_format=draw.option("memory_format", *formats))


@opinfo(torch.eye, numpy=lambda *sizes, dtype: np.eye(*sizes), judge=exact, invalid={"negative size": call(-1)})
def eye(draw: Draw) -> Call:
    dtype = draw.dtype(ALL)
    return call(draw.extent("n", high=129), draw.option("m", 0, 1, 5), dtype=dtype)


_ENDS = ((0, 1), (-2, 1.5), (2, -1), (1, 1))


def _linspace(start: Any, end: Any, steps: int, *, dtype: torch.dtype) -> Array:
    """For an integer result, the ends are truncated first."""
    last = max(steps - 1, 1)
    if dtype in INTEGERS:
        return np.array([int(int(start) + Fraction(k * (int(end) - int(start)), last)) for k in range(steps)], np.int64)
    # The distance between the ends may overflow.
    shares = np.arange(steps) / last
    return start * (1 - shares) + end * shares


@opinfo(torch.linspace, numpy=_linspace, judge=normwise, invalid={"negative steps": call(0, 1, -1)})
def linspace(draw: Draw) -> Call:
    dtype = draw.dtype(NUMBERS)
    if dtype in INTEGERS:
        top = torch.iinfo(dtype).max
        pairs: list[tuple[Any, Any]] = [(9.9, 2), (0, 1)]
        if dtype.is_signed:
            pairs += [(-2.5, 11.5), (2, -1)]
        ends = draw.choice("ends", _labelled(pairs) | {"top": (top - 96, top)})
        # With these counts no inner point is so near an integer that rounding decides it.
        return call(*ends, draw.choice("steps", (7, 0, 1, 2, 5, 33)), dtype=dtype)
    large = torch.finfo(dtype).max * 0.75
    more = {"complex": (1.5 - 2j, 1j)} if dtype.is_complex else {"far_apart": (-large, large)}
    ends = draw.choice("ends", _labelled(_ENDS) | more)
    return call(*ends, draw.extent("steps", high=4099), dtype=dtype)


def _logspace(start: float, end: float, steps: int, base: float = 10, *, dtype: torch.dtype) -> Array:
    return converted(base ** np.linspace(start, end, steps), dtype)


@opinfo(torch.logspace, numpy=_logspace, judge=normwise, invalid={"negative steps": call(0, 1, -1)})
def logspace(draw: Draw) -> Call:
    dtype = draw.dtype(NUMBERS)
    if dtype not in INTEGERS:
        base = draw.option("base", 2.0, 0.5)
        return call(*draw.choice("ends", _ENDS), draw.extent("steps", high=4099), base=base, dtype=dtype)
    # With these counts each exponent is exact, and every dtype holds each power.
    ends, steps = draw.choice("ends", ((0, 2), (2, -1), (0.5, 1.5))), draw.choice("steps", (3, 0, 1, 2, 5, 33))
    return call(*ends, steps, base=draw.option("base", 2, 3), dtype=dtype)


def _triangle_indices(fn: Function, numpy: Function) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        dtype, sides = draw.dtype(INTEGERS[:2]), [draw.extent(name, high=67) for name in ("row", "col")]
        return call(*sides, draw.option("offset", 0, 1, -1, 5, -70), dtype=dtype)

    return OpInfo(fn, inputs, numpy=lambda row, col, offset=0, *, dtype: np.stack(numpy(row, offset, col)), judge=exact)


def _window(fn: Function, symmetric: Function, **options: Sequence[Any]) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        dtype, length = draw.dtype(FLOATS), draw.extent("length", high=4099)
        periodic = draw.choice("periodic", (True, False))
        # Labelled options get no extremes. A half window rounds its angles, and a huge coefficient magnifies that.
        offered = options if dtype in FULL_FLOATS else {name: _labelled(values) for name, values in options.items()}
        return call(length, periodic, *(draw.choice(name, values) for name, values in offered.items()), dtype=dtype)

    def reference(length: int, periodic: bool, *more: float, dtype: object) -> Array:
        return symmetric(length + (periodic and length > 1), *more)[:length]

    return OpInfo(fn, inputs, numpy=reference, judge=normwise, invalid={"negative length": call(-1)})


def _raised_cosine(length: int, alpha: float, beta: float) -> Array:
    return alpha - beta * np.cos(np.linspace(0, 2 * np.pi, length)) if length > 1 else np.ones(length)


OPS = [
    *_constant(torch.zeros, torch.zeros_like, 0),
    *_constant(torch.ones, torch.ones_like, 1),
    *_constant(torch.full, torch.full_like, None),
    OpInfo(torch.empty_like, _like, numpy=lambda x, **_: x, judge=uninitialised),
    _triangle_indices(torch.tril_indices, np.tril_indices),
    _triangle_indices(torch.triu_indices, np.triu_indices),
    _window(torch.hann_window, np.hanning),
    _window(torch.hamming_window, _raised_cosine, alpha=(0.54, 0.75), beta=(0.46, 0.25)),
    _window(torch.bartlett_window, np.bartlett),
    _window(torch.blackman_window, np.blackman),
    _window(torch.kaiser_window, kaiser, beta=(3.0, 0.5, 0.0, 100.0)),
]
