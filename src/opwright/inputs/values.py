"""The kinds of values that a tensor is filled with."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.inputs.domain import Domain


@dataclass(frozen=True)
class _Fill:
    """One request for values."""

    rng: np.random.Generator
    size: int
    #: The dtype's limits: `torch.finfo` or `torch.iinfo`.
    info: torch.finfo | torch.iinfo

    def normal(self) -> np.ndarray:
        if isinstance(self.info, torch.iinfo):
            return self.rng.integers(-9 if self.info.min else 0, 10, self.size)
        return self.rng.standard_normal(self.size)

    def among(self, values: list[float] | list[int]) -> np.ndarray:
        return np.asarray(values)[self.rng.integers(0, len(values), self.size)]

    def magnitudes(self, low: float, high: float) -> np.ndarray:
        """Either sign, with logarithms spread evenly."""
        return np.exp(self.rng.uniform(math.log(low), math.log(high), self.size)) * self.among([-1.0, 1.0])

    def sprinkle(self, special: np.ndarray, shares: tuple[float, ...] = (0.0, 0.05, 0.3)) -> np.ndarray:
        """Ordinary values with special ones among them: at least one, often at an end."""
        chosen = self.rng.random(self.size) < shares[self.rng.integers(len(shares))]
        chosen[(0, -1, *self.rng.integers(self.size, size=2))[self.rng.integers(4)]] = True
        return np.where(chosen, special, self.normal())

    # Squares of these, and sums of those squares, stay normal numbers in float32.
    @property
    def huge(self) -> float:
        return min(1e14, self.info.max * 0.9)

    @property
    def tiny(self) -> float:
        assert isinstance(self.info, torch.finfo)
        return max(1e-14, self.info.smallest_normal)


_POINTS = [0.0, 1.0, -1.0, 0.5, -0.5, 1.5, -1.5, 2.0, -2.0, 2.5, -2.5, 3.0, -3.0, 6.0, 20.0, math.pi, math.pi / 2]


def _extreme(fill: _Fill) -> np.ndarray:
    info = fill.info
    assert isinstance(info, torch.finfo)
    smallest = info.smallest_normal * info.eps
    edges = fill.among([info.max, -info.max, info.smallest_normal, smallest, -smallest, 0.0, math.inf, -math.inf, 1.0])
    return np.where(fill.rng.random(fill.size) < 0.3, edges, fill.magnitudes(info.smallest_normal, info.max / 2))


def _offset(fill: _Fill) -> np.ndarray:
    # As large as leaves the variation a few bits in this dtype.
    assert isinstance(fill.info, torch.finfo)
    return fill.normal() + min(3000.0, 0.25 / fill.info.eps)


def _integer_limits(fill: _Fill) -> np.ndarray:
    low, high = int(fill.info.min), min(int(fill.info.max), 2**63 - 1)
    return fill.sprinkle(fill.among([low, low, low + 1, high - 1, high]), (0.1, 0.5))


def _wide_integers(fill: _Fill) -> np.ndarray:
    """Odd numbers of every length, so that the long ones do not fit a float."""
    bits = min(int(fill.info.max).bit_length(), 62)
    odd = (fill.rng.integers(0, 2**bits, fill.size) >> fill.rng.integers(0, bits, fill.size)) | 1
    return odd * fill.among([1, -1]) if fill.info.min else odd


_Kinds = dict[str, Callable[[_Fill], np.ndarray]]
_FLOAT_KINDS: _Kinds = {
    "normal": _Fill.normal,
    "positive": lambda fill: np.abs(fill.normal()) + 0.5,
    "negative": lambda fill: -np.abs(fill.normal()) - 0.5,
    "ties": lambda fill: fill.among([-1.0, 0.5, 2.0, 2.0]),
    "zeros": lambda fill: fill.sprinkle(fill.among([0.0, -0.0]), (0.0, 0.3, 0.7)),
    "points": lambda fill: fill.among(_POINTS),
    "spread": lambda fill: fill.normal() * 60,
    "offset": _offset,
    "tiny": lambda fill: fill.magnitudes(fill.tiny, max(fill.tiny * 100, 1e-6)),
    "huge": lambda fill: fill.magnitudes(fill.huge / 100, fill.huge),
    "wide": lambda fill: fill.magnitudes(fill.tiny, fill.huge),
    "nan": lambda fill: fill.sprinkle(np.array(math.nan)),
    "inf": lambda fill: fill.sprinkle(fill.among([math.inf, math.inf, -math.inf])),
    "neginf": lambda fill: fill.sprinkle(np.array(-math.inf), (0.1, 0.5, 0.9)),
    "extreme": _extreme,
}
_INTEGER_KINDS: _Kinds = {
    "normal": _Fill.normal,
    "positive": lambda fill: fill.rng.integers(1, 100, fill.size),
    "negative": lambda fill: fill.rng.integers(-100, 0, fill.size),
    "ties": lambda fill: fill.among([1, 2, 2, 5]),
    "zeros": lambda fill: fill.sprinkle(np.array(0), (0.3, 0.7)),
    "wide": _wide_integers,
    "limits": _integer_limits,
}


def _specials(fill: _Fill, domain: Domain) -> np.ndarray:
    if isinstance(fill.info, torch.iinfo):
        integers = [0, 1, 2]
        if fill.info.min < 0:
            integers.append(-1)
        if not domain.moderate:
            integers += [int(fill.info.min), int(fill.info.max)]
        return fill.among(integers)
    floats = [0.0, -0.0, 1.0, -1.0, 2.0]
    if not domain.finite:
        floats += [math.inf, -math.inf, math.nan]
    return fill.among(floats)


#: These are never drawn for one tensor. An edge sets them.
_EDGE_KINDS: dict[str, Callable[[_Fill, Domain], np.ndarray]] = {
    "specials": _specials,
    "far": lambda fill, _: fill.normal() * 1000,
    "ones": lambda fill, _: np.ones(fill.size, np.int64 if isinstance(fill.info, torch.iinfo) else float),
    "twos": lambda fill, _: np.full(fill.size, 2, np.int64 if isinstance(fill.info, torch.iinfo) else float),
    "many_nan": lambda fill, _: fill.sprinkle(np.array(math.nan), (0.6,)),
}
_SHARE_TRUE = {"normal": 0.5, "all": 1.0, "none": 0.0, "most": 0.9, "few": 0.1}
_MODERATE = {"normal", "positive", "negative", "ties", "zeros"}
# PyTorch does not define complex arithmetic on NaN and infinity, nor guard its intermediate results.
_COMPLEX = {"normal", "positive", "negative", "ties", "zeros", "tiny", "offset"}


@cache
def kinds_for(dtype: torch.dtype, domain: Domain) -> tuple[str, ...]:
    """The kinds of values that suit a dtype and a domain, the plainest first."""
    if dtype == torch.bool:
        return ("all",) if domain.nonzero or domain.low > 0 else tuple(_SHARE_TRUE)
    inexact = is_inexact(dtype)
    if inexact and dtype.itemsize == 1:
        return ("normal", "ties")
    kinds = set(_FLOAT_KINDS if inexact else _INTEGER_KINDS)
    non_finite = {"nan", "inf", "neginf"}
    if dtype.is_complex:
        kinds &= _COMPLEX
    if domain.moderate:
        kinds &= _MODERATE | non_finite
    if domain.finite:
        kinds -= non_finite
    if not domain.extreme:
        kinds.discard("extreme")
    if domain.low >= 0 or not dtype.is_signed:
        kinds -= {"negative", "neginf"}
    return tuple(kind for kind in (_FLOAT_KINDS if inexact else _INTEGER_KINDS) if kind in kinds)


def generate(
    kind: str, shape: tuple[int, ...], dtype: torch.dtype, domain: Domain, rng: np.random.Generator
) -> np.ndarray:
    """Values in float64, complex128, int64 or bool, which are yet to be rounded to `dtype`."""
    size = math.prod(shape)
    if dtype == torch.bool:
        return (rng.random(size) < (1.0 if domain.nonzero or domain.low > 0 else _SHARE_TRUE[kind])).reshape(shape)
    if size == 0:
        return np.zeros(shape, np.complex128 if dtype.is_complex else float if dtype.is_floating_point else np.int64)
    with np.errstate(all="ignore"):
        if not is_inexact(dtype):
            limits = torch.iinfo(dtype)
            whole = _confined(kind, _INTEGER_KINDS, _Fill(rng, size, limits), domain)
            return np.clip(whole, limits.min, min(limits.max, 2**63 - 1)).reshape(shape)
        fill = _Fill(rng, size, torch.finfo(dtype))
        values = _real_part(kind, fill, domain)
        if dtype.is_complex:
            # Whole zeros are the edge worth testing. A zero imaginary part alone would sit on a branch cut.
            values = values + 1j * np.where(
                values == 0, 0, _real_part("normal" if kind == "zeros" else kind, fill, domain)
            )
        return values.reshape(shape)


def _confined(kind: str, drawn_kinds: _Kinds, fill: _Fill, domain: Domain) -> np.ndarray:
    return domain.confine(drawn_kinds[kind](fill) if kind in drawn_kinds else _EDGE_KINDS[kind](fill, domain))


def _real_part(kind: str, fill: _Fill, domain: Domain) -> np.ndarray:
    values = _confined(kind, _FLOAT_KINDS, fill, domain)
    return np.clip(values, -fill.info.max, fill.info.max) if domain.finite else values
