"""Kernels that stream over a row with a running maximum and a running sum of exponentials."""

import math

import torch
from judge.styles.tiles import LOG2_E, along, exp, load, log, over, require, require_floats, row_sum, split_k, tiles
from torch.autograd.function import once_differentiable


def online(rows):
    peak = rows.new_full((*rows.shape[:-1], 1), torch.finfo(rows.dtype).min)
    total = torch.zeros_like(peak)
    for tile in tiles(rows.shape[-1]):
        higher = torch.maximum(peak, rows[..., tile].amax(-1, True))
        peak, total = higher, total * exp(peak - higher) + row_sum(exp(rows[..., tile] - higher))
    return peak, total


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(x):
        peak, total = online(load(x))
        return (exp(load(x) - peak) * total.reciprocal()).to(x.dtype)

    @staticmethod
    def setup_context(ctx, inputs, out):
        ctx.save_for_backward(out)
        ctx.save_for_forward(out)

    @staticmethod
    def backward(ctx, seed):
        out = load(ctx.saved_tensors[0])
        weighted = out * load(seed)
        return (weighted - out * row_sum(weighted)).to(seed.dtype)

    jvp = backward


def softmax(x, dim, dtype=None):
    require_floats(x)
    return along(dim, x.to(dtype or x.dtype), Softmax.apply)


class LogSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        peak, total = online(load(x))
        ctx.save_for_backward(x, peak, total)
        return (load(x) - peak - log(total)).to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        x, peak, total = ctx.saved_tensors
        return (load(seed) - exp(load(x) - peak) * (row_sum(load(seed)) / total)).to(x.dtype)


def log_softmax(x, dim, dtype=None):
    require_floats(x)
    return along(dim, x.to(dtype or x.dtype), LogSoftmax.apply)


def log_sum_exp(rows):
    peak, total = online(rows)
    return torch.where(peak == math.inf, peak, peak + log(total))


class LogSumExp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = log_sum_exp(load(x))
        ctx.save_for_backward(x, out.clone())
        return out.to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        x, out = ctx.saved_tensors
        return (load(seed) * exp(load(x) - out)).to(x.dtype)


def logsumexp(x, dim, keepdim=False):
    require_floats(x)
    return over(dim, x, keepdim, LogSumExp.apply)


class CrossEntropy(torch.autograd.Function):
    """Each row's loss. The probabilities are never stored: the backward pass makes them from the logsumexp."""

    @staticmethod
    def forward(ctx, x, target, kept, smoothing):
        rows = load(x)
        peak, total = online(rows)
        lse = peak + log(total)
        ctx.save_for_backward(x, target, kept, lse)
        ctx.smoothing = smoothing
        loss = lse - rows.gather(-1, target)
        if smoothing:
            loss = (1 - smoothing) * loss + smoothing * (lse - row_sum(rows) * (1 / rows.shape[-1]))
        return torch.where(kept, loss, 0)

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        x, target, kept, lse = ctx.saved_tensors
        slope = exp(load(x) - lse) - ctx.smoothing / x.shape[-1]
        slope = torch.where(torch.arange(x.shape[-1]) == target, slope - (1 - ctx.smoothing), slope)
        return torch.where(kept, slope * seed, 0).to(x.dtype), None, None, None


def cross_entropy(x, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0, **legacy):
    require_floats(x, weight)
    require(not target.is_floating_point() and (weight is None or not label_smoothing))
    if legacy:
        reduction = (
            "none" if legacy.get("reduce") is False else "sum" if legacy.get("size_average") is False else "mean"
        )
    kept = (target != ignore_index)[..., None]
    classes = torch.where(kept, target[..., None], 0)
    losses = CrossEntropy.apply(x.movedim(min(1, x.ndim - 1), -1), classes, kept, label_smoothing)
    weights = kept.to(losses.dtype) if weight is None else torch.where(kept, load(weight)[classes], 0)
    losses = (losses * weights)[..., 0]
    if reduction == "none":
        return losses.to(x.dtype)
    total = row_sum(losses.flatten())[0]
    return (total if reduction == "sum" else total / weights.sum()).to(x.dtype)


def scores_in_base_two(q, k, bias, scale, tile):
    scores = load(q) @ load(k[..., tile, :]).mT * (scale * LOG2_E)
    if bias is None:
        return scores
    # A mask of the dtype's lowest number must not overflow to -inf.
    bias = load(bias[..., tile])
    return scores + torch.where(bias.isfinite(), (bias * LOG2_E).clamp(min=torch.finfo(bias.dtype).min), bias)


class FlashAttention(torch.autograd.Function):
    """As on tensor cores, both operands of every product are in the inputs' dtype."""

    @staticmethod
    def forward(ctx, q, k, v, bias, scale):
        out = load(q.new_zeros(*q.shape[:-1], v.shape[-1]))
        peak = torch.full_like(out[..., :1], torch.finfo(out.dtype).min)
        total = torch.zeros_like(peak)
        for tile in tiles(k.shape[-2]):
            scores = scores_in_base_two(q, k, bias, scale, tile)
            higher = torch.maximum(peak, scores.amax(-1, True))
            weights, fade = torch.exp2(scores - higher), torch.exp2(peak - higher)
            peak, total = higher, total * fade + row_sum(weights)
            out = out * fade + load(weights.to(v.dtype)) @ load(v[..., tile, :])
        # A query that attends to nothing gives zeros.
        total = torch.where(total == 0, 1, total)
        out = (out * total.reciprocal()).to(q.dtype)
        ctx.save_for_backward(q, k, v, bias, out, peak, total)
        ctx.scale = scale
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx, seed):
        q, k, v, bias, out, peak, total = ctx.saved_tensors
        delta = row_sum(load(seed) * load(out))
        dq, dk, dv, dbias = torch.zeros_like(load(q)), [], [], []
        for tile in tiles(k.shape[-2]):
            weights = torch.exp2(scores_in_base_two(q, k, bias, ctx.scale, tile) - peak) / total
            dscores = weights * (load(seed) @ load(v[..., tile, :]).mT - delta)
            dv.append(split_k(weights.to(q.dtype).mT, seed))
            dk.append(split_k(dscores.to(q.dtype).mT, q) * ctx.scale)
            dq = dq + load(dscores.to(q.dtype)) @ load(k[..., tile, :])
            dbias.append(dscores)
        dbias = torch.cat(dbias, -1).sum_to_size(bias.shape) if ctx.needs_input_grad[3] else None
        return dq * ctx.scale, torch.cat(dk, -2), torch.cat(dv, -2), dbias, None


def attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False):
    require_floats(q, k, v)
    require(not dropout_p)
    if enable_gqa:
        k, v = (each.repeat_interleave(q.shape[-3] // each.shape[-3], -3) for each in (k, v))
    bias = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril() if is_causal else attn_mask
    if bias is not None and bias.dtype == torch.bool:
        bias = q.new_zeros(bias.shape).masked_fill(~bias, -math.inf)
    return FlashAttention.apply(q, k, v, bias, q.shape[-1] ** -0.5 if scale is None else scale)
