"""A variance, a scan, and norms."""

import math

import torch
import torch.nn.functional as F
from judge.styles.tiles import along, load, over, reciprocal, require, require_floats, row_sum, welford
from torch.autograd.function import once_differentiable


class Variance(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, correction):
        mean, squares = welford(load(x))
        ctx.share = reciprocal(max(x.shape[-1] - correction, 0))
        ctx.save_for_backward(x, mean)
        return (squares * ctx.share).to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        x, mean = ctx.saved_tensors
        return ((load(x) - mean) * (load(seed) * (2 * ctx.share))).to(x.dtype), None


def var(x, dim=None, correction=None, unbiased=True, keepdim=False):
    require_floats(x)
    return over(dim, x, keepdim, lambda rows: Variance.apply(rows, int(unbiased) if correction is None else correction))


def chunked_scan(rows):
    """Each chunk of 16 is scanned by doubling, and then gets the scan of the totals of those before it."""
    length = rows.shape[-1]
    chunks = F.pad(rows, (0, -length % 16)).unflatten(-1, (-(-length // 16), 16))
    for shift in (1, 2, 4, 8):
        chunks = chunks + F.pad(chunks[..., :-shift], (shift, 0))
    if length > 16:
        chunks = chunks + F.pad(chunked_scan(chunks[..., :-1, -1]), (1, 0))[..., None]
    return chunks.flatten(-2)[..., :length]


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return chunked_scan(load(x)).to(x.dtype, copy=True)

    @staticmethod
    def setup_context(ctx, inputs, out):
        pass

    @staticmethod
    def backward(ctx, seed):
        return Scan.apply(seed.flip(-1)).flip(-1)

    @staticmethod
    def jvp(ctx, tangent):
        return Scan.apply(tangent)


def cumsum(x, dim, dtype=None):
    require_floats(x)
    return along(dim, x.to(dtype or x.dtype), Scan.apply)


def power(size, exponent):
    return torch.exp2(torch.log2(size) * exponent)


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, order):
        size = load(x).abs()
        if order == 1:
            norm = row_sum(size)
        elif order == 2:
            norm = row_sum(size * size).sqrt()
        else:
            norm = power(row_sum(power(size, order)), 1 / order)
        ctx.save_for_backward(x, norm.clone())
        ctx.order = order
        return norm.to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        x, norm = ctx.saved_tensors
        ratio = load(x) * norm.reciprocal()
        if ctx.order == 1:
            slope = load(x).sign()
        elif ctx.order == 2:
            slope = ratio
        else:
            slope = power(ratio.abs(), ctx.order - 1) * ratio.sign()
        return torch.where(x == 0, 0, slope * load(seed)).to(x.dtype), None


def vector_norm(x, ord=2, dim=None, keepdim=False, dtype=None):
    require_floats(x)
    require(0 < ord < math.inf)
    return over(dim, x.to(dtype or x.dtype), keepdim, lambda rows: Norm.apply(rows, ord))


def cosine_similarity(x, y, dim=1, eps=1e-8):
    """Three sums in one pass. Its derivatives are autograd's."""
    require_floats(x, y)
    a, b = (each.movedim(dim, -1) for each in torch.atleast_1d(*torch.broadcast_tensors(load(x), load(y))))
    inverse_a, inverse_b = (torch.rsqrt(row_sum(each * each).clamp(min=eps * eps)) for each in (a, b))
    return (row_sum(a * b) * inverse_a * inverse_b)[..., 0].to(x.dtype)
