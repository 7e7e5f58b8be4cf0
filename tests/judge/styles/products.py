"""A matrix product and a convolution, on one split-K kernel."""

import torch
import torch.nn.functional as F
from judge.styles.tiles import load, require, require_floats, row_sum, split_k
from torch.autograd.function import once_differentiable


class AddMm(torch.autograd.Function):
    @staticmethod
    def forward(bias, a, b, beta, alpha):
        out = split_k(a, b) * alpha
        return (out + load(bias) * beta if beta else out).to(a.dtype)

    @staticmethod
    def setup_context(ctx, inputs, out):
        bias, a, b, ctx.beta, ctx.alpha = inputs
        ctx.bias_shape = bias.shape
        ctx.save_for_backward(a, b)
        ctx.save_for_forward(a, b)

    @staticmethod
    def backward(ctx, seed):
        a, b = ctx.saved_tensors
        dbias = load(seed).sum_to_size(ctx.bias_shape) * ctx.beta
        return dbias, split_k(seed, b.mT) * ctx.alpha, split_k(a.mT, seed) * ctx.alpha, None, None

    @staticmethod
    def jvp(ctx, dbias, da, db, *_):
        a, b = ctx.saved_tensors
        return AddMm.apply(dbias, torch.cat([da, a], 1), torch.cat([b, db]), ctx.beta, ctx.alpha)


def addmm(bias, a, b, beta=1, alpha=1):
    require_floats(a, b, bias)
    return AddMm.apply(bias, a, b, beta, alpha)


def pair(value):
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def window_places(image, kernel, stride, dilation):
    """For each tap and each position of the window, a place in the flattened image."""
    rows, columns = (
        torch.arange(size)[:, None] * gap + torch.arange(0, extent - (size - 1) * gap, step)
        for extent, size, step, gap in zip(image, kernel, stride, dilation, strict=True)
    )
    return (rows[:, None, :, None] * image[1] + columns[None, :, None, :]).flatten(0, 1)


class Im2colProduct(torch.autograd.Function):
    """On x of (batch, groups, channels, places) and a weight of (groups, outputs, channels * taps)."""

    @staticmethod
    def forward(ctx, x, weight, bias, places):
        ctx.save_for_backward(x, weight, places)
        return (split_k(weight, x[..., places].flatten(2, 3)) + load(bias)).to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        x, weight, places = ctx.saved_tensors
        columns = split_k(weight.mT, seed).reshape(*x.shape[:3], places.numel())
        dx = torch.zeros_like(load(x)).index_add(-1, places.flatten(), columns)
        dweight = split_k(seed, x[..., places].flatten(2, 3).mT).sum(0)
        return dx, dweight, row_sum(load(seed)).sum(0), None


def conv2d(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    require_floats(x, weight, bias)
    require(padding != "same")
    top, left = pair(0 if padding == "valid" else padding)
    padded = F.pad(x if x.ndim == 4 else x[None], (left, left, top, top))
    places = window_places(padded.shape[2:], weight.shape[2:], pair(stride), pair(dilation))
    grouped = padded.flatten(2).unflatten(1, (groups, weight.shape[1]))
    bias = (x.new_zeros(len(weight)) if bias is None else bias).reshape(groups, -1, 1)
    out = Im2colProduct.apply(grouped, weight.flatten(1).unflatten(0, (groups, -1)), bias, places.flatten(1))
    return out.reshape(*x.shape[:-3], len(weight), *places.shape[1:])
