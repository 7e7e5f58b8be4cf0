"""The private operators that layers become when a model is traced."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, any_tensor
from opwright.catalog.families._layers import extents
from opwright.catalog.families.activations import softmax_of
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.core.verdict import Verdict
from opwright.inputs.domain import ANY, EXTREME, FINITE, MODERATE, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, FLOATS
from opwright.inputs.layouts import Shape, exact_layout
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.bound import Bound, rounded
from opwright.judge.exact import bitwise
from opwright.judge.oracle import Arrays, Oracle

_aten: Any = torch.ops.aten


def _flash_attention(
    query: Array,
    key: Array,
    value: Array,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Any = 0,
    scale: float | None = None,
) -> list[Array]:
    key, value = (part.repeat(query.shape[1] // part.shape[1], 1) for part in (key, value))
    scores = query @ key.swapaxes(-1, -2) * (1 / math.sqrt(query.shape[-1]) if scale is None else scale) + attn_mask
    if is_causal:
        scores = np.where(np.tri(scores.shape[-2], scores.shape[-1], dtype=bool), scores, -np.inf)
    top = scores.max(-1, keepdims=True)
    weights = np.exp(scores - top)
    total = weights.sum(-1, keepdims=True)
    # A query that attends to nothing gives zeros in both outputs, so that its backward gives no NaN.
    is_blind = top == -np.inf
    return [np.where(is_blind, 0, weights / total) @ value, np.where(is_blind, 0, top + np.log(total))[..., 0]]


class _AsPreciseAsFirstOutput(Bound):
    """The float32 statistic of a half-precision attention comes from weights that only need the half type's digits."""

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        return super().compare(replace(oracle, passes_through=oracle.passes_through or oracle.eager[0].dtype), outputs)


def _attention_bias(draw: Draw, scores: Shape, is_causal: bool) -> TensorSpec:
    shape = draw.choice(
        "mask", {OMIT: OMIT, "shared": scores[2:], "full": scores, "keys": (scores[0], 1, 1, scores[3])}
    )
    if shape is OMIT:
        return OMIT
    dtype = draw.choice("mask_dtype", {OMIT: None, "float32": torch.float32})
    build = (lambda bias: bias.masked_fill(bias.isnan(), -math.inf)) if is_causal else None
    # It refuses to differentiate the mask.
    return draw.tensor("attn_mask", shape, dtype=dtype, domain=Domain(high=8, moderate=True), build=build, grad=False)


def _attention_part(draw: Draw, laid_out: Any, name: str, shape: Shape, domain: Domain) -> TensorSpec:
    """Models cut the heads out of one projection, so all heads of a token lie together."""
    spec = draw.tensor(name, shape, domain=domain, contiguous=laid_out != "freely")
    if laid_out != "by_token":
        return spec
    _, heads, tokens, features = shape
    return replace(spec, layout=exact_layout((tokens * heads * features, features, heads * features, 1)))


@opinfo(
    _aten._scaled_dot_product_flash_attention_for_cpu.default,
    name="_scaled_dot_product_flash_attention_for_cpu",
    numpy=_flash_attention,
    judge=_AsPreciseAsFirstOutput(),
    invalid={
        "values of other features": call(shaped(1, 2, 3, 4), shaped(1, 2, 3, 4), shaped(1, 2, 3, 5)),
        "no batch": call(shaped(2, 3, 4), shaped(2, 3, 4), shaped(2, 3, 4)),
        "dropout": call(shaped(1, 2, 3, 4), shaped(1, 2, 3, 4), shaped(1, 2, 3, 4), 0.5),
    },
)
def flash_attention(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    batch, heads, sharing = draw.extent("batch", 1, 2), draw.extent("heads", 1, 3), draw.choice("sharing", (1, 2))
    queries, keys, features = extents(draw, "queries", "keys", "features", empty=["queries"], small=17, longest=1025)
    is_causal = draw.flag("is_causal")
    bias = _attention_bias(draw, (batch, heads * sharing, queries, keys), is_causal)
    part = partial(_attention_part, draw, draw.option("laid_out", "by_token", "freely"))
    # It is left open whether a NaN that is masked out reaches the result, or a weight that underflows an infinity.
    query = part("query", (batch, heads * sharing, queries, features), FINITE if is_causal or bias else ANY)
    key = part("key", (batch, heads, keys, features), MODERATE)
    value = part("value", key.shape, FINITE)
    options = {"dropout_p": draw.option("dropout_p", 0.0), "scale": draw.option("scale", 0.25, 1.0, -0.5)}
    return call(query, key, value, is_causal=is_causal, attn_mask=bias, **options)


def _masked_softmax(x: Array, mask: Array, dim: int = -1, mask_type: int = 2) -> Array:
    """True hides an element. A mask of type 1 has a row of keys for each item of the batch."""
    return softmax_of(np.where(mask[:, None, None] if mask_type == 1 else mask, -np.inf, x), dim)


@opinfo(
    _aten._masked_softmax.default,
    name="_masked_softmax",
    numpy=_masked_softmax,
    invalid={"mask is not bool": call(shaped(3), shaped(3), 0, 2)},
)
def masked_softmax(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    mask_type = draw.option("mask_type", 2, 0, 1)
    if mask_type in (0, 1):
        batch, length = draw.extent("batch", 1, 3), draw.extent("length", 1, 67)
        x = draw.tensor("x", (batch, draw.extent("heads", 1, 3), length, length))
        mask = draw.mask("mask", (batch if mask_type else length, length))
    else:
        x = draw.tensor("x")
        mask = draw.mask("mask", x.shape)
    return call(x, mask, dim=draw.dim("dim", of=x, also=[OMIT]), mask_type=mask_type)


def _rms_norm(x: Array, shape: Sequence[int], weight: Any, eps: Any, *, test_dtype: torch.dtype) -> list[Array]:
    if eps is None:
        eps = torch.finfo(torch.promote_types(test_dtype, torch.float32)).eps
    count = np.float64(math.prod(shape))
    factor = 1 / np.sqrt((x * x).sum(tuple(range(-len(shape), 0)), keepdims=True) / count + eps)
    return [x * factor * (1 if weight is None else weight), factor]


@opinfo(_aten._fused_rms_norm.default, name="_fused_rms_norm", numpy=_rms_norm)
def fused_rms_norm(draw: Draw) -> Call:
    dtype, eps = draw.dtype(FLOATS), draw.choice("eps", (1e-6, None, 0.5))
    # The default eps depends on the dtype, so the float64 gradient says nothing of a narrower one.
    grad = eps is not None or dtype == torch.float64
    x = draw.tensor("x", rank=(1, 6), grad=grad)
    shape = x.shape[-draw.integer("dims", 1, x.ndim) :]
    return call(x, shape, draw.tensor("weight", shape, domain=MODERATE, grad=grad, optional=True) or None, eps)


def _normed_dims(rank: int, dim: int) -> tuple[int, ...]:
    """All but `dim`, except that -1 stands for the norm of the whole tensor."""
    return tuple(each for each in range(rank) if dim == -1 or each != dim % rank)


def _weight_norm(direction: Array, length: Array, dim: int = 0) -> Array:
    return length * direction / np.sqrt((direction**2).sum(_normed_dims(direction.ndim, dim), keepdims=True))


@opinfo(_aten._weight_norm.default, name="_weight_norm", numpy=_weight_norm)
def weight_norm(draw: Draw) -> Call:
    direction = draw.tensor("direction", dtypes=FLOATS, rank=(1, 6))
    dim = draw.dim("dim", of=direction, also=[OMIT])
    normed = _normed_dims(direction.ndim, dim or 0)
    shape = [1 if each in normed else extent for each, extent in enumerate(direction.shape)]
    return call(direction, draw.tensor("length", () if dim == -1 else shape, domain=MODERATE), dim=dim)


@opinfo(
    _aten._prelu_kernel.default,
    name="_prelu_kernel",
    numpy=lambda x, weight: np.where(x > 0, x, x * weight),
    judge=rounded,
)
def prelu_kernel(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS, domain=EXTREME)
    return call(x, draw.tensor("weight", draw.broadcast("weight", x.shape), domain=EXTREME))


def _key(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _unchecked_indices(draw: Draw, x: TensorSpec, *, unique: bool = False) -> list[TensorSpec | None]:
    """Lists of positions along some dimensions, and None for the others. One out of range need not raise."""
    patterns = [pattern for pattern in ("i", "ii", "_i", "i_i", "__ii") if len(pattern) <= x.ndim]
    pattern = draw.choice("indexed", patterns)
    leading = pattern.index("i")
    count = draw.integer("count", 0, x.shape[leading]) if unique else draw.extent("count", high=67)

    def along(dim: int) -> TensorSpec:
        unique_along = 0 if unique and dim == leading else None
        dtypes = (torch.int64, torch.int32)
        index = draw.index(f"i{dim}", (count,), below=x.shape[dim], unique_along=unique_along, dtypes=dtypes)
        return replace(index, bound=None)

    return [along(dim) if mark == "i" else None for dim, mark in enumerate(pattern)]


@opinfo(_aten._unsafe_index.Tensor, name="_unsafe_index", numpy=lambda x, indices: x[_key(indices)], judge=bitwise)
def unsafe_index(draw: Draw) -> Call:
    x = any_tensor(draw, (1, 5), nonempty=True, max_size=1100)
    return call(x, _unchecked_indices(draw, x))


def _index_put(x: Array, indices: Sequence[Any], values: Array, accumulate: bool = False) -> Array:
    if accumulate:
        np.add.at(x, _key(indices), values)
    else:
        x[_key(indices)] = values
    return x


@opinfo(_aten._unsafe_index_put.default, name="_unsafe_index_put", numpy=_index_put)
def unsafe_index_put(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=ALL, rank=(1, 5), nonempty=True, max_size=1100)
    accumulate = draw.flag("accumulate")
    # Which of several values for one place is kept is not defined.
    indices = _unchecked_indices(draw, x, unique=not accumulate)
    selected = np.broadcast_to(0, x.shape)[_key([index and np.zeros(index.shape, int) for index in indices])].shape
    return call(x, indices, draw.tensor("values", draw.broadcast("values", selected)), accumulate=accumulate)
