"""Losses of elements, pairs and triplets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import WEIGHTS, Array, Function, as_exact
from opwright.catalog.families._layers import extents
from opwright.catalog.families._losses import by_probability, loss_reduction, reduced, reducing_losses
from opwright.catalog.families.class_losses import class_weights
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, FINITE, MODERATE, POSITIVE, UNIT, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import BOOL, FLOATS, FULL_FLOATS, INEXACT, NUMBERS, REAL, DTypes
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped


def logistic_loss(x: Array, target: Array, weight: Any = 1, pos_weight: Any = 1, **how: Any) -> Array:
    losses = by_probability(pos_weight * target, np.logaddexp(0, -x)) + by_probability(1 - target, np.logaddexp(0, x))
    return reduced(losses * weight, x.size, **how)


@opinfo(F.binary_cross_entropy_with_logits, numpy=logistic_loss, invalid={"other shape": call(shaped(2, 3), shaped(3))})
def binary_cross_entropy_with_logits(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    target, shape = draw.tensor("target", x.shape, domain=UNIT), draw.broadcast("weights", x.shape)
    # PyTorch refuses weights that require a gradient.
    weights = {
        name: draw.tensor(name, shape, domain=WEIGHTS, grad=False, optional=True) for name in ("weight", "pos_weight")
    }
    return call(x, target, **weights, **loss_reduction(draw))


def _loss(fn: Function, losses: Function, x: Domain, target: Domain, **options: Sequence[Any]) -> OpInfo:
    """A loss of each element and its target."""

    def inputs(draw: Draw) -> Call:
        first = draw.tensor("x", dtypes=FLOATS, domain=x)
        second = _signs(draw, first.shape) if target is _SIGNS else draw.tensor("target", first.shape, domain=target)
        drawn = {name: draw.option(name, *values) for name, values in options.items()}
        return call(first, second, **drawn, **loss_reduction(draw))

    return OpInfo(fn, inputs, numpy=reducing_losses(losses))


_SIGNS = Domain(-1, 1, finite=True, moderate=True, nonzero=True, step=1)


def _signs(draw: Draw, shape: Shape) -> TensorSpec:
    dtype = draw.dtype() if draw.dtype().is_signed else torch.int8
    return as_exact(draw.tensor("target", shape, dtype=dtype, domain=_SIGNS))


def _weighted_loss(fn: Function, losses: Function, dtypes: DTypes) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=dtypes)
        target = draw.tensor("target", x.shape)
        weight = draw.tensor("weight", x.shape, dtype=x.dtype.to_real(), domain=WEIGHTS, optional=True)
        return call(x, target, weight=weight, **loss_reduction(draw))

    def reference(x: Array, target: Array, weight: Any = 1, **how: Any) -> Array:
        return reduced(losses(x, target) * weight, (np.ones_like(x.real) * weight).sum(), **how)

    return OpInfo(fn, inputs, numpy=reference)


def _huber(x: Array, target: Array, delta: float = 1) -> Array:
    gap = np.abs(x - target)
    return np.where(gap < delta, gap**2 / 2, delta * (gap - delta / 2))


@opinfo(F.huber_loss, numpy=reducing_losses(lambda x, target, weight=1, delta=1: weight * _huber(x, target, delta)))
def huber_loss(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    target, weight = draw.tensor("target", x.shape), draw.tensor("weight", x.shape, domain=WEIGHTS, optional=True)
    return call(x, target, weight=weight, delta=draw.option("delta", 0.5, 2.0), **loss_reduction(draw, legacy=False))


def _smooth_l1(x: Array, target: Array, beta: float = 1) -> Array:
    return _huber(x, target, beta) / beta if beta else np.abs(x - target)


def _poisson_nll(x: Array, target: Array, log_input: bool = True, full: bool = False, eps: float = 1e-8) -> Array:
    stirling = np.where(target > 1, target * np.log(target) - target + np.log(2 * np.pi * target) / 2, 0)
    return (np.exp(x) - target * x if log_input else x - target * np.log(x + eps)) + full * stirling


@opinfo(F.poisson_nll_loss, numpy=reducing_losses(_poisson_nll))
def poisson_nll_loss(draw: Draw) -> Call:
    log_input, full = draw.flag("log_input"), draw.flag("full")
    # Rates and counts are not negative, and an infinite one leaves the difference of two infinities.
    rates = Domain(low=0, finite=True)
    # The exponential of a larger logarithm overflows, and the Stirling term cancels against a large count's loss.
    x = draw.tensor("x", dtypes=REAL, domain=rates if log_input is False else Domain(-80, 80, finite=True))
    target = draw.tensor("target", x.shape, domain=WEIGHTS if full else rates)
    return call(x, target, log_input=log_input, full=full, eps=draw.option("eps", 0.5), **loss_reduction(draw))


def _kl_div(x: Array, target: Array, log_target: bool = False, **how: Any) -> Array:
    probability, logarithm = (np.exp(target), target) if log_target else (target, np.log(target))
    losses = probability * np.where((logarithm == -np.inf) & ~np.isnan(x), 0, logarithm - x)
    # A probability that underflows is still positive.
    losses = np.where(np.isfinite(logarithm) & np.isinf(x), -x, losses)
    if how.get("reduction") == "batchmean":
        return losses.sum() / (len(x) if x.ndim else 1)
    return reduced(losses, losses.size, **how)


@opinfo(F.kl_div, numpy=_kl_div)
def kl_div(draw: Draw) -> Call:
    log_target, logarithms = draw.flag("log_target"), Domain(high=0)
    x = draw.tensor("x", dtypes=FLOATS, domain=logarithms)
    target = draw.tensor("target", x.shape, domain=logarithms if log_target else UNIT)
    how = {"reduction": "batchmean"} if draw.option("batchmean", True) else loss_reduction(draw)
    return call(x, target, log_target=log_target, **how)


def _hinge(x: Array, target: Array, margin: float = 1) -> Array:
    return np.where(target > 0, x, np.maximum(margin - x, 0))


def _binary_cross_entropy(x: Array, target: Array, weight: Any = 1) -> Array:
    return -weight * (target * np.maximum(np.log(x), -100) + (1 - target) * np.maximum(np.log1p(-x), -100))


@opinfo(
    F.binary_cross_entropy,
    numpy=reducing_losses(_binary_cross_entropy),
    invalid={"beyond one": call(torch.full([2], 1.5), torch.ones(2))},
)
def binary_cross_entropy(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, domain=UNIT)
    target = draw.tensor("target", x.shape, domain=UNIT)
    # PyTorch refuses a weight that requires a gradient.
    weight = draw.tensor("weight", draw.broadcast("weight", x.shape), domain=WEIGHTS, grad=False, optional=True)
    return call(x, target, weight, **loss_reduction(draw))


def _gaussian_nll(x: Array, target: Array, var: Any, full: bool = False, eps: float = 1e-6) -> Array:
    constant, var = math.log(2 * math.pi) if full else 0.0, np.maximum(var, eps)
    if var.ndim == x.ndim - 1:
        var = var[..., None]
    return (np.log(var) + (x - target) ** 2 / var + constant) / 2


@opinfo(
    F.gaussian_nll_loss,
    numpy=reducing_losses(_gaussian_nll),
    invalid={"negative variance": call(shaped(2), shaped(2), -torch.ones(2))},
)
def gaussian_nll_loss(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, domain=FINITE)
    target, eps = draw.tensor("target", x.shape, domain=FINITE), draw.option("eps", 0.01)
    shapes = {"same": x.shape, "column": (*x.shape[:-1], 1), "rows": x.shape[:-1]} if x.ndim else {"same": ()}
    form = draw.choice("var_is", ("positive", "clamped", "scalar"))
    if form == "scalar":
        var = draw.choice("var", (2.0, 0.0))
    else:
        # Autograd is documented to ignore the clamp, so below eps the gradient is not the derivative.
        domain = POSITIVE if form == "positive" else WEIGHTS
        var = draw.tensor("var", draw.choice("var", shapes), domain=domain, grad=form == "positive")
    return call(x, target, var, full=draw.flag("full"), eps=eps, **loss_reduction(draw, legacy=False))


@opinfo(
    F.margin_ranking_loss,
    numpy=reducing_losses(lambda x, y, target, margin=0: np.maximum(margin - target * (x - y), 0)),
)
def margin_ranking_loss(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=REAL)
    return call(
        x,
        draw.tensor("y", x.shape),
        _signs(draw, x.shape),
        margin=draw.option("margin", 0.5, 2.0),
        **loss_reduction(draw),
    )


def _rows(draw: Draw, *names: str, domain: Domain = FINITE) -> list[TensorSpec]:
    draw.dtype(FLOATS)
    batch = ["batch"] if draw.choice("batched", (True, False)) else []
    shape = extents(draw, *batch, "features", small=7, longest=1025)
    return [draw.tensor(name, shape, domain=domain) for name in names]


def _cosine_embedding(x: Array, y: Array, target: Array, margin: float = 0) -> Array:
    cosine = (x * y).sum(-1) / np.sqrt(((x * x).sum(-1) + 1e-12) * ((y * y).sum(-1) + 1e-12))
    return np.where(target > 0, 1 - cosine, np.maximum(cosine - margin, 0))


@opinfo(F.cosine_embedding_loss, numpy=reducing_losses(_cosine_embedding))
def cosine_embedding_loss(draw: Draw) -> Call:
    draw.dtype(REAL + BOOL)
    # The product of two sums of huge squares overflows.
    x, y = _rows(draw, "x", "y", domain=MODERATE)
    draw.require(x.shape[-1] > 1)  # The cosine of two numbers is constant, and its derivatives are rounding noise.
    return call(x, y, _signs(draw, x.shape[:-1]), margin=draw.option("margin", 0.5, -0.25), **loss_reduction(draw))


def _triplet(
    anchor: Array, near: Array, far: Array, margin: float = 1, p: float = 2, eps: float = 1e-6, swap: bool = False
) -> Array:
    def distance(x: Array, y: Array) -> Array:
        return np.linalg.norm(x - y + eps, p, -1)

    apart = np.minimum(distance(anchor, far), distance(near, far)) if swap else distance(anchor, far)
    return np.maximum(margin + distance(anchor, near) - apart, 0)


@opinfo(F.triplet_margin_loss, numpy=reducing_losses(_triplet))
def triplet_margin_loss(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    options = {"margin": draw.option("margin", 0.5), "p": draw.option("p", 1.0, 3.0), "eps": draw.option("eps", 0.25)}
    # The margin is lost in the difference of two large distances.
    rows = _rows(draw, "anchor", "near", "far", domain=MODERATE)
    draw.require(rows[0].shape[-1] > 1)  # Between two equal numbers, the second derivative is rounding noise over eps.
    return call(*rows, **options, swap=draw.flag("swap"), **loss_reduction(draw))


def _multi_margin(x: Array, target: Array, p: int = 1, margin: float = 1, weight: Any = None) -> Array:
    others = np.arange(x.shape[-1]) != target[..., None]
    hinges = np.maximum(margin - np.take_along_axis(x, target[..., None], -1) + x, 0) ** p
    return (hinges * others).mean(-1) * (1 if weight is None else weight[target])


@opinfo(
    F.multi_margin_loss,
    numpy=reducing_losses(_multi_margin),
    invalid={"third power": call(shaped(1, 2), torch.tensor([0]), p=3)},
)
def multi_margin_loss(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    (x,) = _rows(draw, "x")
    options = {"p": draw.option("p", 1, 2), "margin": draw.option("margin", 0.5), "weight": class_weights(draw, x)}
    return call(x, draw.index("target", x.shape[:-1], below=x.shape[-1]), **options, **loss_reduction(draw))


def _multilabel_soft_margin(x: Array, target: Array, weight: Any = 1) -> Array:
    return logistic_loss(x, target, weight, reduction="none").mean(-1)


@opinfo(F.multilabel_soft_margin_loss, numpy=reducing_losses(_multilabel_soft_margin))
def multilabel_soft_margin_loss(draw: Draw) -> Call:
    (x,) = _rows(draw, "x")
    return call(
        x, draw.tensor("target", x.shape, domain=UNIT), class_weights(draw, x, grad=True), **loss_reduction(draw)
    )


OPS = [
    _loss(F.smooth_l1_loss, _smooth_l1, ANY, ANY, beta=(0.5, 2.0, 0.0)),
    _loss(F.soft_margin_loss, lambda x, target: np.logaddexp(0, -x * target), ANY, _SIGNS),
    _loss(F.hinge_embedding_loss, _hinge, ANY, _SIGNS, margin=(0.5, 2.0)),
    _weighted_loss(F.mse_loss, lambda x, target: (x - target) ** 2, FLOATS),
    _weighted_loss(F.l1_loss, lambda x, target: np.abs(x - target), INEXACT),
]
