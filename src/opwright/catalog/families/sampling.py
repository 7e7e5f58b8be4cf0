"""Random operators."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array
from opwright.catalog.families._scipy import special
from opwright.catalog.families.factories import like_options
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import MODERATE, POSITIVE, UNIT, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, INEXACT, INTEGERS, REAL
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped
from opwright.judge.base import Both, by_case, uninitialised
from opwright.judge.distribution import distribution
from opwright.judge.exact import bitwise
from opwright.judge.properties import properties


def many(draw: Draw) -> Shape:
    """Enough elements to tell a distribution by, or none."""
    return (*draw.choice("rows", [(), (3,), (2, 1, 2), (0,)]), draw.extent("length", 1000, 4099))


def _normal_cdf(points: Array, mean: Any, std: Any = 1.0) -> Array:
    # Each part of a complex number has half the variance.
    return special.ndtr((points - np.real(mean)) / std * (np.sqrt(2) if np.iscomplexobj(mean) else 1))


@opinfo(
    torch.normal,
    judge=distribution(_normal_cdf),
    invalid={"negative std": call(shaped(3), -1.0), "negative std tensor": call(shaped(3), -torch.ones(3))},
)
def normal(draw: Draw) -> Call:
    dtype, shape = draw.dtype(INEXACT), many(draw)
    tensors = draw.choice("tensors", ("both", "mean", "std") if dtype.is_floating_point else ("both", "mean"))
    if tensors == "std":
        return call(draw.choice("mean", (0.0, -2.5)), draw.tensor("std", shape, domain=POSITIVE))
    mean = draw.tensor("mean", shape, domain=MODERATE)
    if tensors == "mean":
        return call(mean, draw.option("std", 0.5, 3.0))
    std_dtype = draw.option("std_dtype", *(other for other in FLOATS if other != dtype)) or dtype.to_real()
    return call(mean, draw.tensor("std", draw.broadcast("std", shape, grow=True), dtype=std_dtype, domain=POSITIVE))


@opinfo(
    torch.bernoulli,
    judge=distribution(lambda points, p: np.where(points < 0, 0, np.where(points < 1, 1 - p, 1))),
    invalid={"probability above one": call(torch.tensor([0.5, 1.5]))},
)
def bernoulli(draw: Draw) -> Call:
    return call(draw.tensor("p", many(draw), dtypes=FLOATS, domain=UNIT))


_UNIFORM = distribution(lambda points: points.clip(0, 1))
_WHOLE = distribution(lambda points, low, high: ((np.floor(points) - low + 1) / (high - low)).clip(0, 1))


@distribution
def _standard_normal(points: Array, dtype: torch.dtype, to: torch.dtype | None = None) -> Array:
    return _normal_cdf(points, 0j if (to or dtype).is_complex else 0.0)


def _sized(draw: Draw) -> Call:
    dtype = draw.dtype(INEXACT)
    return call(many(draw), dtype=dtype)


def _like(draw: Draw) -> Call:
    x = draw.tensor("x", many(draw), dtypes=INEXACT, domain=MODERATE)
    return call(x, **like_options(draw, x, INEXACT))


def _whole_numbers_in(dtype: torch.dtype) -> int:
    """How many whole numbers in a row the dtype holds, from 0 on."""
    return torch.iinfo(dtype).max + 1 if dtype in INTEGERS else int(2 / torch.finfo(dtype).eps)


def _bounds(draw: Draw, dtype: torch.dtype) -> tuple[int, int]:
    low = draw.choice("low", (0, 3, -7) if dtype.is_signed else (0, 3))
    # Random bits modulo a range that is most of theirs favour its lower part.
    return low, draw.choice("high", (10, 5, 100, _whole_numbers_in(dtype) // 4 * 3))


@opinfo(torch.randint, judge=_WHOLE, invalid={"empty range": call(3, 3, (2,))})
def randint(draw: Draw) -> Call:
    dtype = draw.dtype(REAL)
    return call(*_bounds(draw, dtype), many(draw), dtype=dtype)


@opinfo(torch.randint_like, judge=_WHOLE)
def randint_like(draw: Draw) -> Call:
    x = draw.tensor("x", many(draw), dtypes=REAL, domain=MODERATE)
    options = like_options(draw, x, REAL)
    return call(x, *_bounds(draw, options["dtype"] or x.dtype), **options)


def _permutation_claims(out: list, n: int) -> dict:
    rises = int((out[0].long().diff() > 0).sum())
    return {
        "each number is there once": (out[0].long().sort().values, torch.arange(n)),
        # The count of rises has variance n / 12, so this is at least ten standard deviations.
        "about half of the steps rise": (abs(rises - n / 2) <= 3 * n**0.5, True),
    }


@opinfo(torch.randperm, judge=properties(_permutation_claims), invalid={"negative": call(-1)})
def randperm(draw: Draw) -> Call:
    dtype = draw.dtype(REAL)
    return call(draw.extent("n", high=min(4099, _whole_numbers_in(dtype))), dtype=dtype)


@opinfo(
    torch.poisson,
    judge=distribution(lambda points, rate: np.where(points < 0, 0, special.pdtr(np.floor(points), rate))),
    invalid={"negative rate": call(-torch.ones(3))},
)
def poisson(draw: Draw) -> Call:
    # A count may be well above its rate, and has to fit the dtype too.
    rates = Domain(0, torch.finfo(draw.dtype(FLOATS)).max / 2, finite=True, extreme=True)
    return call(draw.tensor("rate", many(draw), domain=rates))


def _category_cdf(points: Array, weights: Array) -> Array:
    shares = np.concatenate([np.zeros_like(weights[..., :1]), weights.cumsum(-1)], -1)
    return np.take_along_axis(
        shares / shares[..., -1:], np.floor(points + 1).clip(0, weights.shape[-1]).astype(int), -1
    )


def _distinct_claims(out: list, weights: torch.Tensor) -> dict:
    inside = (out[0] >= 0) & (out[0] < weights.shape[-1])
    return {"each draw is a category": (inside, True), "none is drawn twice": (out[0].sort().values.diff() > 0, True)}


@opinfo(
    torch.multinomial,
    judge=by_case(
        lambda drawn: (
            distribution(_category_cdf)
            if drawn.get("replacement")
            else Both(uninitialised, properties(_distinct_claims))
        )
    ),
    invalid={"negative weight": call(-torch.ones(3), 1), "too many": call(torch.ones(3), 4)},
)
def multinomial(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    shape, replacement = (*draw.choice("rows", [(), (3,)]), draw.extent("categories", 1, 67)), draw.flag("replacement")
    count = 2000 if replacement else draw.integer("count", 1, shape[-1])
    return call(draw.tensor("weights", shape, domain=POSITIVE), count, replacement=replacement)


def dropout_cdf(points: Array, x: Array, p: float = 0.5) -> Array:
    return p * (points >= 0) + (1 - p) * (points >= x / (1 - p))


@opinfo(
    F.dropout,
    numpy=lambda x, **_: x,
    judge=by_case(lambda drawn: distribution(dropout_cdf) if drawn.get("training", True) else bitwise),
    view=True,
    invalid={"beyond one": call(shaped(3), 1.5)},
)
def dropout(draw: Draw) -> Call:
    x = draw.tensor("x", many(draw), dtypes=FLOATS, domain=POSITIVE)
    return call(x, p=draw.option("p", 0.25, 0.875, 0.0, 1.0), training=draw.flag("training"))


OPS = [
    OpInfo(torch.rand, _sized, judge=_UNIFORM),
    OpInfo(torch.randn, _sized, judge=_standard_normal),
    OpInfo(torch.rand_like, _like, judge=_UNIFORM),
    OpInfo(torch.randn_like, _like, judge=_standard_normal),
]
