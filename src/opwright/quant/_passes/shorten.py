"""Takes out float calls that change nothing, and merges others. For one token, they cost more than the products do."""

import operator
import sys
from typing import Any

import torch
from torch import fx

from opwright._torch.export import named_arguments, statically_equal
from opwright.quant._graph import (
    add_constant,
    aten,
    example,
    insert_before,
    is_constant,
    is_float32,
    op_name,
    remove_unused,
)


def _made_by(node: Any, name: str) -> bool:
    return isinstance(node, fx.Node) and op_name(node) == name and not node.kwargs


def _whole_slice(node: fx.Node) -> fx.Node | None:
    given = named_arguments(node)
    is_whole = given["start"] in (None, 0) and given["end"] in (None, sys.maxsize) and given["step"] == 1
    return given["self"] if is_whole else None


def _joined_to_nothing(node: fx.Node) -> fx.Node | None:
    """An empty cache takes its first tensor in this way. The next cat makes a copy in any case."""
    parts = [each for each in named_arguments(node)["tensors"] if not statically_equal(example(each).shape, (0,))]
    is_copy = len(parts) == 1 and example(parts[0]).dtype == example(node).dtype
    return parts[0] if is_copy and all(op_name(user) == "cat" for user in node.users) else None


def _rms_norm(node: fx.Node) -> fx.Node | None:
    """x * rsqrt(mean(x ** 2) + eps), over the last dimension."""
    x, root = named_arguments(node).values()
    if not (is_float32(x) and _made_by(root, "rsqrt") and _made_by(total := root.args[0], "add")):
        return None
    mean, eps = total.args
    if not (isinstance(eps, float) and _made_by(mean, "mean") and mean.args[1:] == ([-1], True)):
        return None
    width = example(x).shape[-1]
    if not (_made_by(mean.args[0], "pow") and mean.args[0].args == (x, 2) and isinstance(width, int)):
        return None
    return insert_before(node, aten.rms_norm.default, x, [width], None, eps)


def _norm_with_weight(node: fx.Node) -> fx.Node | None:
    weight, norm = named_arguments(node).values()
    if not (_made_by(norm, "rms_norm") and len(norm.args) == 4 and norm.args[2] is None and is_float32(weight)):
        return None
    x, shape, _, eps = norm.args
    fits = is_constant(weight) and list(example(weight).shape) == shape
    return insert_before(node, aten.rms_norm.default, x, shape, weight, eps) if fits else None


def _rotation(node: fx.Node) -> fx.Node | None:
    """cat([-second half, first half]) * sines, as in a rotary embedding. The signs move to the shared sines."""
    joined, sines = named_arguments(node).values()
    if not (_made_by(joined, "cat") and is_float32(joined) and is_float32(sines) and len(joined.args[0]) == 2):
        return None
    (negated, first), shape = joined.args[0], example(joined).shape
    if not (_made_by(negated, "neg") and _made_by(first, "slice") and _made_by(second := negated.args[0], "slice")):
        return None
    x, last = first.args[0], len(shape) - 1
    if not (isinstance(shape[-1], int) and joined.args[1:] in ((-1,), (last,)) and example(x).shape[-1] == shape[-1]):
        return None
    half = shape[-1] // 2
    if first.args != (x, last, 0, half) or second.args != (x, last, half, sys.maxsize) or 2 * half != shape[-1]:
        return None
    if not statically_equal(example(sines).shape[-1:], shape[-1:]):
        return None
    if "signed" not in sines.meta:
        with node.graph.inserting_before(node):
            signs = add_constant(node.graph, f"{node.name}_signs", torch.tensor([-1.0, 1.0]).repeat_interleave(half))
        sines.meta["signed"] = insert_before(node, aten.mul.Tensor, sines, signs, like=sines)
    rolled = insert_before(node, aten.roll.default, x, [half], [last], like=joined)
    return insert_before(node, aten.mul.Tensor, rolled, sines.meta["signed"])


def _product(node: fx.Node) -> fx.Node | None:
    return _rms_norm(node) or _norm_with_weight(node) or _rotation(node)


def _before_repeating(node: Any) -> fx.Node | None:
    """The keys or values of which `node` repeats each head."""
    if not (_made_by(node, "reshape") and _made_by(wide := node.args[0], "expand")):
        return None
    if not (_made_by(wide.args[0], "unsqueeze") and wide.args[0].args[1] == 2 and example(wide).ndim == 5):
        return None
    few = wide.args[0].args[0]
    (count, heads, *rest), copies = example(few).shape, example(wide).shape[2]
    is_repeat = statically_equal(example(wide).shape, (count, heads, copies, *rest))
    return few if is_repeat and statically_equal(example(node).shape, (count, heads * copies, *rest)) else None


def _share_heads(node: fx.Node) -> None:
    """Attention can read one head for several queries, and so spare a copy of the whole cache."""
    query, *repeated = node.args[:3]
    key, value = map(_before_repeating, repeated)
    if key and value and all(statically_equal(example(each).shape[:2], example(query).shape[:2]) for each in repeated):
        node.args, node.kwargs = (query, key, value, *node.args[3:]), {**node.kwargs, "enable_gqa": True}


def _is_checked_at_the_call(condition: Any) -> bool:
    """Two sizes of inputs that have one symbol are compared before the graph runs."""
    if getattr(condition, "target", None) is not operator.eq:
        return False
    are_of_inputs = all(_made_by(each, "sym_size") and each.args[0].op == "placeholder" for each in condition.args)
    return are_of_inputs and len({str(example(each.args[0]).shape[each.args[1]]) for each in condition.args}) == 1


_RULES = {aten.slice.Tensor: _whole_slice, aten.cat.default: _joined_to_nothing, aten.mul.Tensor: _product}


def shorten(graph: fx.Graph) -> None:
    if graph.find_nodes(op="call_function", target=aten.copy_.default):
        return
    views: dict[Any, fx.Node] = {}
    for node in list(graph.nodes):
        if node.target is aten.scaled_dot_product_attention.default:
            _share_heads(node)
        elif node.target is aten._assert_scalar.default and _is_checked_at_the_call(node.args[0]):
            graph.erase_node(node)
        elif node.target is aten.unsqueeze.default and views.setdefault(node.args, node) is not node:
            node.replace_all_uses_with(views[node.args])
        elif node.target in _RULES and (shorter := _RULES[node.target](node)):
            node.replace_all_uses_with(shorter)
    remove_unused(graph)
