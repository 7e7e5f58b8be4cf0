"""References that are checked against mpmath, which shares no code with PyTorch and keeps more digits than float64."""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from opwright.catalog.families._common import Array, Function

_BITS = 80
#: How many of an array's elements mpmath computes, besides its extremes.
_SPREAD = 3


@cache
def context() -> Any:
    """SymPy relies on the precision of mpmath's global context, so this is a copy."""
    import mpmath

    copy = mpmath.mp.clone()
    copy.prec = _BITS
    return copy


def _ends(positions: Array, keys: Array) -> list[int]:
    """The positions with the least and the greatest key."""
    return [positions[keys[positions].argmin()], positions[keys[positions].argmax()]] if positions.size else []


def _worth_computing(operands: list[Array], estimates: Array, usable: Array) -> set[int]:
    positions = np.flatnonzero(usable)
    given_up = np.isnan(estimates[positions])
    chosen = [*positions[:: positions.size // _SPREAD + 1], *positions[given_up]]
    out_of_range = (estimates[positions] == 0) | np.isinf(estimates[positions])
    chosen += _ends(positions[~out_of_range & ~given_up], np.abs(estimates))
    for operand in operands:
        chosen += _ends(positions, operand)
        # An estimate that overflows or underflows too early does so at the edge of where it does at all.
        chosen += _ends(positions[out_of_range], np.abs(operand))
    return set(chosen)


class Refined:
    """An elementwise function of real numbers, as a fast estimate of which mpmath replaces the doubtful elements.

    mpmath takes up to milliseconds for one element. So it gets the extreme operands and results, a few others, and
    each element at which the estimate gives up with NaN.

    Args:
        estimate: The function on float64 arrays. It alone says what holds at infinity and outside `inside`.
        exact: The function on mpmath's numbers. Its first argument is the context.
        inside: Which finite operands `exact` can take.
    """

    def __init__(self, estimate: Function, exact: Function, inside: Callable[..., Any] = lambda *_: True) -> None:
        self.estimate, self.exact, self.inside = estimate, exact, inside
        self.at = lru_cache(maxsize=4096)(self._at)

    def _at(self, *point: float) -> float:
        mp = context()
        return float(self.exact(mp, *map(mp.mpf, point)))

    def __call__(self, *arguments: Any) -> Array:
        broadcast = np.broadcast_arrays(*arguments)
        operands = [each.astype(np.float64).ravel() for each in broadcast]
        values = np.array(self.estimate(*operands), np.float64)
        usable = np.isfinite(operands).all(0) & self.inside(*operands)
        for position in _worth_computing(operands, values, usable):
            values[position] = self.at(*(float(operand[position]) for operand in operands))
        return values.reshape(broadcast[0].shape)
