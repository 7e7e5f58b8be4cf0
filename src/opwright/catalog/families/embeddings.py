"""Looking rows up in a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families._common import Array, as_exact
from opwright.catalog.families._layers import extents
from opwright.catalog.families.indexing import INDEX_DTYPES
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, EXTREME, MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, FLOATS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.base import by_case
from opwright.judge.bound import close
from opwright.judge.exact import exact

#: Options that change the gradient on purpose, or its layout.
_BACKWARD_OPTIONS = ("scale_grad_by_freq", "sparse")


def _embedding(index: Array, table: Array, max_norm: float | None = None, norm_type: float = 2, **_: Any) -> Array:
    if max_norm is not None:
        used = np.unique(index)
        norms = np.linalg.norm(table[used], norm_type, axis=1, keepdims=True)
        table[used] *= np.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    return table[index]


def embedding_bag_of(
    index: Array,
    table: Array,
    offsets: Any = None,
    mode: str = "mean",
    per_sample_weights: Any = 1,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    **options: Any,
) -> Array:
    rows = _embedding(index.ravel(), table, **options) * np.reshape(per_sample_weights, (-1, 1))
    starts = (
        np.arange(len(index)) * index.shape[1] if offsets is None else offsets[: len(offsets) - include_last_offset]
    )
    kept = np.flatnonzero(index.ravel() != (-1 if padding_idx is None else padding_idx % len(table)))
    bags, firsts, counts = np.unique(np.searchsorted(starts, kept, "right") - 1, return_index=True, return_counts=True)
    out = np.zeros((len(starts), table.shape[1]), table.dtype)
    out[bags] = (np.maximum if mode == "max" else np.add).reduceat(rows[kept], firsts)
    out[bags] /= counts[:, None] if mode == "mean" else 1
    return out


def _table(
    draw: Draw, shape: Shape, domain: Domain, backward: Sequence[str], *, skips_padding: bool
) -> tuple[TensorSpec, dict[str, Any]]:
    """The table, and the options that both operators share. `max_norm` writes to the table."""
    options = {"padding_idx": draw.option("padding_idx", 0, -1)}
    if draw.dtype() in FLOATS and draw.choice("renorms", (False, True)):
        options |= {"max_norm": draw.choice("max_norm", (1.0, 2.5)), "norm_type": draw.option("norm_type", 1.0, 3.0)}
        return draw.tensor("renormed", shape, domain=MODERATE), options
    options |= {name: draw.flag(name) for name in backward}
    plain = not any(options[name] for name in backward) and (skips_padding or options["padding_idx"] is OMIT)
    table = draw.tensor("weight", shape, domain=domain, grad=plain)
    if plain or options.get("sparse"):
        return table, options
    scale = partial(_row_scales, options.get("scale_grad_by_freq"), options["padding_idx"])
    return replace(table, gradient_scale=scale), options


def _row_scales(by_frequency: Any, padding_idx: Any, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """The padding row gets no gradient. By frequency, each other row's is divided by how often the call uses it."""
    counts = tensors["index"].flatten().bincount(minlength=len(tensors["weight"])).double()
    scales = 1 / counts.clamp(min=1) if by_frequency else torch.ones_like(counts)
    if padding_idx is not OMIT:
        scales[padding_idx] = 0
    return scales[:, None]


@opinfo(
    F.embedding,
    numpy=_embedding,
    judge=by_case(lambda drawn: close if "max_norm" in drawn else exact),
    mutates="renormed",
    invalid={
        "negative index": call(torch.tensor([0, -1]), shaped(3, 2)),
        "float indices": call(shaped(2), shaped(3, 2)),
        "padding beyond the table": call(torch.tensor([0]), shaped(3, 2), padding_idx=3),
    },
)
def embedding(draw: Draw) -> Call:
    draw.dtype(ALL)
    count, rows, features = extents(draw, "count", "rows", "features", empty=["count"], small=7, longest=4099)
    shape = draw.choice("index_shape", {"1d": (count,), "2d": (2, count), "3d": (count, 1, 2), "0d": ()})
    table, options = _table(draw, (rows, features), EXTREME, _BACKWARD_OPTIONS, skips_padding=False)
    return call(draw.index("index", shape, below=rows, dtypes=INDEX_DTYPES), table, **options)


def bag_offsets(draw: Draw, bags: int, index: TensorSpec, closed: bool) -> TensorSpec:
    """Where each bag starts, and if `closed`, where the last one ends. Some bags are empty."""

    def build(shares: torch.Tensor) -> torch.Tensor:
        starts = (shares.cumsum(0) - shares) * index.numel // shares.sum().clamp(min=1)
        return torch.cat([starts[:-1], torch.tensor([index.numel])]) if closed else starts

    offsets = draw.tensor("offsets", (bags + closed,), dtype=index.dtype, domain=Domain(0, 9), build=build)
    return as_exact(offsets)


@opinfo(
    F.embedding_bag,
    numpy=embedding_bag_of,
    mutates="renormed",
    invalid={
        "no offsets": call(torch.tensor([0, 1]), shaped(3, 2)),
        "first offset is not zero": call(torch.tensor([0, 1]), shaped(3, 2), torch.tensor([1])),
        "weighted mean": call(torch.tensor([[0, 1]]), shaped(3, 2), per_sample_weights=shaped(1, 2)),
    },
)
def embedding_bag(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    mode, ragged = draw.option("mode", "sum", "mean", "max"), draw.choice("ragged", (False, True))
    bags, members, rows, features = extents(draw, "bags", "members", "rows", "features", small=7, longest=4099)
    table, options = _table(draw, (rows, features), ANY, () if mode == "max" else _BACKWARD_OPTIONS, skips_padding=True)
    index = draw.index("index", (bags * members,) if ragged else (bags, members), below=rows, dtypes=INDEX_DTYPES)
    if ragged:
        closed = options["include_last_offset"] = draw.flag("include_last_offset")
        options["offsets"] = bag_offsets(draw, bags, index, bool(closed))
    if mode == "sum":
        options["per_sample_weights"] = draw.tensor("per_sample_weights", index.shape, optional=True)
    return call(index, table, mode=mode, **options)
