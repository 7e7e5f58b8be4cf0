"""Losses over classes."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, as_exact
from opwright.catalog.families._layers import extents, spatial
from opwright.catalog.families._losses import loss_reduction, reduced
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, FINITE, MODERATE, POSITIVE, UNIT, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, FULL_FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped

_IGNORED = -100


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
    return reduced(np.where(kept, losses, 0), (weight[classes] * kept).sum(), **how)


def _cross_entropy(x: Array, target: Array, weight: Any = 1, label_smoothing: float = 0, **how: Any) -> Array:
    axis = min(1, x.ndim - 1)
    shifted = x - x.max(axis, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    if target.dtype.kind == "i":
        return _nll_loss(logs, target, weight, label_smoothing=label_smoothing, **how)
    smoothed = target * (1 - label_smoothing) + label_smoothing / x.shape[axis]
    losses = -(_classes_last(logs * smoothed) * weight).sum(-1)
    return reduced(losses, losses.size, **how)


def _scores(draw: Draw) -> Shape:
    """One sample's classes, a batch of those, or a batch of images of them."""
    draw.dtype(FLOATS)
    rank = draw.choice("rank", (2, 1, 3, 4, 5))
    return extents(draw, *(["classes"] if rank == 1 else ["batch", "classes", *spatial(rank - 2)]), empty=["batch"])


def _class_count(x: TensorSpec) -> int:
    return x.shape[min(1, x.ndim - 1)]


def class_weights(draw: Draw, x: TensorSpec) -> TensorSpec:
    return draw.tensor("weight", (_class_count(x),), domain=POSITIVE, grad=False, optional=True)


def _labelled(draw: Draw, x: TensorSpec, **options: Any) -> Call:
    """A call with a class for each sample. Some samples may carry the label that is ignored."""
    ignored, shape = draw.option("ignore_index", 0, -1), (*x.shape[:1], *x.shape[2:])[: x.ndim - 1]
    target = draw.index("target", shape, below=_class_count(x), negative=draw.choice("some_ignored", (False, True)))
    pick, label = target.build, _IGNORED if ignored is OMIT else ignored
    assert pick is not None
    target = replace(target, build=lambda uniform: torch.where(pick(uniform) < 0, label, pick(uniform)))
    return call(x, target, class_weights(draw, x), ignore_index=ignored, **options, **loss_reduction(draw))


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
    target, reduction = draw.tensor("target", x.shape, domain=UNIT), loss_reduction(draw)
    return call(x, target, class_weights(draw, x), label_smoothing=smoothing, **reduction)


def _ctc_loss(
    log_probs: Array,
    targets: Array,
    times: Any,
    lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Array:
    losses = np.empty(len(targets), log_probs.dtype)
    for n, target in enumerate(targets):
        states = np.insert(target[: lengths[n]], range(lengths[n] + 1), blank)
        may_skip, paths = (
            states != np.pad(states, (2, 0), constant_values=blank)[:-2],
            np.where(np.arange(len(states)) == 0, 0, -np.inf),
        )
        for step in log_probs[: times[n], n]:
            earlier = np.pad(paths, (2, 0), constant_values=-np.inf)
            paths = (
                np.logaddexp.reduce([paths, earlier[1:-1], np.where(may_skip, earlier[:-2], -np.inf)]) + step[states]
            )
        losses[n] = -np.logaddexp.reduce(paths[-2:])
    return reduced(losses / np.array(lengths) if reduction == "mean" else losses, len(losses), reduction)


@opinfo(F.ctc_loss, numpy=_ctc_loss)
def ctc_loss(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    batch, length, blank = draw.extent("batch", 1, 3), draw.extent("length", 1, 3), draw.option("blank", 0, 4)
    scores = draw.tensor("x", (2 * length + 2, batch, 5), domain=MODERATE, build=lambda x: x.log_softmax(-1))
    targets = as_exact(draw.tensor("targets", (batch, length), dtype=torch.int64, domain=Domain(1, 3)))
    times, lengths = [2 * length + 2 - n for n in range(batch)], [max(1, length - n) for n in range(batch)]
    return call(
        scores,
        targets,
        times,
        lengths,
        blank=blank,
        zero_infinity=draw.flag("zero_infinity"),
        **loss_reduction(draw, legacy=False),
    )
