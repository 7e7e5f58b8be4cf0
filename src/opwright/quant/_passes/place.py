"""Decides which calls run in int8, and gives the reason for each that does not.

Convolution, linear and batch norm are worth converting their input for. The other operators are not, and run in
int8 only between int8 neighbours.
"""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import fx

from opwright._torch.export import named_arguments
from opwright.quant._graph import aten, example, is_constant, is_float32, op_name, value_of

Kind = Literal["layer", "norm", "add", "cat", "max_pool", "avg_pool", "relu", "shape"]
#: What is done about a layer that costs too much accuracy, from the cheapest to the dearest.
Remedy = Literal["smoothed", "per_row", "centred_rows", "float"]
BY_ROWS = ("per_row", "centred_rows")
_ANCHORS = ("layer", "norm")
_SHAPE_OPS = {
    "reshape", "permute", "transpose", "t", "movedim", "swapaxes", "squeeze", "unsqueeze", "flatten", "unflatten",
    "select", "slice", "narrow", "expand", "repeat", "flip", "roll", "clone", "contiguous", "alias", "detach",
    "split", "split_with_sizes", "chunk", "unbind", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle",
}  # fmt: skip


class _StaysFloatError(Exception):
    pass


def _need(condition: object, otherwise: str) -> None:
    if not condition:
        raise _StaysFloatError(otherwise)


@dataclass
class Placement:
    int8: dict[fx.Node, Kind] = field(default_factory=dict)
    #: Why a call stays float. Those that only move elements are left out.
    reasons: dict[fx.Node, str] = field(default_factory=dict)
    #: The ReLU that each call absorbs.
    absorbed: dict[fx.Node, fx.Node] = field(default_factory=dict)
    #: Lookups whose table is int8, and whose result is float.
    tables: set[fx.Node] = field(default_factory=set)
    #: These calls take and give floats, and all but those that are left in float round inside.
    remedies: Mapping[fx.Node, Remedy] = field(default_factory=dict)

    def has_int8_user(self, node: fx.Node) -> bool:
        return any(user in self.int8 and node in activations_of(user) for user in node.users)


def activations_of(node: fx.Node) -> list[Any]:
    """The inputs that are bytes if the call is int8."""
    if op_name(node) in ("cat", "concat", "concatenate"):
        return list(named_arguments(node)["tensors"])
    return list(node.args[: 2 if op_name(node) == "add" else 1])


def _need_finite_constants(nodes: Any) -> None:
    _need(all(map(is_constant, nodes)), "its weights depend on the input")
    values = (value_of(each) for each in nodes if each is not None)
    ends = (end for value in values if value.numel() for end in (value.amin(), value.amax()))
    _need(all(map(math.isfinite, ends)), "its weights are not finite")


def _pool_kind(node: fx.Node, name: str) -> Kind:
    given, rank = named_arguments(node), example(node.args[0]).ndim
    if name == "mean":
        dims = sorted(dim % rank for dim in given.get("dim") or ())
        _need(3 <= rank <= 5 and dims == list(range(2, rank)), "it is not a mean over a whole image")
    else:
        _need(rank == int(name[-2]) + 2, "its input has no batch dimension")
        _need(given.get("divisor_override") is None, "it has a divisor_override")
        _need(all(each is node.args[0] for each in node.all_input_nodes) or "adaptive" in name, "its window varies")
    return "max_pool" if name.startswith("max") else "avg_pool"


def _kind(node: fx.Node) -> Kind:
    name, args = op_name(node), node.args
    if name in _SHAPE_OPS or node.target is operator.getitem:
        return "shape"
    if name in ("constant_pad_nd", "pad"):
        given = named_arguments(node)
        _need(not given["value"] and given.get("mode", "constant") == "constant", "it does not pad with zeros")
        return "shape"
    if "batch_norm" in name:
        _need(name == "batch_norm" and not args[5], "it normalises by each batch's own statistics")
    _need(not name.startswith("conv_transpose") and not (name == "convolution" and args[6]), "it is transposed")
    _need(name not in ("conv1d", "conv2d", "conv3d"), "its input has no batch dimension")
    kinds: dict[Any, Kind] = {aten.add.Tensor: "add", aten.batch_norm.default: "norm", aten.clamp.default: "relu"}
    kinds |= dict.fromkeys((aten.convolution.default, aten.linear.default), "layer")
    kinds |= dict.fromkeys((aten.cat.default, aten.concat.default, aten.concatenate.default), "cat")
    is_pool = name == "mean" or (
        name.endswith("d") and name[:-2].strip("_") in ("max_pool", "avg_pool", "adaptive_avg_pool")
    )
    _need(is_pool or node.target in kinds, "it has no int8 form")
    _need(is_float32(node) and all(map(is_float32, activations_of(node))), "it is not on float32 tensors alone")
    kind = _pool_kind(node, name) if is_pool else kinds[node.target]
    if kind == "layer":
        _need_finite_constants(args[1:3])
        _need(example(args[1]).ndim >= 2 and example(args[1]).numel(), "its weight is a vector, or empty")
    if kind == "norm":
        _need(example(node).ndim <= 5, "it has more than five dimensions")
        _need_finite_constants(args[1:5])
        _need((value_of(args[4]).double() + args[7] > 0).all(), "a variance plus eps is not positive")
    _need(kind != "add" or named_arguments(node)["alpha"] == 1, "it scales an operand")
    _need(kind != "relu" or (len(args) == 3 and args[1] == 0 and len(node.all_input_nodes) == 1), "it is no ReLU")
    _need(kind != "cat" or len({example(each).ndim for each in activations_of(node)}) == 1, "its ranks differ")
    return kind


def place(
    graph: fx.Graph,
    is_excluded: Callable[[fx.Node], bool],
    embeddings: bool,
    remedies: Mapping[fx.Node, Remedy] | None = None,
) -> Placement:
    placement = Placement(remedies=remedies or {})
    # Forward: which calls have some int8 input, and which have only such.
    candidates: dict[fx.Node, Kind] = {}
    surrounded: set[fx.Node] = set()
    for node in graph.nodes:
        if node.op != "call_function" or is_constant(node):
            continue
        try:
            _need(node not in placement.remedies, "it costs too much accuracy")
            if node.target is aten.embedding.default and is_float32(node):
                _need(embeddings, "tables stay float unless embeddings=True")
                _need(not is_excluded(node), "it is excluded")
                _need_finite_constants(node.args[:1])
                placement.tables.add(node)
                continue
            kind = _kind(node)
            _need(kind == "shape" or not is_excluded(node), "it is excluded")
        except _StaysFloatError as reason:
            placement.reasons[node] = str(reason)
            continue
        if kind in _ANCHORS or any(each in candidates for each in activations_of(node)):
            candidates[node] = kind
            if kind in _ANCHORS or all(each in surrounded for each in activations_of(node)):
                surrounded.add(node)
        elif kind != "shape":
            placement.reasons[node] = "its input is float"
    # Backward: a call that would convert an input, or that only moves elements, needs an int8 user.
    for node, kind in reversed(candidates.items()):
        if (node in surrounded and kind != "shape") or placement.has_int8_user(node):
            placement.int8[node] = kind
        elif kind != "shape":
            placement.reasons[node] = "an input is float, and so are its users"
    for node, kind in list(placement.int8.items()):
        users = [user for user in node.users if user.target is not aten.sym_size.int]
        # Only single tensors can be dequantized, so every part of a split is taken out as bytes.
        placement.int8 |= {user: "shape" for user in users if user.target is operator.getitem}
        if kind in (*_ANCHORS, "add") and len(users) == 1 and placement.int8.get(users[0]) == "relu":
            placement.absorbed[node] = users[0]
    return placement
