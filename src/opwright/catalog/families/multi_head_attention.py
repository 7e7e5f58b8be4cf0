"""Attention with several heads, and the projections around it."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, as_exact, hide_lowest
from opwright.catalog.families._scipy import special
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec
from opwright.judge.bound import normwise

#: Three projections multiply, and large scores would leave the softmax nothing but zeros and a one.
_SMALL = Domain(-1, 1, finite=True, moderate=True)


def _as_scores(mask: Array) -> Array:
    return np.where(mask, -np.inf, 0) if mask.dtype.kind == "b" else mask


def _multi_head_attention(query: Array, key: Array, value: Array, num_heads: int, **given: Any) -> list[Array]:
    batched, option = query.ndim == 3, given.get
    separate: list[Any] = [option(f"{name}_proj_weight") for name in "qkv"]
    weights = separate if option("use_separate_proj_weight") else np.split(given["in_proj_weight"], 3)
    biases = [0, 0, 0] if given["in_proj_bias"] is None else np.split(given["in_proj_bias"], 3)

    def split_heads(x: Array) -> Array:
        """From position, sample and feature to sample, head, position and feature."""
        return x.reshape(len(x), -1, num_heads, x.shape[-1] // num_heads).transpose(1, 2, 0, 3)

    def extended(x: Array, name: str) -> Array:
        if f"static_{name}" in given:
            x = given[f"static_{name}"].reshape(x.shape)
        row = np.zeros_like(x[:, :, :1])
        learnt = [] if given[f"bias_{name}"] is None else [row + split_heads(given[f"bias_{name}"])]
        zeros = [row] if given["add_zero_attn"] else []
        return np.concatenate([x, *learnt, *zeros], 2)

    q, k, v = (split_heads(x @ w.T + b) for x, w, b in zip((query, key, value), weights, biases, strict=True))
    scores = q @ extended(k, "k").swapaxes(-1, -2) / q.shape[-1] ** 0.5
    if (mask := option("attn_mask")) is not None:
        scores[..., : len(key)] += _as_scores(mask if mask.ndim == 2 else mask.reshape(*q.shape[:3], len(key)))
    if (mask := option("key_padding_mask")) is not None:
        scores[..., : len(key)] += _as_scores(mask.reshape(-1, 1, 1, len(key)))
    shares = special.softmax(scores, -1)
    out = (shares @ extended(v, "v")).transpose(2, 0, 1, 3).reshape(query.shape) @ given["out_proj_weight"].T
    out = out if given["out_proj_bias"] is None else out + given["out_proj_bias"]
    shares = shares.mean(1) if option("average_attn_weights", True) else shares
    if not option("need_weights", True):
        return [out]
    return [out, shares if batched else shares[0]]


def _projections(draw: Draw, width: int, key_width: int | None) -> dict[str, Any]:
    """Keys and values with a width of their own need separate weights."""

    def tensor(name: str, *shape: int, optional: bool = False) -> TensorSpec | None:
        return draw.tensor(name, shape, domain=_SMALL, optional=optional) or None

    found: dict[str, Any] = {"in_proj_weight": None if key_width else tensor("in_weight", 3 * width, width)}
    if key_width:
        widths = {"q": width, "k": key_width, "v": key_width}
        found |= {f"{name}_proj_weight": tensor(f"{name}_weight", width, n) for name, n in widths.items()}
    return found | {
        "use_separate_proj_weight": bool(key_width),
        "in_proj_bias": tensor("in_bias", 3 * width, optional=True),
        "out_proj_weight": tensor("out_weight", width, width),
        "out_proj_bias": tensor("out_bias", width, optional=True),
    }


def _masks(draw: Draw, batch: Shape, planes: int, queries: int, keys: int) -> dict[str, Any]:
    kind = draw.option("masking", "bool", "float", "causal")

    def mask(name: str, shape: Shape, optional: bool = False) -> TensorSpec:
        # A query that attends to nothing has no defined answer, so the first key is never hidden.
        visible = torch.arange(keys) > 0
        if kind == "float":
            return draw.tensor(
                name, shape, domain=MODERATE, build=lambda m: hide_lowest(m).where(visible, m), optional=optional
            )
        return as_exact(draw.tensor(name, shape, dtype=torch.bool, build=lambda m: m & visible, optional=optional))

    padding = {"key_padding_mask": mask("padding", (*batch, keys), optional=True)}
    if kind == "causal":
        future = draw.tensor("mask", (queries, keys), dtype=torch.bool, build=lambda m: torch.ones_like(m).triu(1))
        return padding | {"attn_mask": as_exact(future), "is_causal": True}
    return padding | {
        "attn_mask": kind and mask("mask", (*draw.choice("mask", {"shared": (), "each": (planes,)}), queries, keys))
    }


@opinfo(F.multi_head_attention_forward, numpy=_multi_head_attention, judge=normwise)
def multi_head_attention(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    heads, features, batch = (
        draw.choice("heads", (2, 1)),
        draw.choice("features", (3, 8)),
        draw.choice("batch", [(2,), ()]),
    )
    queries, keys = draw.choice("lengths", {"3x5": (3, 5), "1x1": (1, 1), "17x17": (17, 17)})
    width, planes = heads * features, heads * (batch[0] if batch else 1)
    # PyTorch projects with fewer products where the arguments are the same tensor.
    shared = draw.choice("shared", ("nothing", "memory", "all") if queries == keys else ("nothing", "memory"))
    key_width = draw.option("key_width", 5) if shared != "all" else OMIT
    query = draw.tensor("query", (queries, *batch, width), domain=_SMALL)
    key = query if shared == "all" else draw.tensor("key", (keys, *batch, key_width or width), domain=_SMALL)
    value = draw.tensor("value", key.shape, domain=_SMALL) if shared == "nothing" else key
    extra: dict[str, Any] = {"bias_k": None, "bias_v": None}
    if more := draw.option("more", "bias", "static"):
        shape = (1, 1, width) if more == "bias" else (planes, keys, features)
        extra |= {f"{more}_{name}": draw.tensor(f"{more}_{name}", shape, domain=_SMALL) for name in "kv"}
    training = draw.flag("training")
    return call(
        query,
        key,
        value,
        embed_dim_to_check=width,
        num_heads=heads,
        add_zero_attn=draw.choice("add_zero_attn", (False, True)),
        dropout_p=0.5 if training is False else 0.0,
        training=training,
        **{name: draw.flag(name) for name in ("need_weights", "average_attn_weights")},
        **_projections(draw, width, key_width),
        **extra,
        **_masks(draw, batch, planes, queries, keys),
    )
