"""Normalisations whose backward passes start from the saved mean and reciprocal standard deviation."""

import math

import torch
from judge.styles.tiles import load, reciprocal, require, require_floats, row_mean, row_sum, welford
from torch.autograd.function import once_differentiable


def column_sum(rows):
    return row_sum(rows.mT)[..., 0]


def parameters(x, count, weight, bias):
    """A missing weight is ones and a missing bias is zeros."""
    weight = x.new_ones(count) if weight is None else weight.flatten()
    bias = x.new_zeros(count) if bias is None else bias.flatten()
    require(all(each.dtype in (x.dtype, load(x).dtype) for each in (weight, bias)))
    return load(weight), load(bias)


def as_rows(x, shape):
    return x.reshape(math.prod(x.shape[: -len(shape)]), math.prod(shape))


class LayerNormBackward(torch.autograd.Function):
    """The saved statistics carry no tangents. As a launch of its own, this refuses to be differentiated."""

    @staticmethod
    def forward(ctx, seed, x, weight, mean, rstd):
        unit, seed = (load(x) - mean) * rstd, load(seed)
        scaled = seed * weight
        dx = (scaled - (unit * row_mean(unit * scaled) + row_mean(scaled))) * rstd
        return dx.to(x.dtype), column_sum(seed * unit), column_sum(seed)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        mean, squares = welford(load(x))
        rstd = torch.rsqrt(squares * reciprocal(x.shape[-1]) + eps)
        ctx.save_for_backward(x, weight, mean, rstd)
        ctx.save_for_forward(x, weight, mean, rstd)
        return ((load(x) - mean) * rstd * weight + bias).to(x.dtype)

    @staticmethod
    def backward(ctx, seed):
        return *LayerNormBackward.apply(seed, *ctx.saved_tensors), None

    @staticmethod
    def jvp(ctx, dx, dweight, dbias, _):
        x, weight, mean, rstd = ctx.saved_tensors
        unit, dx = (load(x) - mean) * rstd, load(dx)
        dunit = (dx - row_mean(dx) - unit * row_mean(unit * dx)) * rstd
        return (dunit * weight + unit * dweight + dbias).to(x.dtype)


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    require_floats(x)
    return LayerNorm.apply(as_rows(x, shape), *parameters(x, math.prod(shape), weight, bias), eps).reshape(x.shape)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        rstd = torch.rsqrt(row_mean(load(x).square()) + eps)
        ctx.save_for_backward(x, weight, rstd)
        return (load(x) * rstd * weight).to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        x, weight, rstd = ctx.saved_tensors
        rows, scaled = load(x), load(seed) * weight
        dx = rstd * (scaled - rows * (rstd * rstd * row_mean(scaled * rows)))
        return dx.to(x.dtype), column_sum(load(seed) * rows * rstd), None


def rms_norm(x, shape, weight=None, eps=None):
    require_floats(x, weight)
    weight, _ = parameters(x, math.prod(shape), weight, None)
    return RmsNorm.apply(as_rows(x, shape), weight, torch.finfo(weight.dtype).eps if eps is None else eps).view(x.shape)


class GroupNorm(torch.autograd.Function):
    """On (batch, groups, members, places). The statistics are folded into one scale and shift for each channel."""

    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        rows = load(x).flatten(2)
        mean = row_mean(rows)
        rstd = torch.rsqrt(row_mean((rows - mean).square()) + eps)
        mean, rstd = mean[..., None], rstd[..., None]
        ctx.save_for_backward(x, weight, mean, rstd)
        scale = rstd * weight
        return (load(x) * scale + (bias - mean * scale)).to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        x, weight, mean, rstd = ctx.saved_tensors
        unit, seed = (load(x) - mean) * rstd, load(seed)
        dweight, dbias = row_sum(seed * unit), row_sum(seed)
        slope, level = ((each * weight).sum(2, True) * (1 / math.prod(x.shape[2:])) for each in (dweight, dbias))
        return ((seed * weight - unit * slope - level) * rstd).to(x.dtype), dweight.sum(0), dbias.sum(0), None


def group_norm(x, groups, weight=None, bias=None, eps=1e-5):
    require_floats(x)
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    weight, bias = (each.view(groups, -1, 1) for each in parameters(x, x.shape[1], weight, bias))
    return GroupNorm.apply(grouped, weight, bias, eps).reshape(x.shape)


class BatchNorm(torch.autograd.Function):
    """On one row for each channel, with statistics that an earlier launch has made."""

    @staticmethod
    def forward(ctx, x, weight, bias, mean, rstd, training):
        ctx.save_for_backward(x, weight, mean, rstd)
        ctx.training = training
        return ((load(x) - mean) * (rstd * weight) + bias).to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        x, weight, mean, rstd = ctx.saved_tensors
        centred, seed = load(x) - mean, load(seed)
        total, product = row_sum(seed), row_sum(seed * centred)
        if ctx.training:
            share = reciprocal(x.shape[-1])
            seed = seed - total * share - centred * (product * share * rstd * rstd)
        dweight = product * rstd if x.numel() else product
        return (seed * (rstd * weight)).to(x.dtype), dweight, total, None, None, None


def batch_norm(x, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    require_floats(x)
    swapped = x.transpose(0, 1)
    rows = swapped.flatten(1)
    count = rows.shape[-1]
    if training:
        mean, squares = welford(load(rows.detach()))
        variance = squares * reciprocal(count)
        if running_mean is not None and count:
            for running, new in ((running_mean, mean), (running_var, squares * reciprocal(count - 1))):
                running.copy_(load(running) * (1 - momentum) + new[:, 0] * momentum)
    else:
        mean, variance = load(running_mean)[:, None], load(running_var)[:, None]
    weight, bias = (each[:, None] for each in parameters(x, x.shape[1], weight, bias))
    out = BatchNorm.apply(rows, weight, bias, mean, torch.rsqrt(variance + eps), training)
    return out.reshape(swapped.shape).transpose(0, 1)
