"""Batch, layer and group normalisation."""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax

from opwright.xla._lowerings._shared import Array, Ints, along, wide
from opwright.xla._table import lowers

Optional = Array | None


def _moments(x: Array, axes: Any) -> tuple[Array, Array]:
    mean = x.mean(axes, keepdims=True)
    return mean, jnp.square(x - mean).mean(axes, keepdims=True)


def _affine(x: Array, weight: Optional, bias: Optional, axis: int | None = None) -> Array:
    def fitted(each: Array) -> Array:
        return wide(each) if axis is None else along(wide(each), axis, x.ndim)

    x = x if weight is None else x * fitted(weight)
    return x if bias is None else x + fitted(bias)


def _shaped(outs: Any, *results: Array) -> list[Optional]:
    """A statistic that torch leaves empty stays so."""
    pairs = zip(outs, results, strict=True)
    return [out and (jnp.zeros(out.shape) if 0 in out.shape else result.reshape(out.shape)) for out, result in pairs]


@lowers("_native_batch_norm_legit_functional")
def _batch_norm(
    outs: Any,
    x: Array,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Optional]:
    x, running = wide(x), [wide(each) for each in (running_mean, running_var) if each is not None]
    if training:
        axes, count = (0, *range(2, x.ndim)), x.size // x.shape[1]
        # Eager sums in float64. Centring twice removes the rounding of a large mean as well.
        first = jnp.nan_to_num(x.mean(axes, keepdims=True), posinf=0, neginf=0)
        rest, var = _moments(x - first, axes)
        mean, centred = first + rest, x - first - rest
        seen = mean.ravel(), var.ravel() * count / (count - 1.0 or jnp.nan)
        running = [old * (1 - momentum) + new * momentum for old, new in zip(running, seen, strict=False)]
    else:
        mean, var = (along(each, 1, x.ndim) for each in running)
        centred = x - mean
    scale = lax.rsqrt(var + eps)
    results = _affine(centred * scale, weight, bias, 1), mean, scale, *running
    return _shaped(outs, *results[: len(outs)])


@lowers("_native_batch_norm_legit_no_training")
def _with_running_statistics(
    outs: Any, x: Array, weight: Optional, bias: Optional, mean: Array, var: Array, *rest: float
) -> Any:
    return _batch_norm(outs, x, weight, bias, mean, var, False, *rest)


@lowers("_native_batch_norm_legit.no_stats")
def _without_running_statistics(outs: Any, x: Array, weight: Optional, bias: Optional, *rest: Any) -> Any:
    return _batch_norm(outs, x, weight, bias, None, None, *rest)


@lowers("native_layer_norm")
def _layer_norm(outs: Any, x: Array, shape: Ints, weight: Optional, bias: Optional, eps: float) -> list[Optional]:
    mean, var = _moments(wide(x), tuple(range(-len(shape), 0)))
    scale = lax.rsqrt(var + eps)
    return _shaped(outs, _affine((wide(x) - mean) * scale, weight, bias), mean, scale)


def _through_normalising(gradient: Array, unit: Array, scale: Array, axes: Any) -> Array:
    """`unit` is the normalised input, and `gradient` is with respect to it."""
    return scale * (gradient - gradient.mean(axes, keepdims=True) - unit * (gradient * unit).mean(axes, keepdims=True))


@lowers("native_layer_norm_backward")
def _layer_norm_backward(
    outs: Any, gradient: Array, x: Array, shape: Ints, mean: Array, scale: Array, weight: Optional, *_: Any
) -> list[Optional]:
    outer, inner = tuple(range(x.ndim - len(shape))), tuple(range(-len(shape), 0))
    mean, scale = (wide(each).reshape(*x.shape[: len(outer)], *[1] * len(inner)) for each in (mean, scale))
    gradient, unit = wide(gradient), (wide(x) - mean) * scale
    of_input = _through_normalising(_affine(gradient, weight, None), unit, scale, inner)
    return _shaped(outs, of_input, (gradient * unit).sum(outer), gradient.sum(outer))


def _grouped(x: Array, groups: int) -> Array:
    return wide(x).reshape(len(x), groups, math.prod(x.shape[1:]) // groups)


@lowers("native_group_norm")
def _group_norm(outs: Any, x: Array, weight: Optional, bias: Optional, *sizes_and_eps: Any) -> list[Optional]:
    *_, groups, eps = sizes_and_eps
    mean, var = _moments(_grouped(x, groups), -1)
    # Rounded once, as in eager. Autograd's own formula for this operator magnifies its last digit.
    scale = lax.rsqrt(var.astype(jnp.float64) + eps).astype(var.dtype)
    return _shaped(outs, _affine(((_grouped(x, groups) - mean) * scale).reshape(x.shape), weight, bias, 1), mean, scale)


@lowers("native_group_norm_backward")
def _group_norm_backward(
    outs: Any, gradient: Array, x: Array, mean: Array, scale: Array, weight: Optional, *sizes_and_mask: Any
) -> list[Optional]:
    groups, others = sizes_and_mask[-2], (0, *range(2, x.ndim))
    mean, scale = (wide(each).reshape(len(x), groups, 1) for each in (mean, scale))
    gradient, unit = wide(gradient), (_grouped(x, groups) - mean) * scale
    of_input = _through_normalising(_grouped(_affine(gradient, weight, None, 1), groups), unit, scale, -1)
    return _shaped(outs, of_input, (gradient * unit.reshape(x.shape)).sum(others), gradient.sum(others))
