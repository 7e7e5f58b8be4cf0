"""Losses over classes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import WEIGHTS, Array, as_exact, hide_lowest, maybe_hidden
from opwright.catalog.families._layers import extents, spatial
from opwright.catalog.families._losses import by_probability, loss_reduction, reduced
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import FINITE, UNIT, Domain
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
        losses = by_probability(1 - label_smoothing, losses) - label_smoothing * (x * weight).mean(-1)
    return reduced(np.where(kept, losses, 0), (weight[classes] * kept).sum(), **how)


def _cross_entropy(x: Array, target: Array, weight: Any = 1, label_smoothing: float = 0, **how: Any) -> Array:
    axis = min(1, x.ndim - 1)
    shifted = x - x.max(axis, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    if target.dtype.kind == "i":
        return _nll_loss(logs, target, weight, label_smoothing=label_smoothing, **how)
    smoothed = target * (1 - label_smoothing) + label_smoothing / x.shape[axis]
    losses = -(_classes_last(by_probability(smoothed, logs)) * weight).sum(-1)
    return reduced(losses, losses.size, **how)


def _scores(draw: Draw) -> Shape:
    """One sample's classes, a batch of those, or a batch of images of them."""
    draw.dtype(FLOATS)
    rank = draw.choice("rank", (2, 1, 3, 4, 5))
    return extents(draw, *(["classes"] if rank == 1 else ["batch", "classes", *spatial(rank - 2)]), empty=["batch"])


def _class_count(x: TensorSpec) -> int:
    return x.shape[min(1, x.ndim - 1)]


def class_weights(draw: Draw, x: TensorSpec, *, grad: bool = False) -> TensorSpec:
    """With labels for a target, PyTorch refuses weights that require a gradient."""
    return draw.tensor("weight", (_class_count(x),), domain=WEIGHTS, grad=grad, optional=True)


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
    x = maybe_hidden(draw, draw.tensor("x", _scores(draw)))
    if not soft:
        return _labelled(draw, x, label_smoothing=smoothing)
    target, reduction = draw.tensor("target", x.shape, domain=UNIT), loss_reduction(draw)
    return call(x, target, class_weights(draw, x, grad=True), label_smoothing=smoothing, **reduction)


def _ctc_loss(
    log_probs: Array,
    targets: Array,
    times: Any,
    lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Array:
    losses = np.empty(len(lengths), log_probs.dtype)
    for n, target in enumerate(targets if targets.ndim == 2 else np.split(targets, np.cumsum(lengths)[:-1])):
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
    if zero_infinity:
        losses[losses == np.inf] = 0
    return reduced(losses / np.maximum(lengths, 1) if reduction == "mean" else losses, len(losses), reduction)


def _log_probabilities(scores: torch.Tensor, hidden: bool) -> torch.Tensor:
    """The last class is never hidden, so that each step has a distribution."""
    if hidden:
        scores = torch.cat([hide_lowest(scores[..., :-1]), scores[..., -1:]], -1)
    return scores.log_softmax(-1)


@opinfo(F.ctc_loss, numpy=_ctc_loss)
def ctc_loss(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    batch, length, blank = draw.extent("batch", 1, 3), draw.extent("length", 1, 17), draw.option("blank", 0, 4)
    build = partial(_log_probabilities, hidden=bool(draw.option("hidden", True)))
    scores = draw.tensor("x", (2 * length + 2, batch, 5), domain=FINITE, build=build)
    # A target that is as long as its input has no alignment if a label repeats, and a longer one never has.
    longest = draw.choice("times", {"ample": 2 * length + 2, "tight": length, "short": length - 1})
    times, lengths = [max(0, longest - n) for n in range(batch)], [max(0, length - n) for n in range(batch)]
    shape = draw.choice("targets", {"padded": (batch, length), "joined": (sum(lengths),)})
    dtype = draw.choice("targets_dtype", (torch.int64, torch.int32))
    # The labels leave out both blanks. The kernel ignores the stride of joined ones, reads out of bounds and crashes.
    targets = as_exact(draw.tensor("targets", shape, dtype=dtype, domain=Domain(1, 3), contiguous=len(shape) == 1))
    return call(
        scores,
        targets,
        times,
        lengths,
        blank=blank,
        zero_infinity=draw.flag("zero_infinity"),
        **loss_reduction(draw, legacy=False),
    )
