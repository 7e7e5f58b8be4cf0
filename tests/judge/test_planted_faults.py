"""Each fault replaces one step of a right kernel. The catalog must catch it, on a case that the right kernel passes."""

import math
from functools import partial

import numpy as np
import pytest
import scipy.special
import torch
from helpers import first_failure, one_case
from judge import kernels as k
from judge.answers import tf32

WRONG, NEW_NAN, LOST_NAN = "wrong values", "NaN where there should be none", "a NaN is lost"
OVERFLOW = "infinite where it should be finite"
FAULTS = {}


def plant(name, op, kernel, cause=WRONG, *, where="", **steps):
    FAULTS[f"{op}: {name}"] = (op, kernel, steps, cause, where)


def whole_vectors(rows):
    return rows[..., : rows.shape[-1] // 16 * 16 or None]


def in_dtype(dtype, step):
    return lambda x: step(x.astype(dtype)).astype(x.dtype)


def one_pass(rows):
    return k.pairwise(rows * rows) - k.pairwise(rows) * k.average(rows)


def zero(rows):
    return np.zeros(rows.shape[:-1], rows.dtype)


def eps_outside(variance, eps):
    return 1 / (np.sqrt(variance) + eps)


def without_carry(rows):
    return np.concatenate([block.cumsum(-1) for block in np.split(rows, range(1024, rows.shape[-1], 1024), -1)], -1)


def first_equal(x, index, dim):
    """Looks each selected value up again, and so finds the same one of several ties."""
    rows, chosen = np.moveaxis(x, dim, -1), np.moveaxis(np.take_along_axis(x, index, dim), dim, -1)
    return np.moveaxis((chosen[..., None] == rows[..., None, :]).argmax(-1), -1, dim) if index.size else index


def last_write_wins(x, index, source):
    x[index] += source


def tf32_operand(x):
    return tf32(torch.from_numpy(x)).numpy() if x.dtype == np.float32 else x


F16, F32, F64 = (f"dtype={dtype}" for dtype in ("float16", "float32", "float64"))
FINITE = "x.values=normal|positive|negative|ties|spread|offset|tiny|huge|wide"

plant("dropped vector tail", "sum", k.sum_, total=lambda rows: k.pairwise(whole_vectors(rows)))
plant("first tile only", "sum", k.sum_, total=lambda rows: k.pairwise(rows[..., :1024]))
plant(
    "half accumulator",
    "sum",
    k.sum_,
    where=f"{F16},x.values=normal|positive|ties",
    total=in_dtype(np.float16, k.sequential),
)
plant("float32 inside float64", "sum", k.sum_, where=F64, total=in_dtype(np.float32, k.pairwise))
plant("NaN skipped", "sum", k.sum_, LOST_NAN, total=lambda rows: np.nansum(rows, -1))
plant("padding counted", "mean", k.mean, average=lambda rows: k.pairwise(rows) / (-(-rows.shape[-1] // 8) * 8))
plant(
    "sum stored in half",
    "mean",
    k.mean,
    OVERFLOW,
    where=F16,
    average=partial(k.average, total=in_dtype(np.float16, k.pairwise)),
)
plant("one pass", "var", k.var, squares=one_pass)
plant("always biased", "var", k.var, where="correction=omitted,x!=1|0d", lost=lambda correction: 0)
plant("correction taken as an integer", "var", k.var, lost=int)
plant("NaN swallowed", "amax", k.amax, LOST_NAN, largest=lambda rows: np.fmax.reduce(rows, -1, initial=-np.inf))
plant("starts from zero", "amax", k.amax, largest=lambda rows: rows.max(-1, initial=0))
plant(
    "starts from the lowest finite number",
    "amax",
    k.amax,
    "an infinity is lost",
    largest=lambda rows: rows.max(-1, initial=np.finfo(rows.dtype).min),
)
plant("last of equal maxima", "argmax", k.argmax, find=lambda rows: rows.shape[-1] - 1 - rows[..., ::-1].argmax(-1))
plant("16-bit index", "argmax", k.argmax, find=lambda rows: rows.argmax(-1).astype(np.int16).astype(np.int64))
plant("no max subtraction", "logsumexp", k.logsumexp, OVERFLOW, peak=zero)
plant("infinite max subtracted", "logsumexp", k.logsumexp, NEW_NAN, where="x!=0|0x3|3x0|2x0x3", peak=k.row_max)
plant("no carry between blocks", "cumsum", k.cumsum, scan=without_carry)
plant("mask multiplied in", "masked.mean", k.masked_mean, NEW_NAN, hide=np.multiply)
plant("masked elements counted", "masked.mean", k.masked_mean, counted=np.ones_like)
plant("no max subtraction", "softmax", k.softmax, NEW_NAN, peak=zero)
plant("max starts from zero", "softmax", k.softmax, NEW_NAN, peak=lambda rows: rows.max(-1, initial=0))
plant("tail left out of the sum", "softmax", k.softmax, total=lambda rows: k.pairwise(whole_vectors(rows)))
plant("truncated log2(e)", "softmax", k.softmax, where=F32, exp=lambda x: np.exp2(x * 1.4427))
plant("running sum not rescaled", "softmax", k.online_softmax, rescale=np.ones_like)
plant("log of softmax", "log_softmax", k.log_softmax, OVERFLOW, of_shifted=lambda rows: np.log(k.softmax(rows, -1)))

plant("exp(x) - 1", "expm1", k.elementwise(np.expm1), where=F32, formula=lambda x: np.exp(x) - 1)
plant("log(1 + x)", "log1p", k.elementwise(np.log1p), where=F32, formula=lambda x: np.log(1 + x))
plant("float32 inside float64", "exp", k.elementwise(np.exp), where=F64, formula=in_dtype(np.float32, np.exp))
plant("clamped input", "exp", k.elementwise(np.exp), "", where=F32, formula=lambda x: np.exp(x.clip(-80, 80)))
plant("ratio of exponentials", "tanh", k.elementwise(np.tanh), NEW_NAN, formula=lambda x: np.sinh(x) / np.cosh(x))
plant(
    "through sigmoid", "tanh", k.elementwise(np.tanh), where=F32, formula=lambda x: 2 * scipy.special.expit(2 * x) - 1
)
plant(
    "exp over one plus exp",
    "sigmoid",
    k.elementwise(scipy.special.expit),
    NEW_NAN,
    formula=lambda x: np.exp(x) / (1 + np.exp(x)),
)
plant("1 - erf", "erfc", k.elementwise(scipy.special.erfc), where=F32, formula=lambda x: 1 - scipy.special.erf(x))
plant("short range reduction", "sin", k.elementwise(np.sin), where=F32, formula=lambda x: np.sin(np.fmod(x, 6.2832)))
plant(
    "11-bit estimate",
    "rsqrt",
    k.elementwise(lambda x: 1 / np.sqrt(x)),
    where=F32,
    formula=lambda x: tf32_operand(np.array(1 / np.sqrt(x))),
)
plant(
    "NaN swallowed",
    "relu",
    k.elementwise(lambda x: np.maximum(x, 0)),
    LOST_NAN,
    formula=lambda x: np.where(x > 0, x, 0),
)
plant("zero minus x", "neg", k.elementwise(np.negative), "wrong sign of zero", formula=lambda x: 0 - x)
plant(
    "through int32",
    "floor",
    k.elementwise(np.floor),
    where=FINITE,
    formula=lambda x: np.floor(x).astype(np.int32).astype(x.dtype),
)
plant(
    "halves away from zero",
    "round",
    k.round_,
    whole=lambda x: np.where(np.abs(x % 1) == 0.5, x + np.sign(x) / 2, np.rint(x)),
)
plant("always the tanh form", "gelu", k.gelu, gate=k.tanh_gate)
plant("approximate ignored", "gelu", k.gelu, approximation=scipy.special.ndtr)
plant("truncated constant", "gelu", k.gelu, where=F32, approximation=partial(k.tanh_gate, cubic=0.0447))
plant("threshold ignored", "softplus", k.softplus, switch=lambda threshold: 20)

REMAINDER, MAXIMUM, HYPOT, MUL = (
    partial(k.binary, formula=f) for f in (np.remainder, np.maximum, np.hypot, np.multiply)
)
plant("sign of the dividend", "remainder", k.any_dtype(REMAINDER), formula=np.fmod)
plant(
    "x - floor(x / y) * y",
    "remainder",
    REMAINDER,
    where=f"{F32},{FINITE}",
    formula=lambda x, y: x - np.floor(x / y) * y,
)
plant(
    "integers through float",
    "mul",
    k.any_dtype(MUL),
    where="dtype=int64",
    formula=lambda x, y: (1.0 * x * y).astype(x.dtype),
)
plant("NaN swallowed", "maximum", MAXIMUM, LOST_NAN, formula=np.fmax)
plant("squares overflow", "hypot", HYPOT, "", where="x.values=extreme", formula=lambda x, y: np.sqrt(x * x + y * y))

plant("TF32 rounding", "matmul", k.matmul, operand=tf32_operand)
plant("a split is never added", "matmul", k.matmul, product=partial(k.split_k, parts=range(3)))
plant("zero beta lets NaN through", "addmm", k.addmm, NEW_NAN, scaled=np.multiply)
plant("eps outside the root", "layer_norm", k.layer_norm, root=eps_outside)
plant("one-pass variance", "layer_norm", k.layer_norm, "", squares=one_pass)
plant(
    "unbiased variance",
    "layer_norm",
    k.layer_norm,
    squares=lambda rows: k.two_pass(rows) * rows.shape[-1] / max(rows.shape[-1] - 1, 1),
)
plant("eps outside the root", "rms_norm", k.rms_norm, root=eps_outside)
plant("squares in half", "rms_norm", k.rms_norm, "", where=F16, square=in_dtype(np.float16, np.square))
plant("eps added", "normalize", k.normalize, guard=np.add)
plant("kernel flipped", "conv2d", k.conv2d, taps=lambda weight: weight[..., ::-1, ::-1])
plant("dilation ignored", "conv2d", k.conv2d, spacing=np.ones_like)
plant("blocks not rescaled", "scaled_dot_product_attention", k.attention, rescale=np.ones_like)
plant("causal mask off by one", "scaled_dot_product_attention", k.attention, diagonal=1)

plant(
    "strides ignored",
    "sin",
    k.elementwise(np.sin),
    "",
    where="x.layout=transposed",
    load=lambda x: k.load(x.as_strided([x.numel()], [1]).view(x.shape)),
)
plant("offset ignored", "sin", k.elementwise(np.sin), "", load=lambda x: k.load(x.as_strided(x.shape, x.stride(), 0)))
plant("conjugate bit ignored", "fft.fft", k.fft, load=lambda x: k.load(x.conj() if x.is_conj() else x))
plant("norm ignored", "fft.fft", k.fft, scaling=lambda norm: None)

plant("stable ignored", "sort", k.sort, stable_order=k.last_tie_first)
plant("NaN sorted first", "sort", k.sort, "", keys=lambda x: np.where(np.isnan(x), -np.inf, x))
plant("repeated index", "topk", k.topk, "an index is repeated", where="x=3|16|67|2x3|4x4", positions=first_equal)
plant(
    "indices within a block", "topk", k.topk, "does not point at its value", positions=lambda x, index, dim: index % 256
)
plant("repeated indices not accumulated", "index_add", k.index_add, add=last_write_wins)
plant("8-bit index", "index_select", k.index_select, position=lambda index: index % 256)

plant("signs flipped in Q alone", "linalg.qr", k.qr, "Q R is A", finish=lambda q, r: (-q, r))
plant("Q not normalised", "linalg.qr", k.qr, "it is not true", finish=lambda q, r: (q * 1.001, r / 1.001))
plant(
    "V for Vh",
    "linalg.svd",
    k.svd,
    "U S Vh is A",
    where="full_matrices!=False",
    finish=lambda u, s, vh: (u, s, vh.swapaxes(-1, -2)),
)
plant(
    "ascending order",
    "linalg.svd",
    k.svd,
    WRONG,
    where="full_matrices=False",
    finish=lambda u, s, vh: (u[..., ::-1], s[..., ::-1], vh[..., ::-1, :]),
)
plant("UPLO ignored", "linalg.eigh", k.eigh, triangle=lambda _: "L")
plant("sign of the pivots lost", "linalg.det", k.det, finish=np.abs)

plant(
    "uniform of the same variance",
    "normal",
    k.normal,
    "wrong distribution",
    standard=lambda shape: (k.uniform(shape) - 0.5) * math.sqrt(12),
)
plant("std taken as the variance", "normal", k.normal, "wrong distribution", where="tensors=mean", spread=np.sqrt)
plant(
    "each draw used twice",
    "normal",
    k.normal,
    "correlated",
    standard=lambda shape: k.box_muller(shape).repeat(2, -1)[..., : shape[-1]],
)
plant("skewed uniform", "bernoulli", k.bernoulli, "wrong distribution", uniform=lambda shape: k.uniform(shape) ** 2)


def status_on(result, impl):
    return one_case(result.op, result.case, result.check, impl=impl).status


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name):
    op, kernel, steps, cause, where = FAULTS[name]
    found = first_failure(op, impl=k.on_tensors(kernel, **steps), depth="standard", where=where)
    assert found is not None, "the fault was missed"
    assert found.status == "fail" and cause in found.cause, found
    assert status_on(found, k.on_tensors(kernel)) == "pass", found
