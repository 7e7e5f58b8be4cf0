"""Pooling and resizing, one dimension at a time. Their derivatives are autograd's."""

import math

import torch
import torch.nn.functional as F
from judge.styles.products import pair
from judge.styles.tiles import load, require, require_floats


def box_sum(x, kernel, stride):
    for dim, size, step in zip((-2, -1), kernel, stride, strict=True):
        starts = torch.arange(0, x.shape[dim] - size + 1, step)
        x = sum(x.index_select(dim, starts + tap) for tap in range(size))
    return x


def avg_pool2d(x, kernel, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
    require_floats(x)
    require(not ceil_mode)
    kernel, stride, (top, left) = pair(kernel), pair(stride or kernel), pair(padding)
    margins = (left, left, top, top)
    total = box_sum(F.pad(load(x), margins), kernel, stride)
    if divisor_override or count_include_pad:
        return (total * (1 / (divisor_override or math.prod(kernel)))).to(x.dtype)
    return (total * box_sum(F.pad(total.new_ones(x.shape[-2:]), margins), kernel, stride).reciprocal()).to(x.dtype)


def resized(x, dim, new, step, align_corners):
    """Each coordinate is one multiply-add, and each blend is a + t * (b - a)."""
    old, index = x.shape[dim], torch.arange(new, dtype=x.dtype)
    step, start = ((old - 1) / max(new - 1, 1), 0) if align_corners else (step, (step - 1) / 2)
    source = (index * step + start).clamp(min=0)
    low = source.long().clamp(max=old - 1)
    first, second = x.index_select(dim, low), x.index_select(dim, (low + 1).clamp(max=old - 1))
    return first + (source - low).view(new, *[1] * (x.ndim - 1 - dim)) * (second - first)


def interpolate(
    x, size=None, scale_factor=None, mode="nearest", align_corners=False, recompute_scale_factor=False, antialias=False
):
    require_floats(x)
    require(mode.endswith("linear") and not antialias)
    out, target = load(x), size or scale_factor
    for dim, wanted in enumerate(target if isinstance(target, (tuple, list)) else [target] * (x.ndim - 2), 2):
        new = wanted if size else math.floor(x.shape[dim] * wanted)
        out = resized(
            out, dim, new, x.shape[dim] / new if size or recompute_scale_factor else 1 / wanted, align_corners
        )
    return out.to(x.dtype)
