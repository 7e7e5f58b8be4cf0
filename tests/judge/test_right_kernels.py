"""Right kernels that round, order or break ties otherwise than PyTorch does. None may fail, and most cases pass."""

import math

import numpy as np
import pytest
import scipy.special
import torch
from helpers import failures, results_of, statuses
from judge import kernels as k

RIGHT = {}


def right(name, op, kernel, *, where="", **steps):
    RIGHT[f"{op}: {name}"] = (op, k.on_tensors(kernel, **steps), where)


def in_float64(tensor):
    return k.load(tensor.double() if tensor.is_floating_point() else tensor)


def by_doubling(rows):
    for shift in 2 ** np.arange(max(rows.shape[-1] - 1, 0).bit_length()):
        rows = np.concatenate([rows[..., :shift], rows[..., shift:] + rows[..., :-shift]], -1)
    return rows


def by_jax(name):
    """One compiled shape serves every input."""

    def kernel(x):
        jax = pytest.importorskip("jax")
        if x.size > 8192:
            raise NotImplementedError
        return np.asarray(getattr(jax.lax, name)(np.resize(x, 8192)))[: x.size].reshape(x.shape)

    return kernel


def jax_matmul(x, y):
    return np.asarray(pytest.importorskip("jax").numpy.matmul(x, y))


# JAX narrows float64 and flushes subnormal numbers, which is for a backend to declare.
FOR_JAX = "dtype!=float64,x.values!=extreme"

right("pairwise", "sum", k.sum_)
right("sequential", "sum", k.sum_, total=k.sequential)
right("sixteen lanes", "sum", k.sum_, total=k.in_lanes)
right("float64 inside", "sum", k.sum_, load=in_float64)
right("each term divided", "mean", k.mean, where="x!=*0*", average=lambda rows: k.pairwise(rows / rows.shape[-1]))
right("two passes", "var", k.var)
right("Welford", "var", k.var, squares=k.welford)
right("sequential", "cumsum", k.cumsum)
right("by doubling", "cumsum", k.cumsum, scan=by_doubling)
right("shifted", "logsumexp", k.logsumexp)
right("NumPy", "masked.mean", k.masked_mean)
right("sequential", "softmax", k.softmax, total=k.sequential)
right("through exp2", "softmax", k.softmax, exp=lambda x: np.exp2(x * math.log2(math.e)))
right("online", "softmax", k.online_softmax)
right("shifted", "log_softmax", k.log_softmax)
right("NumPy", "expm1", k.elementwise(np.expm1))
right("plain formula", "sigmoid", k.elementwise(lambda x: 1 / (1 + np.exp(-x))))
right("exact in the tail", "gelu", k.gelu, load=in_float64)
right("plain formula", "gelu", k.gelu, gate=lambda x: (1 + scipy.special.erf(x / math.sqrt(2))) / 2)
right("plain formula", "softplus", k.softplus)
right("JAX", "tanh", by_jax("tanh"), where=FOR_JAX)
right("JAX", "erf", by_jax("erf"), where=FOR_JAX)
right("JAX", "log1p", by_jax("log1p"), where=FOR_JAX)
right("JAX", "matmul", jax_matmul, where="dtype=float32")
right("split along k", "matmul", k.matmul, product=k.split_k)
right("float64 inside", "matmul", k.matmul, load=in_float64)
right("two passes", "layer_norm", k.layer_norm)
right("Welford", "layer_norm", k.layer_norm, centre=lambda rows: k.welford_moments(rows)[0], squares=k.welford)
right("sequential", "rms_norm", k.rms_norm, total=k.sequential)
right("NumPy", "normalize", k.normalize)
right("im2col", "conv2d", k.conv2d)
right("flash-style", "scaled_dot_product_attention", k.attention)
right("last tie first", "topk", k.topk)
right("last tie first unless stable", "sort", k.sort)
right("last index first", "index_add", k.index_add)
right("signs flipped", "linalg.qr", k.qr)
right("signs flipped", "linalg.svd", k.svd)
right("signs flipped", "linalg.eigh", k.eigh)
right("through QR", "linalg.inv", k.inverse_by_qr)
right("through the inverse transform", "fft.fft", k.fft)
right("Box-Muller", "normal", k.normal)
right("NumPy", "bernoulli", k.bernoulli)


def with_backward(forward, backward):
    """`backward` takes the cotangent, the output and the arguments. Both get float32 in place of a half type."""

    def wide(values):
        return [each.float() if getattr(each, "dtype", None) in k.HALVES else each for each in values]

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *args):
            out = forward(*wide(args)).to(args[0].dtype)
            ctx.saved = (out.detach(), *args)
            return out

        @staticmethod
        def backward(ctx, seed):
            grads = backward(*wide((seed, *ctx.saved)))
            return (*grads, *[None] * (len(ctx.needs_input_grad) - len(grads)))

    def impl(*args, **options):
        if options or not args[0].is_floating_point():
            raise NotImplementedError
        return Function.apply(*args)

    return impl


def gelu_slope(x):
    return torch.special.ndtr(x) + x * torch.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def matmul_backward(seed, out, x, y):
    if min(x.ndim, y.ndim) < 2:
        raise NotImplementedError
    return (y @ seed.mT).mT.sum_to_size(x.shape), (seed.mT @ x).mT.sum_to_size(y.shape)


def layer_norm_by_hand(x, shape, weight=None, bias=None, eps=1e-5):
    dims = tuple(range(-len(shape), 0))

    def scale(x):
        return torch.rsqrt((x - x.mean(dims, True)).square().mean(dims, True) + eps)

    def standardise(x):
        return (x - x.mean(dims, True)) * scale(x)

    def backward(seed, out, x):
        return [(seed - seed.mean(dims, True) - out * (seed * out).mean(dims, True)) * scale(x)]

    wide = torch.promote_types(x.dtype, torch.float32)
    return k.affine(with_backward(standardise, backward)(x.to(wide)), weight, bias).to(x.dtype)


BACKWARDS = {
    "tanh": with_backward(lambda x: x.tanh() + 0, lambda seed, out, x: [seed * (1 - out * out)]),
    "sigmoid": with_backward(lambda x: 1 / (1 + (-x).exp()), lambda seed, out, x: [seed * out - seed * out * out]),
    "gelu": with_backward(lambda x: x * torch.special.ndtr(x), lambda seed, out, x: [seed * gelu_slope(x)]),
    "softmax": with_backward(
        lambda x, dim: x.log_softmax(dim).exp(),
        lambda seed, out, x, dim: [seed * out - out * (seed * out).sum(dim, True)],
    ),
    "matmul": with_backward(lambda x, y: x @ y + 0, matmul_backward),
    "layer_norm": layer_norm_by_hand,
}


def assert_accepted(results):
    assert not failures(results), failures(results)[0]
    counts = statuses(result for result in results if not result.inputs.empty)
    assert counts["pass"] >= max(2, 4 * counts["inconclusive"]), counts


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_is_accepted(name):
    op, impl, where = RIGHT[name]
    assert_accepted(results_of(op, impl=impl, where=where))


@pytest.mark.parametrize("op", BACKWARDS)
def test_a_right_backward_formula_is_accepted(op):
    assert_accepted(results_of(op, "grad", impl=BACKWARDS[op]))
