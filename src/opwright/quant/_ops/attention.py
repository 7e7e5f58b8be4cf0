"""Attention in float32. Between int8 layers, PyTorch's own would take a quarter of a short sequence's time."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from opwright import kernels
from opwright.kernels import describe
from opwright.quant._ops._shared import register
from opwright.quant._ops.packed import panel_width

#: The kernel copies each head's keys and values. That pays for so many queries, while the copy stays in the cache.
_LEAST_QUERIES, _MOST_ELEMENTS = 6, 2**15


def by_torch(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, mask, scale=scale)


def _allocate(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """The heads of a position lie together, as the next layer reads them."""
    if {query.dtype, key.dtype, value.dtype} != {torch.float32}:
        raise TypeError(f"attention takes float32, and got {query.dtype}, {key.dtype} and {value.dtype}")
    if mask is not None and mask.dtype not in (torch.bool, torch.float32):
        raise TypeError(f"a mask is bool or float32, and this is {mask.dtype}")
    if query.ndim != 4 or value.ndim != 4 or key.shape != (*query.shape[:2], value.shape[2], query.shape[3]):
        raise ValueError(f"queries of shape {list(query.shape)} do not fit keys of shape {list(key.shape)}")
    if value.shape[:2] != key.shape[:2]:
        raise ValueError(f"keys of shape {list(key.shape)} do not fit values of shape {list(value.shape)}")
    batch, heads, queries, _ = query.shape
    return query.new_empty((batch, queries, heads, value.shape[3])).transpose(1, 2)


def _in_rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 and not x.is_neg() else x.resolve_neg().contiguous()


def _on_cpu(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    out, keys = _allocate(query, key, value, mask, scale), key.shape[2]
    fits = all(each.numel() and keys * each.shape[3] <= _MOST_ELEMENTS for each in (key, value))
    if not (fits and query.shape[2] >= _LEAST_QUERIES and panel_width()):
        answer = by_torch(query, key, value, mask, scale)
        return answer if answer.stride() == out.stride() else out.copy_(answer)
    if mask is not None:
        mask = torch.where(mask, query.new_zeros(()), -math.inf) if mask.dtype == torch.bool else mask
        mask = _in_rows(mask.expand(*mask.shape[:-1], keys)).expand(*query.shape[:3], keys)
    operands = [_in_rows(query), _in_rows(key), _in_rows(value), mask, out]
    described = (None if each is None else describe(each) for each in operands)
    kernels.run("attention", *described, query.shape[3] ** -0.5 if scale is None else scale)
    return out


ATTENTION = register(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? mask, float? scale) -> Tensor",
    _allocate,
    # PyTorch's fused kernel has no batching rule.
    sdpa_kernel(SDPBackend.MATH)(by_torch),
    on_cpu=_on_cpu,
)
