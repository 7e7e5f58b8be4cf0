"""The extreme values of scalar arguments."""

import math
from collections.abc import Mapping
from functools import cache

import torch

from opwright.inputs.choices import label_of
from opwright.inputs.domain import Domain
from opwright.inputs.dtypes import FLOATS, INTEGERS

#: An exponent's extremes are 0 and infinity, which declarations draw, and a count of degrees of freedom has none.
_WITHOUT_EXTREMES = ("p", "ord", "norm_type", "exponent", "correction")
#: These only guard against rounding, and mean nothing once they outweigh the data.
_TOLERANCES = ("eps", "atol", "rtol", "rcond", "tol")
_LARGE = 2.0**40


@cache
def extreme_elements(dtype: torch.dtype, domain: Domain) -> Mapping[str, float]:
    """For a number that stands in for an element, such as a fill value. `dtype` holds each of them exactly."""
    numbers: list[float] = []
    if dtype in INTEGERS:
        whole = torch.iinfo(dtype)
        # The first has more digits than a float of the same size keeps.
        numbers = [whole.max // 8 + 4, whole.max]
        if dtype.is_signed:
            numbers.append(whole.min)
    elif dtype in FLOATS:
        info = torch.finfo(dtype)
        large = min(_LARGE, 1 / info.smallest_normal)
        numbers = [large, -1 / large, -0.0, info.max]
        if not domain.finite:
            numbers += [math.inf, -math.inf, math.nan]
    inside = (n for n in numbers if not (n < domain.low or n > domain.high or (domain.nonzero and n == 0)))
    return {} if domain.moderate else {label_of(number): number for number in inside}


@cache
def extreme_options(name: str) -> Mapping[str, float]:
    """For an option that is a float, such as `beta` or `margin`."""
    numbers = () if name in _WITHOUT_EXTREMES else (1e-12,) if name in _TOLERANCES else (1e12, 1e-12)
    return {label_of(number): number for number in numbers}


def is_held(number: float, dtype: torch.dtype) -> bool:
    """Whether the number is within the range of a floating dtype. A kernel may round its arguments to that."""
    if dtype not in FLOATS or number == 0 or not math.isfinite(number):
        return True
    return torch.finfo(dtype).smallest_normal <= abs(number) <= torch.finfo(dtype).max


def may_overflow(number: float, dtype: torch.dtype) -> bool:
    """Whether it suits only an operator that has no intermediate results."""
    return isinstance(number, float) and not abs(number) <= (_LARGE if dtype != torch.float16 else 2**8)
