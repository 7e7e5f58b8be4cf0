"""Normalization, embeddings and dropout, with their backward overloads."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opwright.catalog.aten._borrowing import aten, like
from opwright.catalog.families._common import Array
from opwright.catalog.families._layers import extents
from opwright.catalog.families.embeddings import embedding_bag_of
from opwright.catalog.families.indexing import INDEX_DTYPES
from opwright.catalog.families.native_norms import batch_norm_arguments, native_batch_norm_of, without_mode
from opwright.catalog.families.normalization import group_norm_of, layer_norm_of, moments, per_channel
from opwright.catalog.families.sampling import dropout_cdf, many
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import FINITE, MODERATE, POSITIVE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, INEXACT
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec
from opwright.judge.base import Both, Judge, Leading, by_case, uninitialised
from opwright.judge.bound import close
from opwright.judge.distribution import distribution
from opwright.judge.properties import properties


def _with_statistics(out: Array, x: Array, axes: Sequence[int], eps: float, shape: Any = None) -> tuple[Array, ...]:
    """A norm's output, then the mean and the inverse deviation that its backward needs."""
    mean, variance = moments(x, axes)
    return out, *(part.reshape(shape or mean.shape) for part in (mean, 1 / np.sqrt(variance + eps)))


def _given(weight: Any, bias: Any) -> tuple[Any, Any]:
    return 1 if weight is None else weight, 0 if bias is None else bias


#: Narrows a norm to inputs whose statistics are defined.
_PLAIN = "x.values!=nan|inf|neginf,length!=0,x!=0|0x*|*x0|*x0x*"


def _layer_norm(x: Array, shape: Shape, weight: Any, bias: Any, eps: float) -> tuple[Array, ...]:
    return _with_statistics(layer_norm_of(x, shape, *_given(weight, bias), eps), x, range(-len(shape), 0), eps)


def _layer_arguments(x: TensorSpec, shape: Shape, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Call:
    return call(x, shape, weight, bias, eps)


def _group_norm(
    x: Array, weight: Any, bias: Any, batch: int, channels: int, image: int, groups: int, eps: float
) -> tuple[Array, ...]:
    out = group_norm_of(x, groups, *_given(weight, bias), eps)
    return _with_statistics(out, x.reshape(batch, groups, -1), [2], eps, (batch, groups))


def _group_arguments(x: TensorSpec, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Call:
    return call(replace(x, only_contiguous=True), weight, bias, *x.shape[:2], math.prod(x.shape[2:]), groups, eps)


def _without_running_statistics(*args: Any, **kwargs: Any) -> Call:
    x, weight, bias, _, _, *options = batch_norm_arguments(*args, **kwargs).args
    return call(x, weight, bias, *options)


def _output_mask(draw: Draw, *possible: object) -> list[bool]:
    """Which of three gradients are wanted. The first always may be."""
    wanted = draw.choice("wanted", {"all": (1, 1, 1), "input": (1, 0, 0), "parameters": (0, 1, 1)})
    mask = [bool(want and present) for want, present in zip(wanted, (True, *possible), strict=True)]
    draw.require(any(mask))
    return mask


def _saved(draw: Draw, x: TensorSpec, rows: Shape, shape: Shape) -> list[TensorSpec]:
    """The mean and the inverse deviation of `x`, seen as so many `rows`."""
    builds = {
        "mean": lambda _, x: x.reshape(*rows, -1).mean(-1).view(shape),
        "rstd": lambda _, x: (x.reshape(*rows, -1).var(-1, correction=0) + 0.25).rsqrt().view(shape),
    }
    return [
        draw.tensor(name, shape, domain=MODERATE, build=build, uses=[x], grad=False, contiguous=True)
        for name, build in builds.items()
    ]


def _norm_backward(scaled_grad: Array, normalised: Array, rstd: Array, axes: Any) -> Array:
    along = (scaled_grad * normalised).mean(axes, keepdims=True)
    return rstd * (scaled_grad - scaled_grad.mean(axes, keepdims=True) - normalised * along)


def _layer_norm_backward(
    grad: Array, x: Array, shape: Shape, mean: Array, rstd: Array, weight: Any, bias: Any, mask: list[bool]
) -> list[Array]:
    normalised, leading = (x - mean) * rstd, tuple(range(x.ndim - len(shape)))
    for_input = _norm_backward(grad * _given(weight, bias)[0], normalised, rstd, tuple(range(-len(shape), 0)))
    return list(itertools.compress([for_input, (grad * normalised).sum(leading), grad.sum(leading)], mask))


@opinfo(aten.native_layer_norm_backward.default, numpy=_layer_norm_backward)
def layer_norm_backward(draw: Draw) -> Call:
    # Its derivative in `x` assumes that the statistics move along. `second_grad` of layer_norm covers that.
    x = draw.tensor("x", dtypes=FLOATS, rank=(1, 5), nonempty=True, max_size=4099, domain=MODERATE, grad=False)
    count = draw.integer("dims", 1, x.ndim)
    mean, rstd = _saved(draw, x, x.shape[:-count], x.shape[:-count] + (1,) * count)
    # Forward mode computes the statistics anew, which matches the saved ones only if those are not rounded.
    unrounded = x.dtype == torch.float64
    weight, bias = (
        draw.tensor(name, x.shape[-count:], domain=MODERATE, grad=unrounded, optional=True) or None
        for name in ("weight", "bias")
    )
    grad = draw.tensor("grad", x.shape, domain=FINITE, grad=unrounded)
    return call(grad, x, x.shape[-count:], mean, rstd, weight, bias, _output_mask(draw, weight, bias))


def _group_norm_backward(
    grad: Array,
    x: Array,
    mean: Array,
    rstd: Array,
    weight: Any,
    batch: int,
    channels: int,
    image: int,
    groups: int,
    mask: list[bool],
) -> list[Array]:
    normalised = (x.reshape(batch, groups, -1) - mean[..., None]) * rstd[..., None]
    scaled = (grad * per_channel(_given(weight, None)[0], x)).reshape(normalised.shape)
    others, for_input = (0, *range(2, x.ndim)), _norm_backward(scaled, normalised, rstd[..., None], 2).reshape(x.shape)
    return list(
        itertools.compress([for_input, (grad * normalised.reshape(x.shape)).sum(others), grad.sum(others)], mask)
    )


@opinfo(aten.native_group_norm_backward.default, numpy=_group_norm_backward)
def group_norm_backward(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    batch, groups, members, width = extents(draw, "batch", "groups", "members", "width", longest=1025)
    shape = (batch, groups * members, width)
    grad, x = (draw.tensor(name, shape, domain=MODERATE, contiguous=True) for name in ("grad", "x"))
    mean, rstd = _saved(draw, x, (batch, groups), (batch, groups))
    weight = draw.tensor("weight", shape[1:2], domain=MODERATE, contiguous=True, optional=True) or None
    return call(grad, x, mean, rstd, weight, *shape, groups, _output_mask(draw, weight, weight))


def _embedding_backward(grad: Array, index: Array, rows: int, padding_idx: int, by_frequency: bool) -> Array:
    out = np.zeros((rows, grad.shape[-1]), grad.dtype)
    np.add.at(out, index[index != padding_idx], grad[index != padding_idx])
    return out / np.bincount(index.ravel(), minlength=rows).clip(1)[:, None].astype(out.dtype) if by_frequency else out


@opinfo(aten.embedding_dense_backward.default, numpy=_embedding_backward)
def embedding_backward(draw: Draw) -> Call:
    draw.dtype(INEXACT)
    count, rows, features = extents(draw, "count", "rows", "features", empty=["count"], small=7, longest=1025)
    index = draw.index(
        "index", draw.choice("index_shape", {"1d": (count,), "2d": (2, count)}), below=rows, dtypes=INDEX_DTYPES
    )
    options = draw.choice("padding_idx", (-1, 0)), draw.choice("scale_grad_by_freq", (False, True))
    return call(draw.tensor("grad", (*index.shape, features)), replace(index, bound=None), rows, *options)


_BAG_MODES = ("sum", "mean", "max")


def _bag_arguments(
    index: TensorSpec, table: TensorSpec, offsets: TensorSpec, mode: str = "mean", **options: Any
) -> Call:
    padding = {"padding_idx": options.pop("padding_idx") % table.shape[0]} if "padding_idx" in options else {}
    index, offsets = (replace(each, only_contiguous=True) for each in (index, offsets))
    return call(table, index, offsets, mode=_BAG_MODES.index(mode), **padding, **options)


def _embedding_bag(table: Array, index: Array, offsets: Array, mode: int, **options: Any) -> Array:
    return embedding_bag_of(index, table, offsets, _BAG_MODES[mode], **options)


def _dropout_claims(out: list, x: torch.Tensor, p: float, train: Any) -> dict:
    share = 1.0 if train is False else 1 - p
    kept = out[1].flatten().double()
    # By Hoeffding's inequality, a right sampler strays further less than once in 1e10 times.
    allowed = 4 / max(len(kept), 1) ** 0.5 if 0 < share < 1 else 0
    return {
        "the mask tells what was kept": (out[1], out[0] != 0),
        "what is kept is scaled": (out[0], x * out[1] / (share or 1)),
        "the share that is dropped is p": ((kept.mean() - share).abs() > allowed, False),
    }


def _dropout_judge(drawn: Mapping[str, Any]) -> Judge:
    # Complex numbers have no distribution function.
    has_cdf = drawn["train"] is not False and 0 < drawn["p"] < 1 and not drawn["dtype"].is_complex
    return Both(distribution(dropout_cdf) if has_cdf else uninitialised, properties(_dropout_claims))


# The reference gives only the shapes.
@opinfo(aten.native_dropout.default, numpy=lambda x, p, train: (x, x != 0), judge=by_case(_dropout_judge))
def native_dropout(draw: Draw) -> Call:
    # Only an element that is not zero shows whether it was kept.
    x = draw.tensor("x", many(draw), dtypes=INEXACT, domain=POSITIVE)
    return call(x, draw.choice("p", (0.5, 0.25, 0.875, 0.0, 1.0)), draw.choice("train", (True, None, False)))


OPS = [
    like(aten.native_layer_norm.default, f"layer_norm[{_PLAIN}]", _layer_arguments, numpy=_layer_norm),
    like(
        aten.native_group_norm.default,
        f"group_norm[{_PLAIN},x.layout=contiguous,weight.layout=contiguous,bias.layout=contiguous]",
        _group_arguments,
        numpy=_group_norm,
    ),
    like(
        aten._native_batch_norm_legit.default,
        f"batch_norm[{_PLAIN},training=True,tracks=True]",
        batch_norm_arguments,
        numpy=native_batch_norm_of,
    ),
    like(
        aten._native_batch_norm_legit.no_stats,
        f"batch_norm[{_PLAIN},training=True,tracks=False]",
        _without_running_statistics,
        numpy=lambda x, weight, bias, *options: native_batch_norm_of(x, weight, bias, None, None, *options),
    ),
    like(
        aten._native_batch_norm_legit_no_training.default,
        "batch_norm[length!=0,training=omitted]",
        without_mode,
        numpy=lambda x, weight, bias, mean, var, *options: native_batch_norm_of(
            x, weight, bias, mean, var, False, *options
        ),
    ),
    like(
        aten.embedding.default,
        "embedding[renorms=False,padding_idx!=-1]",
        lambda index, table, **options: call(table, index, **options),
        numpy=lambda table, index, **_: table[index],
    ),
    # Its other outputs are bookkeeping for its own backward, and differ between kernels.
    like(
        aten._embedding_bag.default,
        "embedding_bag[renorms=False,ragged=True,index.layout=contiguous,offsets.layout=contiguous]",
        _bag_arguments,
        numpy=_embedding_bag,
        judge=Leading(close),
    ),
]
