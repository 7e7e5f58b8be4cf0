"""Matrix products, distances, attention and Fourier transforms."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from opwright.xla._lowerings._shared import HIGHEST, Array, Ints, cast, extreme, wide, working
from opwright.xla._table import Out, lowers


@lowers("mm bmm")
def _matmul(out: Out, a: Array, b: Array) -> Array:
    return jnp.matmul(wide(a), wide(b), precision=HIGHEST)


@lowers("addmm")
def _addmm(out: Out, bias: Array, a: Array, b: Array, *, beta: Any = 1, alpha: Any = 1) -> Array:
    def scaled(x: Array, factor: Any) -> Array:
        return x if factor == 1 else x * cast(factor, working(out))

    if np.broadcast_shapes(bias.shape, (len(a), b.shape[1])) != (len(a), b.shape[1]):
        raise RuntimeError(f"a bias of shape {list(bias.shape)} does not broadcast to {[len(a), b.shape[1]]}")
    # A factor of 0 leaves its operand unread, NaN included.
    product = scaled(_matmul(out, a, b), alpha) if alpha != 0 else jnp.zeros(out.shape, working(out))
    return product if beta == 0 else product + scaled(wide(bias), beta)


def _distance(difference: Array, p: float) -> Array:
    size = jnp.abs(difference)
    if p == 0:
        return jnp.where(jnp.isnan(size), size, size != 0).sum(-1)
    if p == math.inf:
        return extreme(partial(jnp.max, initial=0), size, -1)
    # A higher power of a small float32 is subnormal, and would be flushed.
    return jnp.sqrt((size * size).sum(-1)) if p == 2 else (size.astype(jnp.float64) ** p).sum(-1) ** (1 / p)


def _distance_slope(difference: Array, p: float, distance: Array) -> Array:
    """Of `_distance`, by each element of the difference. It is zero wherever that element is."""
    size, distance = jnp.abs(difference), wide(distance)[..., None]
    if p in (0, 1):
        return jnp.sign(difference) * p
    share = size == distance if p == math.inf else (size / distance) ** (p - 1)
    return jnp.where((size == 0) | (distance == 0), 0, jnp.sign(difference) * share)


lowers("_cdist_forward")(lambda out, a, b, p, mode: _distance(wide(a)[..., None, :] - wide(b)[..., None, :, :], p))


@lowers("_pdist_forward")
def _pdist(out: Out, x: Array, p: float = 2) -> Array:
    first, second = np.triu_indices(len(x), 1)
    return _distance(wide(x)[first] - wide(x)[second], p)


@lowers("_cdist_backward")
def _cdist_backward(out: Out, gradient: Array, a: Array, b: Array, p: float, distance: Array) -> Array:
    slopes = _distance_slope(wide(a)[..., None, :] - wide(b)[..., None, :, :], p, distance)
    return (wide(gradient)[..., None] * slopes).sum(-2).reshape(out.shape) if gradient.size else jnp.zeros(out.shape)


@lowers("_pdist_backward")
def _pdist_backward(out: Out, gradient: Array, x: Array, p: float, distance: Array) -> Array:
    first, second = np.triu_indices(len(x), 1)
    flows = wide(gradient)[:, None] * _distance_slope(wide(x)[first] - wide(x)[second], p, distance)
    return jnp.zeros_like(wide(x)).at[first].add(flows).at[second].add(-flows)


def _attend(q: Array, k: Array, v: Array, causal: bool, mask: Array | None, scale: float | None) -> tuple[Array, Array]:
    """The result, and the logarithm of each query's total weight."""
    k, v = (jnp.repeat(each, q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = jnp.einsum("...qd,...kd->...qk", q, k, precision=HIGHEST) * (
        q.shape[-1] ** -0.5 if scale is None else scale
    )
    scores = scores if mask is None else scores + mask.astype(scores.dtype)
    scores = jnp.where(jnp.tri(q.shape[-2], k.shape[-2], dtype=bool), scores, -jnp.inf) if causal else scores
    peak = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
    # A query that attends to nothing gives zeros.
    is_blind = peak == -jnp.inf
    peak = jnp.where(is_blind, 0, peak)
    weights = jnp.exp(scores - peak)
    total = jnp.where(is_blind, 1, weights.sum(-1, keepdims=True))
    return jnp.matmul(weights, v, precision=HIGHEST) / total, (peak + jnp.log(total))[..., 0]


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    outs: Any, q: Array, k: Array, v: Array, dropout_p: float = 0, is_causal: bool = False, **options: Any
) -> tuple[Array, Array]:
    return _attend(wide(q), wide(k), wide(v), is_causal, options.get("attn_mask"), options.get("scale"))


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(outs: Any, gradient: Array, q: Array, k: Array, v: Array, *rest: Any, **options: Any) -> Any:
    def attend(*inputs: Array) -> Array:
        return _attend(*inputs, rest[-1], options.get("attn_mask"), options.get("scale"))[0]  # type: ignore[call-arg]

    return jax.vjp(attend, wide(q), wide(k), wide(v))[1](wide(gradient))


def _scaled(x: Array, lengths: Ints, normalization: int) -> Array:
    """0 leaves the sum as it is, 1 divides by the root of the count, and 2 by the count."""
    return x / math.prod(lengths) ** (normalization / 2) if normalization else x


@lowers("_fft_c2c")
def _fft(out: Out, x: Array, dim: Ints, normalization: int, forward: bool) -> Array:
    for axis in dim:
        x = jnp.fft.fft(x, axis=axis) if forward else jnp.fft.ifft(x, axis=axis, norm="forward")
    return _scaled(x, [x.shape[axis] for axis in dim], normalization)


@lowers("_fft_r2c")
def _real_fft(out: Out, x: Array, dim: Ints, normalization: int, onesided: bool) -> Array:
    last = (jnp.fft.rfft if onesided else jnp.fft.fft)(x, axis=dim[-1])
    return _scaled(_fft(out, last, dim[:-1], 0, True), [x.shape[axis] for axis in dim], normalization)


@lowers("_fft_c2r")
def _real_inverse_fft(out: Out, x: Array, dim: Ints, normalization: int, last_dim_size: int) -> Array:
    real = jnp.fft.irfft(_fft(out, x, dim[:-1], 0, False), last_dim_size, dim[-1], norm="forward")
    return _scaled(real, [out.shape[axis] for axis in dim], normalization)
