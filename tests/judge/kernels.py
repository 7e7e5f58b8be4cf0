"""Right kernels, written as a backend might write them: in NumPy, in float32 unless the input is float64.

A kernel's steps are keyword-only arguments. Replacing one gives another right kernel, or plants one fault.
"""

import math

import numpy as np
import scipy.fft
import scipy.special
import torch

HALVES = (torch.float16, torch.bfloat16)


def load(tensor):
    return (tensor.float() if tensor.dtype in HALVES else tensor).numpy(force=True).copy()


def on_tensors(kernel, *, load=load, **steps):
    """The kernel as an `--impl`. It refuses mixed dtypes, and any but floats unless it is marked `any_dtype`."""

    def impl(*args, **kwargs):
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
        dtype = kwargs.pop("dtype", None) or tensors[0].dtype
        mixed = any(each.is_floating_point() and each.dtype != dtype for each in tensors)
        if mixed or dtype != tensors[0].dtype or not (dtype.is_floating_point or hasattr(kernel, "any_dtype")):
            raise NotImplementedError

        def array(value):
            return load(value) if isinstance(value, torch.Tensor) else value

        def tensor(value):
            made = torch.from_numpy(np.array(value))
            return made.to(dtype) if made.is_floating_point() and dtype.is_floating_point else made

        with np.errstate(all="ignore"):
            result = kernel(*map(array, args), **{name: array(value) for name, value in kwargs.items()}, **steps)
        return tuple(map(tensor, result)) if isinstance(result, tuple) else tensor(result)

    return impl


def any_dtype(kernel):
    kernel.any_dtype = True
    return kernel


def same(x):
    return x


# Sums of the last axis


def pairwise(rows):
    return rows.sum(-1)


def sequential(rows):
    return rows.cumsum(-1)[..., -1] if rows.shape[-1] else rows.sum(-1)


def in_lanes(rows):
    return pairwise(np.stack([sequential(rows[..., lane::16]) for lane in range(16)], -1))


def average(rows, total=pairwise):
    return total(rows) / rows.dtype.type(rows.shape[-1])


# Reductions


def over(dim, x, keepdim, reduce):
    """Apply a reduction of the last axis to any dimensions."""
    rows = np.atleast_1d(x)
    axes = (dim,) if isinstance(dim, int) else tuple(dim or range(rows.ndim))
    moved = np.moveaxis(rows, axes, range(-len(axes), 0))
    flat = moved.reshape(*moved.shape[: -len(axes)], math.prod(moved.shape[-len(axes) :]))
    reduced = reduce(np.ascontiguousarray(flat))
    return np.expand_dims(reduced, axes) if keepdim and x.ndim else reduced


def along(dim, x, transform):
    """Apply a transform of the last axis to any dimension."""
    rows = np.ascontiguousarray(np.moveaxis(np.atleast_1d(x), dim, -1))
    return np.moveaxis(transform(rows), -1, dim).reshape(x.shape)


def sum_(x, dim=None, keepdim=False, *, total=pairwise):
    return over(dim, x, keepdim, total)


def mean(x, dim=None, keepdim=False, *, average=average):
    return over(dim, x, keepdim, average)


def two_pass(rows):
    return pairwise((rows - average(rows)[..., None]) ** 2)


def welford_moments(rows):
    """One element at a time for short rows, and block by block for long ones."""
    centre = squares = np.zeros(rows.shape[:-1], rows.dtype)
    step = max(1, rows.shape[-1] // 40)
    for seen in range(0, rows.shape[-1], step):
        block = rows[..., seen : seen + step]
        gap, share = average(block) - centre, block.shape[-1] / (seen + block.shape[-1])
        centre, squares = centre + gap * share, squares + two_pass(block) + gap * gap * (seen * share)
    return centre, squares


def welford(rows):
    return welford_moments(rows)[1]


def var(x, dim=None, correction=None, unbiased=True, keepdim=False, *, squares=two_pass, lost=same):
    dropped = lost(int(unbiased) if correction is None else correction)
    return over(dim, x, keepdim, lambda rows: squares(rows) / rows.dtype.type(max(rows.shape[-1] - dropped, 0)))


def row_max(rows):
    return rows.max(-1, initial=-np.inf)


def amax(x, dim=None, keepdim=False, *, largest=row_max):
    return over(dim, x, keepdim, largest)


def argmax(x, dim=None, keepdim=False, *, find=lambda rows: rows.argmax(-1)):
    return over(dim, x, keepdim, find)


def finite_max(rows):
    return np.where(np.isinf(row_max(rows)), 0, row_max(rows))


def logsumexp(x, dim, keepdim=False, *, peak=finite_max):
    return over(dim, x, keepdim, lambda rows: peak(rows) + np.log(pairwise(np.exp(rows - peak(rows)[..., None]))))


def cumsum(x, dim, *, scan=lambda rows: rows.cumsum(-1)):
    return along(dim, x, scan)


def masked_mean(x, dim=None, keepdim=False, mask=True, *, hide=lambda x, mask: np.where(mask, x, 0), counted=same):
    mask = np.broadcast_to(mask, x.shape)
    return sum_(hide(x, mask), dim, keepdim) / sum_(counted(mask).astype(x.dtype), dim, keepdim)


def softmax(x, dim, *, peak=row_max, exp=np.exp, total=pairwise):
    def normalise(rows):
        weights = exp(rows - peak(rows)[..., None])
        return weights / total(weights)[..., None]

    return along(dim, x, normalise)


def streamed(scores, values, rescale):
    """The running maximum, the sum of the weights and their product with `values`, over blocks of the last axis."""
    peak = np.full((*scores.shape[:-1], 1), np.finfo(scores.dtype).min)
    total = product = np.zeros_like(peak)
    step = max(2, scores.shape[-1] // 9)
    for start in range(0, scores.shape[-1], step):
        block = scores[..., start : start + step]
        higher = np.maximum(peak, row_max(block)[..., None])
        weights, fade = np.exp(block - higher), rescale(peak - higher)
        peak, total = higher, total * fade + pairwise(weights)[..., None]
        if values is not None:
            product = product * fade + weights @ values[..., start : start + step, :]
    return peak, total, product


def online_softmax(x, dim, *, rescale=np.exp):
    def normalise(rows):
        peak, total, _ = streamed(rows, None, rescale)
        return np.exp(rows - peak) * (1 / total)

    return along(dim, x, normalise)


def log_softmax(x, dim, *, of_shifted=lambda rows: rows - np.log(pairwise(np.exp(rows)))[..., None]):
    return along(dim, x, lambda rows: of_shifted(rows - row_max(rows)[..., None]))


# Elementwise


def elementwise(right):
    return lambda x, *, formula=right: formula(x)


def tanh_gate(x, cubic=0.044715):
    return (1 + np.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3))) / 2


def gelu(x, approximate="none", *, gate=scipy.special.ndtr, approximation=tanh_gate):
    return x * (approximation if approximate == "tanh" else gate)(x)


def softplus(x, beta=1.0, threshold=20.0, *, switch=same):
    return np.where(x * beta > switch(threshold), x, np.log1p(np.exp(x * beta)) / beta)


def round_(x, decimals=0, *, whole=np.rint):
    if decimals:
        raise NotImplementedError
    return whole(x)


@any_dtype
def binary(x, y, *, formula):
    if not isinstance(y, np.ndarray) or y.dtype != x.dtype:
        raise NotImplementedError
    return formula(x, y)


# Products and layers


def matmul(x, y, *, operand=same, product=np.matmul):
    return product(operand(x), operand(y))


def split_k(x, y, parts=range(4)):
    return sum(x[..., part::4] @ (y[part::4] if y.ndim == 1 else y[..., part::4, :]) for part in parts)


def addmm(bias, x, y, beta=1, alpha=1, *, scaled=lambda beta, bias: beta * bias if beta else 0):
    return alpha * (x @ y) + scaled(beta, bias)


def inverse_root(variance, eps):
    return 1 / np.sqrt(variance + eps)


def affine(x, weight, bias):
    return x * (1 if weight is None else weight) + (0 if bias is None else bias)


def as_rows(x, shape):
    return x.reshape(*x.shape[: -len(shape)], math.prod(shape))


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5, *, centre=average, squares=two_pass, root=inverse_root):
    rows = as_rows(x, shape)
    scale = root(squares(rows) / x.dtype.type(rows.shape[-1]), eps)
    return affine(((rows - centre(rows)[..., None]) * scale[..., None]).reshape(x.shape), weight, bias)


def rms_norm(x, shape, weight=None, eps=None, *, square=np.square, total=pairwise, root=inverse_root):
    rows = as_rows(x, shape)
    scale = root(average(square(rows), total), np.finfo(x.dtype).eps if eps is None else eps)
    return affine((rows * scale[..., None]).reshape(x.shape), weight, None)


def normalize(x, p=2.0, dim=1, eps=1e-12, *, guard=np.maximum):
    if p != 2:
        raise NotImplementedError
    return x / guard(np.sqrt(sum_(x * x, dim, keepdim=True)), eps)


def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, *, taps=same, spacing=same):
    """im2col, then one matrix product for each group."""
    if isinstance(padding, str) or x.ndim != 4 or not x.size:
        raise NotImplementedError
    stride, padding, dilation = (np.broadcast_to(each, 2) for each in (stride, padding, dilation))
    padded = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in padding)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (np.array(weight.shape[2:]) - 1) * dilation + 1, (2, 3))
    step_y, step_x = spacing(dilation)
    windows = windows[:, :, :: stride[0], :: stride[1], ::step_y, ::step_x][..., : weight.shape[2], : weight.shape[3]]
    batch, _, height, width = windows.shape[:4]
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(batch, groups, -1, height * width)
    out = (taps(weight).reshape(groups, -1, columns.shape[2]) @ columns).reshape(batch, -1, height, width)
    return out if bias is None else out + bias[:, None, None]


def attention(q, k, v, attn_mask=None, is_causal=False, scale=None, *, rescale=np.exp, diagonal=0, **more):
    """Flash-style: the keys come in blocks, and the weights are never stored."""
    if more.get("enable_gqa") or not (q.size and k.size and v.size):
        raise NotImplementedError
    scores = q @ k.swapaxes(-1, -2) * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if is_causal:
        attn_mask = np.tri(*scores.shape[-2:], diagonal, dtype=bool)
    if attn_mask is not None:
        scores = scores + (np.where(attn_mask, 0, -np.inf).astype(q.dtype) if attn_mask.dtype == bool else attn_mask)
    _, total, product = streamed(scores, v, rescale)
    return product / np.where(total == 0, 1, total)


# Sorting and indexing


def first_tie_first(keys):
    return keys.argsort(-1, kind="stable")


def last_tie_first(keys):
    return keys.shape[-1] - 1 - first_tie_first(keys[..., ::-1])


def ranked(x, dim, descending, order):
    def backwards(rows):
        return rows.shape[-1] - 1 - order(rows[..., ::-1])[..., ::-1]

    return along(dim, x, backwards if descending else order)


def gathered(x, index, dim):
    return np.take_along_axis(x, index, dim) if x.ndim else x, index


def sort(x, dim=-1, descending=False, stable=False, *, stable_order=first_tie_first, keys=same):
    return gathered(x, ranked(keys(x), dim, descending, stable_order if stable else last_tie_first), dim)


def topk(x, k, dim=-1, largest=True, sorted=True, *, order=last_tie_first, positions=lambda x, index, dim: index):
    if not x.ndim:
        raise NotImplementedError
    chosen = ranked(x, dim, largest, order).take(range(k) if sorted else np.arange(k)[::-1], dim)
    return gathered(x, chosen, dim)[0], positions(x, chosen, dim)


def index_add(x, dim, index, source, alpha=1, *, add=np.add.at):
    """From the last index to the first."""
    add(np.atleast_1d(x).swapaxes(0, dim), index.ravel()[::-1], alpha * np.atleast_1d(source).swapaxes(0, dim)[::-1])
    return x


def index_select(x, dim, index, *, position=same):
    return x.take(position(index).ravel(), dim) if x.ndim else x


# Linear algebra


def qr(a, mode="reduced", *, finish=lambda q, r: (-q, -r)):
    if mode == "r":
        raise NotImplementedError
    return finish(*np.linalg.qr(a, mode))


def svd(a, full_matrices=True, *, finish=lambda u, s, vh: (-u, s, -vh)):
    return finish(*np.linalg.svd(a, full_matrices))


def eigh(a, UPLO="L", *, triangle=same):
    values, vectors = np.linalg.eigh(a, triangle(UPLO))
    return values, -vectors


def inverse_by_qr(a):
    q, r = np.linalg.qr(a)
    return np.linalg.solve(r, q.swapaxes(-1, -2))


def det(a, *, finish=same):
    return finish(np.linalg.det(a))


@any_dtype
def fft(x, n=None, dim=-1, norm=None, *, scaling=same):
    if x.dtype.kind != "c" or not x.size:
        raise NotImplementedError
    return scipy.fft.ifft(
        x.conj(), n, dim, {"forward": "backward", "ortho": "ortho"}.get(scaling(norm), "forward")
    ).conj()


# Sampling


def uniform(shape):
    return np.random.default_rng(int(torch.randint(2**62, ()))).random(shape)


def box_muller(shape):
    return np.sqrt(-2 * np.log1p(-uniform(shape))) * np.cos(2 * np.pi * uniform(shape))


def normal(mean, std=1.0, *, standard=box_muller, spread=same):
    return mean + spread(std) * standard(np.broadcast(mean, std).shape)


def bernoulli(p, *, uniform=uniform):
    return (uniform(p.shape) < p).astype(p.dtype)
