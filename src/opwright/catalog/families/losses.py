"""Losses."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._layers import extents, spatial
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, FINITE, POSITIVE, UNIT
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped

Array = np.ndarray
_IGNORED = -100
_REDUCTIONS: dict[Any, dict[str, Any]] = {
    OMIT: {},
    **{name: {"reduction": name} for name in ("none", "sum", "mean")},
    "legacy_sum": {"size_average": False},
    "legacy_none": {"reduce": False},
}


def _reduced(
    losses: Array, count: Any, reduction: str = "mean", size_average: bool = True, reduce: bool = True
) -> Array:
    if reduction == "none" or not reduce:
        return losses
    return losses.sum() if reduction == "sum" or not size_average else losses.sum() / count


def _classes_last(x: Array) -> Array:
    return np.moveaxis(x, min(1, x.ndim - 1), -1)


def _nll_loss(
    x: Array, target: Array, weight: Any = 1, ignore_index: int = _IGNORED, label_smoothing: float = 0, **how: Any
) -> Array:
    x, kept = _classes_last(x), target != ignore_index
    weight, classes = np.ones(x.shape[-1], x.dtype) * weight, np.where(kept, target, 0)
    losses = -np.take_along_axis(x, classes[..., None], -1)[..., 0] * weight[classes]
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * (x * weight).mean(-1)
    return _reduced(np.where(kept, losses, 0), (weight[classes] * kept).sum(), **how)


def _cross_entropy(x: Array, target: Array, weight: Any = 1, label_smoothing: float = 0, **how: Any) -> Array:
    axis = min(1, x.ndim - 1)
    shifted = x - x.max(axis, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    if target.dtype.kind == "i":
        return _nll_loss(logs, target, weight, label_smoothing=label_smoothing, **how)
    smoothed = target * (1 - label_smoothing) + label_smoothing / x.shape[axis]
    losses = -(_classes_last(logs * smoothed) * weight).sum(-1)
    return _reduced(losses, losses.size, **how)


def _scores(draw: Draw) -> Shape:
    """One sample's classes, a batch of those, or a batch of images of them."""
    draw.dtype(FLOATS)
    rank = draw.choice("rank", (2, 1, 3, 4, 5))
    return extents(draw, *(["classes"] if rank == 1 else ["batch", "classes", *spatial(rank - 2)]), empty=["batch"])


def _class_count(x: TensorSpec) -> int:
    return x.shape[min(1, x.ndim - 1)]


def _class_weights(draw: Draw, x: TensorSpec) -> TensorSpec:
    return draw.tensor("weight", (_class_count(x),), domain=POSITIVE, grad=False, optional=True)


def _labelled(draw: Draw, x: TensorSpec, **options: Any) -> Call:
    """A call with a class for each sample. Some samples may carry the label that is ignored."""
    ignored, shape = draw.option("ignore_index", 0, -1), (*x.shape[:1], *x.shape[2:])[: x.ndim - 1]
    target = draw.index("target", shape, below=_class_count(x), negative=draw.choice("some_ignored", (False, True)))
    pick, label = target.build, _IGNORED if ignored is OMIT else ignored
    assert pick is not None
    target = replace(target, build=lambda uniform: torch.where(pick(uniform) < 0, label, pick(uniform)))
    return call(
        x, target, _class_weights(draw, x), ignore_index=ignored, **options, **draw.choice("reduction", _REDUCTIONS)
    )


_BAD_LABELS = {
    "negative class": call(shaped(2, 3), torch.tensor([0, -1])),
    "weights of other classes": call(shaped(2, 3), torch.tensor([0, 1]), shaped(2)),
}


@opinfo(F.nll_loss, numpy=_nll_loss, invalid=_BAD_LABELS)
def nll_loss(draw: Draw) -> Call:
    return _labelled(draw, draw.tensor("x", _scores(draw)))


@opinfo(
    F.cross_entropy,
    numpy=_cross_entropy,
    invalid={**_BAD_LABELS, "smoothing above one": call(shaped(2, 3), torch.tensor([0, 1]), label_smoothing=1.5)},
)
def cross_entropy(draw: Draw) -> Call:
    smoothing, soft = draw.option("label_smoothing", 0.0, 0.1, 1.0), draw.choice("probabilities", (False, True))
    # A class of probability zero may or may not be multiplied by its infinite logarithm.
    x = draw.tensor("x", _scores(draw), domain=FINITE if soft or smoothing else ANY)
    if not soft:
        return _labelled(draw, x, label_smoothing=smoothing)
    target, reduction = draw.tensor("target", x.shape, domain=UNIT), draw.choice("reduction", _REDUCTIONS)
    return call(x, target, _class_weights(draw, x), label_smoothing=smoothing, **reduction)


def _mse_loss(x: Array, target: Array, weight: Any = None, **how: Any) -> Array:
    losses = (x - target) ** 2
    return _reduced(losses, losses.size, **how) if weight is None else _reduced(losses * weight, weight.sum(), **how)


@opinfo(F.mse_loss, numpy=_mse_loss)
def mse_loss(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    target, weight = draw.tensor("target", x.shape), draw.tensor("weight", x.shape, domain=POSITIVE, optional=True)
    return call(x, target, weight=weight, **draw.choice("reduction", _REDUCTIONS))


def _logistic_loss(x: Array, target: Array, weight: Any = 1, pos_weight: Any = 1, **how: Any) -> Array:
    losses = pos_weight * target * np.logaddexp(0, -x) + (1 - target) * np.logaddexp(0, x)
    return _reduced(losses * weight, x.size, **how)


@opinfo(
    F.binary_cross_entropy_with_logits, numpy=_logistic_loss, invalid={"other shape": call(shaped(2, 3), shaped(3))}
)
def binary_cross_entropy_with_logits(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, domain=FINITE)
    target, shape = draw.tensor("target", x.shape, domain=UNIT), draw.broadcast("weights", x.shape)
    weights = {
        name: draw.tensor(name, shape, domain=POSITIVE, grad=False, optional=True) for name in ("weight", "pos_weight")
    }
    return call(x, target, **weights, **draw.choice("reduction", _REDUCTIONS))
