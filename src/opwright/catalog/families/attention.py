"""Attention."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, as_exact, maybe_hidden
from opwright.catalog.families._layers import extents
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, FINITE, MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped

#: The domains of query, key and value. A weight that underflows must not meet an infinite value.
_VARIED = {"scores": (ANY, Domain(moderate=True), FINITE), "value": (MODERATE, MODERATE, ANY)}
_BIAS = Domain(high=8, moderate=True)


def attend(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    if enable_gqa:
        key, value = (part.repeat(query.shape[-3] // part.shape[-3], -3) for part in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    mask = np.tri(scores.shape[-2], scores.shape[-1], dtype=bool) if is_causal else attn_mask
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    top = scores.max(-1, keepdims=True)
    weights = np.exp(scores - top)
    # A query that attends to nothing gives zeros.
    return np.where(top == -np.inf, 0, weights / weights.sum(-1, keepdims=True)) @ value


def _mask(draw: Draw, kind: Any, scores: Shape) -> Any:
    if kind not in ("bool", "float", "lowest"):
        return OMIT
    shapes = {"shared": scores[-2:], "full": scores, "keys": (*scores[:1], *[1] * (len(scores) - 2), scores[-1])}
    shape = draw.choice("mask_shape", shapes)
    if kind == "bool":
        return draw.mask("attn_mask", shape)
    bias = draw.tensor("attn_mask", shape, domain=_BIAS if kind == "float" else MODERATE)
    if kind == "float":
        return maybe_hidden(draw, bias)
    # Many models hide a key with the dtype's lowest number, which leaves a row that is all hidden an even mean.
    lowest = torch.finfo(bias.dtype).min
    return as_exact(replace(bias, build=lambda values: torch.zeros_like(values).masked_fill(values < -0.5, lowest)))


@opinfo(
    F.scaled_dot_product_attention,
    numpy=attend,
    invalid={
        "keys of other features": call(shaped(1, 2, 3, 4), shaped(1, 2, 3, 5), shaped(1, 2, 3, 4)),
        "heads do not divide": call(shaped(1, 3, 3, 4), shaped(1, 2, 3, 4), shaped(1, 2, 3, 4), enable_gqa=True),
    },
)
def scaled_dot_product_attention(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    masking, grouped = draw.option("masking", "causal", "bool", "float", "lowest"), draw.flag("enable_gqa")
    batch = [draw.extent("batch", 1, 2)] if draw.choice("rank", (4, 3)) == 4 else []
    heads, sharing = draw.extent("heads", 1, 3), draw.choice("sharing", (2, 1, 3)) if grouped else 1
    queries, keys, features = extents(draw, "queries", "keys", "features", empty=["queries"], small=17, longest=1025)
    # PyTorch leaves open whether a NaN that is masked out reaches the result.
    domains = [replace(domain, finite=True) if masking else domain for domain in draw.choice("varied", _VARIED)]
    query = draw.tensor("query", (*batch, heads * sharing, queries, features), domain=domains[0])
    key = draw.tensor("key", (*batch, heads, keys, features), domain=domains[1])
    value = draw.tensor("value", (*batch, heads, keys, draw.option("value_features", 5) or features), domain=domains[2])
    causal = masking == "causal" or draw.option("is_causal", False)
    options = {"dropout_p": draw.option("dropout_p", 0.0), "scale": draw.option("scale", 0.25, 1.0, -0.5)}
    mask = _mask(draw, masking, (*query.shape[:-1], keys))
    if masking == "lowest":
        # Such a row's scores are lost to rounding, so finite differences cannot see them move.
        query, key = replace(query, grad=False), replace(key, grad=False)
    return call(query, key, value, attn_mask=mask, is_causal=causal, enable_gqa=grouped, **options)
