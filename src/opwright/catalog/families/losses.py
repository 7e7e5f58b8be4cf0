"""Losses of elements, pairs and triplets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, Function, as_exact
from opwright.catalog.families._layers import extents
from opwright.catalog.families._losses import loss_reduction, reduced, reducing_losses
from opwright.catalog.families._scipy import special
from opwright.catalog.families.class_losses import class_weights
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import ANY, FINITE, MODERATE, POSITIVE, UNIT, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, FULL_FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped


def logistic_loss(x: Array, target: Array, weight: Any = 1, pos_weight: Any = 1, **how: Any) -> Array:
    losses = pos_weight * target * np.logaddexp(0, -x) + (1 - target) * np.logaddexp(0, x)
    return reduced(losses * weight, x.size, **how)


@opinfo(F.binary_cross_entropy_with_logits, numpy=logistic_loss, invalid={"other shape": call(shaped(2, 3), shaped(3))})
def binary_cross_entropy_with_logits(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, domain=FINITE)
    target, shape = draw.tensor("target", x.shape, domain=UNIT), draw.broadcast("weights", x.shape)
    weights = {
        name: draw.tensor(name, shape, domain=POSITIVE, grad=False, optional=True) for name in ("weight", "pos_weight")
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
    return as_exact(draw.tensor("target", shape, domain=_SIGNS))


def _weighted_loss(fn: Function, losses: Function) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=FLOATS)
        target, weight = draw.tensor("target", x.shape), draw.tensor("weight", x.shape, domain=POSITIVE, optional=True)
        return call(x, target, weight=weight, **loss_reduction(draw))

    def reference(x: Array, target: Array, weight: Any = 1, **how: Any) -> Array:
        return reduced(losses(x, target) * weight, (np.ones_like(x) * weight).sum(), **how)

    return OpInfo(fn, inputs, numpy=reference)


def _huber(x: Array, target: Array, delta: float = 1) -> Array:
    gap = np.abs(x - target)
    return np.where(gap < delta, gap**2 / 2, delta * (gap - delta / 2))


@opinfo(F.huber_loss, numpy=reducing_losses(lambda x, target, weight=1, delta=1: weight * _huber(x, target, delta)))
def huber_loss(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    target, weight = draw.tensor("target", x.shape), draw.tensor("weight", x.shape, domain=POSITIVE, optional=True)
    return call(x, target, weight=weight, delta=draw.option("delta", 0.5, 2.0), **loss_reduction(draw, legacy=False))


def _smooth_l1(x: Array, target: Array, beta: float = 1) -> Array:
    return _huber(x, target, beta) / beta if beta else np.abs(x - target)


def _poisson_nll(x: Array, target: Array, log_input: bool = True, full: bool = False, eps: float = 1e-8) -> Array:
    stirling = np.where(target > 1, target * np.log(target) - target + np.log(2 * np.pi * target) / 2, 0)
    return (np.exp(x) - target * x if log_input else x - target * np.log(x + eps)) + full * stirling


def _kl_div(x: Array, target: Array, log_target: bool = False) -> Array:
    return np.exp(target) * (target - x) if log_target else special.xlogy(target, target) - target * x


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
    # At 0 and 1 the gradient is capped on purpose, so it is checked only inside.
    inside = draw.choice("inside", (True, False))
    x = draw.tensor("x", dtypes=FLOATS, domain=Domain(0.0625, 0.9375, finite=True) if inside else UNIT, grad=inside)
    target = draw.tensor("target", x.shape, domain=UNIT, grad=inside)
    return call(
        x, target, draw.tensor("weight", x.shape, domain=POSITIVE, grad=False, optional=True), **loss_reduction(draw)
    )


def _gaussian_nll(x: Array, target: Array, var: Array, full: bool = False, eps: float = 1e-6) -> Array:
    constant = math.log(2 * math.pi) if full else 0.0
    return (np.log(var) + (x - target) ** 2 / var + constant) / 2


@opinfo(
    F.gaussian_nll_loss,
    numpy=reducing_losses(_gaussian_nll),
    invalid={"negative variance": call(shaped(2), shaped(2), -torch.ones(2))},
)
def gaussian_nll_loss(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, domain=MODERATE)
    target, var = draw.tensor("target", x.shape, domain=MODERATE), draw.tensor("var", x.shape, domain=POSITIVE)
    return call(
        x, target, var, full=draw.flag("full"), eps=draw.option("eps", 0.01), **loss_reduction(draw, legacy=False)
    )


@opinfo(
    F.margin_ranking_loss,
    numpy=reducing_losses(lambda x, y, target, margin=0: np.maximum(margin - target * (x - y), 0)),
)
def margin_ranking_loss(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    return call(
        x,
        draw.tensor("y", x.shape),
        _signs(draw, x.shape),
        margin=draw.option("margin", 0.5, 2.0),
        **loss_reduction(draw),
    )


def _rows(draw: Draw, *names: str) -> list[TensorSpec]:
    draw.dtype(FLOATS)
    batch = ["batch"] if draw.choice("batched", (True, False)) else []
    shape = extents(draw, *batch, "features", small=7, longest=1025)
    return [draw.tensor(name, shape, domain=replace(MODERATE, nonzero=True)) for name in names]


def _cosine_embedding(x: Array, y: Array, target: Array, margin: float = 0) -> Array:
    cosine = (x * y).sum(-1) / np.sqrt(((x * x).sum(-1) + 1e-12) * ((y * y).sum(-1) + 1e-12))
    return np.where(target > 0, 1 - cosine, np.maximum(cosine - margin, 0))


@opinfo(F.cosine_embedding_loss, numpy=reducing_losses(_cosine_embedding))
def cosine_embedding_loss(draw: Draw) -> Call:
    x, y = _rows(draw, "x", "y")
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
    options = {"margin": draw.option("margin", 0.5), "p": draw.option("p", 1.0, 3.0), "eps": draw.option("eps", 0.25)}
    return call(*_rows(draw, "anchor", "near", "far"), **options, swap=draw.flag("swap"), **loss_reduction(draw))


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
    return call(x, draw.tensor("target", x.shape, domain=UNIT), class_weights(draw, x), **loss_reduction(draw))


OPS = [
    _loss(F.smooth_l1_loss, _smooth_l1, ANY, ANY, beta=(0.5, 2.0, 0.0)),
    _loss(F.soft_margin_loss, lambda x, target: np.logaddexp(0, -x * target), FINITE, _SIGNS),
    _loss(F.hinge_embedding_loss, _hinge, ANY, _SIGNS, margin=(0.5, 2.0)),
    _loss(F.kl_div, _kl_div, FINITE, Domain(0.0625, 1, finite=True), log_target=(False, True)),
    _loss(
        F.poisson_nll_loss, _poisson_nll, POSITIVE, POSITIVE, log_input=(False, True), full=(False, True), eps=(0.5,)
    ),
    _weighted_loss(F.mse_loss, lambda x, target: (x - target) ** 2),
    _weighted_loss(F.l1_loss, lambda x, target: np.abs(x - target)),
]
