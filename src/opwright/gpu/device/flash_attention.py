"""The forward pass of PyTorch's flash attention, which libraries' tests call by name as their reference."""

import math
from typing import Any

import torch


def _attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float | None, left: float, right: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """For [batch, heads, length, size]. A query sees so many keys on each side. Their last ones are level."""
    key, value = (each.float().repeat_interleave(query.shape[1] // each.shape[1], 1) for each in (key, value))
    scores = query.float() @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    queries, keys = (torch.arange(-count, 0, device=query.device) for count in scores.shape[-2:])
    distance = keys - queries[:, None]
    is_hidden = (distance < -left) | (distance > right)
    scores, sees_none = scores.masked_fill(is_hidden, -math.inf), is_hidden.all(-1)
    weights = scores.softmax(-1).masked_fill(sees_none[:, None], 0)
    return (weights @ value).to(query.dtype), scores.logsumexp(-1).masked_fill(sees_none, math.inf)


def _for_dropout(query: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """A generator's state and a mask, which nothing reads without dropout."""
    return query.new_zeros(2, dtype=torch.uint64), query.new_zeros((), dtype=torch.uint64), query.new_zeros(0)


def _refuse(*options: Any) -> None:
    if any(isinstance(each, torch.Tensor) or each for each in options):
        raise NotImplementedError("The simulated GPU has flash attention only for whole batches, and without dropout")


def flash_forward(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    query_offsets: torch.Tensor | None,
    key_offsets: torch.Tensor | None,
    longest_query: int,
    longest_key: int,
    dropout: float,
    is_causal: bool,
    wants_mask: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    **others: Any,
) -> tuple[torch.Tensor, ...]:
    _refuse(query_offsets, key_offsets, dropout, wants_mask, *others.values())
    # The real kernel takes a window that is as long as the keys for none, even if there are more queries.
    sides = window_size_left, window_size_right
    left, right = (each if each is not None and 0 <= each < key.shape[1] else math.inf for each in sides)
    by_head = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    output, log_sums = _attend(*by_head, scale, left, 0 if is_causal else right)
    return output.transpose(1, 2).contiguous(), log_sums, *_for_dropout(query)


def flash_dot_product(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    dropout: float = 0.0,
    is_causal: bool = False,
    wants_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    _refuse(dropout, wants_mask)
    output, log_sums = _attend(query, key, value, scale, math.inf, 0 if is_causal else math.inf)
    return (
        torch.empty_like(query).copy_(output),
        log_sums,
        None,
        None,
        query.shape[2],
        key.shape[2],
        *_for_dropout(query),
    )
