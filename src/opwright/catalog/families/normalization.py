"""Normalization layers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array
from opwright.catalog.families._layers import extents, spatial
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, FINITE, MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, HALVES, INEXACT
from opwright.inputs.spec import TensorSpec, shaped

_VARIANCE = Domain(low=0, finite=True)


def _mean(x: Array, axes: Sequence[int]) -> Array:
    return x.sum(tuple(axes), keepdims=True) / math.prod(x.shape[axis] for axis in axes)


def moments(x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    mean = _mean(x, axes)
    return mean, _mean((x - mean) ** 2, axes)


def _standardize(x: Array, axes: Sequence[int], eps: float) -> Array:
    mean, variance = moments(x, axes)
    return (x - mean) / np.sqrt(variance + eps)


def per_channel(values: Any, x: Array) -> Any:
    return values.reshape(values.shape + (1,) * (x.ndim - 2)) if isinstance(values, Array) else values


def _parameter_dtype(draw: Draw) -> torch.dtype:
    """Mixed precision keeps a layer's parameters in float32."""
    dtype = draw.dtype()
    return (dtype in HALVES and draw.option("parameters", torch.float32)) or dtype


def _affine(draw: Draw, shape: Sequence[int], dtype: torch.dtype) -> dict[str, TensorSpec]:
    return {name: draw.tensor(name, shape, dtype=dtype, domain=MODERATE, optional=True) for name in ("weight", "bias")}


def _normalize(x: Array, p: float = 2, dim: Any = 1, eps: float = 1e-12) -> Array:
    size = np.abs(np.atleast_1d(x))
    norm = size.max(dim, keepdims=True) if p == math.inf else (size**p).sum(dim, keepdims=True) ** (1 / p)
    return (x / np.maximum(norm, eps)).reshape(x.shape)


@opinfo(F.normalize, numpy=_normalize, invalid={"integers": call(shaped(2, 3, dtype=torch.int64))})
def normalize(draw: Draw) -> Call:
    p = draw.option("p", 2, 1, math.inf, 1.5, 3)
    x = draw.tensor("x", dtypes=INEXACT, nonempty=p == math.inf, domain=MODERATE if p == 3 else ANY)
    dim = draw.dims("dim", of=x, also=[OMIT] if x.ndim > 1 else [])
    return call(x, p=p, dim=dim, eps=draw.option("eps", 1e-3, 2.0))


def batch_norm_of(
    x: Array,
    running_mean: Any,
    running_var: Any,
    weight: Any = 1,
    bias: Any = 0,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    mean, variance = per_channel(running_mean, x), per_channel(running_var, x)
    if training:
        mean, variance = moments(x, (0, *range(2, x.ndim)))
    if training and running_mean is not None and x.size:
        count = x.size // x.shape[1]
        running_mean[:] = (1 - momentum) * running_mean + momentum * mean.ravel()
        running_var[:] = (1 - momentum) * running_var + momentum * variance.ravel() * count / (count - 1)
    return (x - mean) / np.sqrt(variance + eps) * per_channel(weight, x) + per_channel(bias, x)


@opinfo(
    F.batch_norm,
    numpy=batch_norm_of,
    mutates=("running_mean", "running_var"),
    invalid={
        "no statistics": call(shaped(2, 3), None, None),
        "statistics of other channels": call(shaped(2, 3), shaped(4), shaped(4)),
        "one value a channel": call(shaped(1, 3), None, None, training=True),
    },
)
def batch_norm(draw: Draw) -> Call:
    dtype, training = _parameter_dtype(draw), draw.flag("training")
    updates = bool(training) and draw.choice("tracks", (False, True))
    shape = extents(draw, "batch", "channels", *spatial(draw.choice("rank", (2, 3, 4, 5)) - 2), empty=["batch"])
    draw.require(not training or math.prod(shape) != shape[1])
    # The mean of a batch with an infinity is infinite or NaN, depending on the algorithm.
    x = draw.tensor("x", shape, domain=FINITE if updates else ANY)
    mean = variance = None
    if updates or not training:
        prefix = "running_" if updates else ""
        # PyTorch refuses statistics that require a gradient.
        mean = draw.tensor(f"{prefix}mean", shape[1:2], dtype=dtype, domain=FINITE, grad=False)
        variance = draw.tensor(f"{prefix}var", shape[1:2], dtype=dtype, domain=_VARIANCE, grad=False)
    options = {"momentum": draw.option("momentum", 0.5, 0.0, 1.0), "eps": draw.option("eps", 1e-3, 0.5)}
    return call(x, mean, variance, **_affine(draw, shape[1:2], dtype), training=training, **options)


def layer_norm_of(x: Array, shape: Sequence[int], weight: Any = 1, bias: Any = 0, eps: float = 1e-5) -> Array:
    return _standardize(x, range(-len(shape), 0), eps) * weight + bias


_BAD_TRAILING_SHAPES = {"not the trailing shape": call(shaped(2, 3), (2,)), "no dimensions": call(shaped(2, 3), ())}


@opinfo(F.layer_norm, numpy=layer_norm_of, invalid=_BAD_TRAILING_SHAPES)
def layer_norm(draw: Draw) -> Call:
    x = draw.tensor("x", rank=(1, 6))
    shape = x.shape[-draw.integer("dims", 1, x.ndim) :]
    return call(x, shape, **_affine(draw, shape, _parameter_dtype(draw)), eps=draw.option("eps", 1e-3, 0.5))


def _rms_norm(x: Array, shape: Sequence[int], weight: Any = 1, eps: Any = None, *, test_dtype: torch.dtype) -> Array:
    eps = torch.finfo(torch.promote_types(test_dtype, torch.float32)).eps if eps is None else eps
    return x / np.sqrt(_mean(x * x, range(-len(shape), 0)) + eps) * weight


def _far_from_zero(x: torch.Tensor) -> torch.Tensor:
    return x + torch.where(x.real < 0, -2, 2)


@opinfo(F.rms_norm, numpy=_rms_norm, invalid=_BAD_TRAILING_SHAPES)
def rms_norm(draw: Draw) -> Call:
    dtype, eps = draw.dtype(INEXACT), draw.option("eps", 1e-6, 1e-3, 0.5)
    # The default eps depends on the dtype. So the float64 gradient holds for a narrower one only far from zero.
    same_eps = eps is not OMIT or dtype in (torch.float64, torch.complex128)
    shifted = not same_eps and draw.option("far_from_zero", True)
    grad = bool(same_eps or shifted)
    x = draw.tensor("x", rank=(1, 6), grad=grad, build=_far_from_zero if shifted else None)
    shape = x.shape[-draw.integer("dims", 1, x.ndim) :]
    return call(x, shape, weight=draw.tensor("weight", shape, domain=MODERATE, grad=grad, optional=True), eps=eps)


def group_norm_of(x: Array, groups: int, weight: Any = 1, bias: Any = 0, eps: float = 1e-5) -> Array:
    grouped = x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)
    return _standardize(grouped, [2], eps).reshape(x.shape) * per_channel(weight, x) + per_channel(bias, x)


@opinfo(F.group_norm, numpy=group_norm_of, invalid={"channels do not divide": call(shaped(2, 3, 4), 2)})
def group_norm(draw: Draw) -> Call:
    names = spatial(draw.choice("rank", (2, 3, 4, 5)) - 2)
    batch, groups, members, *rest = extents(draw, "batch", "groups", "members", *names, empty=["batch"])
    draw.require(batch * members * math.prod(rest) != 1)
    x = draw.tensor("x", (batch, groups * members, *rest))
    return call(x, groups, **_affine(draw, x.shape[1:2], _parameter_dtype(draw)), eps=draw.option("eps", 1e-3, 0.5))


def _instance_norm(
    x: Array,
    running_mean: Any = None,
    running_var: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    **affine: Any,
) -> Array:
    if not use_input_stats:
        return batch_norm_of(x, running_mean, running_var, **affine)
    if running_mean is not None:
        (mean, variance), count = moments(x, range(2, x.ndim)), math.prod(x.shape[2:])
        running_mean[:] = (1 - momentum) * running_mean + momentum * mean.mean(0).ravel()
        running_var[:] = (1 - momentum) * running_var + momentum * variance.mean(0).ravel() * count / (count - 1)
    return group_norm_of(x, x.shape[1], **affine)


@opinfo(
    F.instance_norm,
    numpy=_instance_norm,
    mutates=("running_mean", "running_var"),
    invalid={"one value an instance": call(shaped(2, 3, 1))},
)
def instance_norm(draw: Draw) -> Call:
    dtype, own = draw.dtype(FLOATS), draw.flag("use_input_stats")
    updates = own is not False and draw.option("tracks", True)
    shape = extents(draw, "batch", "channels", *spatial(draw.choice("rank", (3, 4, 5)) - 2), longest=4099)
    draw.require(math.prod(shape[2:]) > 1)
    prefix = "running_" if updates else ""
    domains = {f"{prefix}mean": FINITE, f"{prefix}var": _VARIANCE} if updates or own is False else {}
    # These follow the same rules as in batch_norm.
    statistics = [draw.tensor(name, shape[1:2], domain=domain, grad=False) for name, domain in domains.items()]
    x = draw.tensor("x", shape, domain=FINITE if updates else ANY)
    options = {"momentum": draw.option("momentum", 0.0, 0.5), "eps": draw.option("eps", 1e-3, 0.5)}
    return call(x, *statistics, **_affine(draw, shape[1:2], dtype), use_input_stats=own, **options)


def _local_response_norm(x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1) -> Array:
    squares = np.pad(x * x, [(0, 0), (size // 2, (size - 1) // 2)] + [(0, 0)] * (x.ndim - 2))
    return x / (k + alpha / size * sum(squares[:, i : i + x.shape[1]] for i in range(size))) ** beta


@opinfo(F.local_response_norm, numpy=_local_response_norm, invalid={"a matrix": call(shaped(2, 3), 2)})
def local_response_norm(draw: Draw) -> Call:
    # Images go through avg_pool3d, which has no half-precision kernel.
    x = draw.tensor("x", rank=3 if draw.dtype((*FLOATS, torch.int64)) in HALVES else (3, 5), max_size=4099)
    options = {"alpha": draw.option("alpha", 0.5), "beta": draw.option("beta", 0.5, 1.0), "k": draw.option("k", 2.0)}
    return call(x, draw.choice("size", (2, 1, 3, 5)), **options)
