"""Wrong graph rewrites, of the kinds that real compilers have had. Each needs at least two operators.

Importing this registers a torch.compile backend for each, as wrong_NAME, and `wrong_all` for all of them. The variable
WRONG_REWRITES narrows `wrong_all` to some names. Each rewrite is right in its usual case, and lacks one condition.
"""

import operator
import os

import torch
from functorch.compile import make_boxed_func
from torch._dynamo import register_backend
from torch._dynamo.backends.common import aot_autograd
from torch.fx import Node

aten = torch.ops.aten
REWRITES = {}
#: The names of those that have changed a graph.
APPLIED = set()
_RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.expand.default, aten.clone.default)


def rewrite(*targets):
    """The function gets each node that calls one of these, and may return another node to use in its place."""
    return lambda function: REWRITES.update({function.__name__: (targets, function)})


def made_by(value, *targets):
    return isinstance(value, Node) and value.target in targets


def behind_reshapes(node):
    return behind_reshapes(node.args[0]) if made_by(node, *_RESHAPES) else node


def argument(node, name):
    position, declared = next((k, each) for k, each in enumerate(node.target._schema.arguments) if each.name == name)
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, declared.default_value)


def form(node):
    return node.meta["val"].shape, node.meta["val"].dtype


def call(node, target, *args, **kwargs):
    new = node.graph.call_function(target, args, kwargs)
    new.meta.update(node.meta)
    return new


def in_place_of(node, other):
    """A copy of `other` in the node's layout, if it has the node's shape and dtype."""
    return call(node, aten.copy.default, node, other) if form(node) == form(other) else None


@rewrite(aten.transpose.int)
def transposes_cancel_whatever_their_axes(node):
    if made_by(inner := node.args[0], aten.transpose.int):
        return in_place_of(node, inner.args[0])


@rewrite(aten.flip.default)
def flips_cancel_whatever_their_axes(node):
    if made_by(inner := node.args[0], aten.flip.default):
        return in_place_of(node, inner.args[0])


@rewrite(aten.slice.Tensor)
def slices_merge_without_the_step(node):
    inner, dim = node.args[0], argument(node, "dim")
    if made_by(inner, aten.slice.Tensor) and argument(inner, "dim") == dim:
        starts = [argument(each, "start") or 0 for each in (inner, node)]
        if min(starts) >= 0 and argument(node, "step") == 1 and node.meta["val"].numel():
            return in_place_of(
                node, call(node, aten.narrow.default, inner.args[0], dim, sum(starts), form(node)[0][dim])
            )


@rewrite(aten._to_copy.default)
def casts_cancel_through_any_dtype(node):
    if made_by(inner := node.args[0], aten._to_copy.default):
        return in_place_of(node, inner.args[0])


@rewrite(aten.max_pool2d_with_indices.default)
def zero_padding_joins_a_max_pool(node):
    if made_by(pad := node.args[0], aten.constant_pad_nd.default) and form(pad)[1].is_floating_point:
        node.update_arg(0, call(pad, pad.target, *pad.args[:2], -torch.inf))


@rewrite(aten.convolution.default)
def padding_of_any_value_joins_a_convolution(node):
    if made_by(pad := node.args[0], aten.constant_pad_nd.default):
        node.update_arg(0, call(pad, pad.target, *pad.args[:2], 0))


@rewrite(aten._native_batch_norm_legit_no_training.default)
def a_norm_folds_into_a_convolution_with_the_default_eps(node):
    if made_by(node.args[0], aten.convolution.default):
        node.update_arg(6, 1e-5)


@rewrite(aten.add.Tensor)
def a_bias_joins_a_product_without_alpha(node):
    if any(made_by(each, aten.mm.default) for each in node.args):
        node.kwargs = {}


@rewrite(aten.gelu.default)
def gelu_after_a_product_is_approximated(node):
    if made_by(behind_reshapes(node.args[0]), aten.addmm.default):
        node.kwargs = {"approximate": "tanh"}


@rewrite(aten.native_layer_norm.default)
def a_residual_joins_a_norm_with_a_fixed_eps(node):
    if made_by(node.args[0], aten.add.Tensor):
        node.update_arg(4, 1e-3)


@rewrite(aten._softmax.default)
def attention_takes_the_last_axis(node):
    if made_by(scale := node.args[0], aten.div.Tensor) and made_by(behind_reshapes(scale.args[0]), aten.bmm.default):
        node.update_arg(1, -1)


@rewrite(aten.log.default)
def log_softmax_takes_the_last_axis(node):
    if made_by(inner := node.args[0], aten._softmax.default):
        return call(node, aten._log_softmax.default, inner.args[0], -1, False)


@rewrite(aten.sqrt.default)
def the_root_of_a_square_loses_its_abs(node):
    if made_by(inner := node.args[0], aten.pow.Tensor_Scalar) and inner.args[1] == 2:
        return in_place_of(node, inner.args[0])


@rewrite(aten.clamp.default)
def a_clamp_absorbs_relu_whatever_its_bounds(node):
    if made_by(inner := node.args[0], aten.relu.default):
        node.update_arg(0, inner.args[0])


@rewrite(aten.amax.default, aten.relu.default)
def a_scale_of_any_sign_moves_past_a_maximum(node):
    inner = node.args[0]
    if made_by(inner, aten.mul.Tensor) and type(inner.args[1]) is float and form(inner) == form(inner.args[0]):
        return call(node, aten.mul.Tensor, call(node, node.target, inner.args[0], *node.args[1:]), inner.args[1])


@rewrite(aten.cat.default)
def a_split_and_a_join_cancel_in_any_order(node):
    splits = {each.args[0] if made_by(each, operator.getitem) else None for each in node.args[0]}
    if len(splits) == 1 and made_by(split := splits.pop(), aten.split.Tensor):
        return in_place_of(node, split.args[0])


@rewrite(aten.sub.Tensor)
def adding_and_subtracting_cancel_in_any_order(node):
    for total, part in (node.args, node.args[::-1]):
        if made_by(total, aten.add.Tensor) and total.args[1] is part and isinstance(part, Node):
            return in_place_of(node, total.args[0])


@rewrite(
    aten.sum.dim_IntList, aten.mean.dim, aten.amax.default, aten.amin.default, aten.cumsum.default, aten.slice.Tensor
)
def common_subexpressions_ignore_their_arguments(node):
    for other in node.args[0].users:
        if other < node and other.target is node.target and form(other) == form(node):
            return in_place_of(node, other)


@rewrite(aten.argmax.default, aten.argmin.default)
def a_full_reduction_drops_a_transpose(node):
    if made_by(inner := node.args[0], aten.transpose.int, aten.permute.default) and argument(node, "dim") is None:
        node.update_arg(0, inner.args[0])


@rewrite(aten.constant_pad_nd.default)
def pads_merge_whatever_their_values(node):
    if made_by(inner := node.args[0], aten.constant_pad_nd.default):
        node.update_arg(0, call(inner, inner.target, *inner.args[:2], argument(node, "value")))


def _compiler(names):
    def compile_graph(module, _):
        for targets, function in map(REWRITES.get, names()):
            for node in [each for each in module.graph.nodes if each.target in targets]:
                with module.graph.inserting_before(node.next):
                    users, start, before = list(node.users), node.next, (node.args, node.kwargs)
                    new = function(node)
                if new or before != (node.args, node.kwargs):
                    APPLIED.add(function.__name__)
                # What a rewrite made for the node itself to read must come before it.
                for made in [] if new else list(_between(node, start)):
                    node.prepend(made)
                for user in users if new else ():
                    user.replace_input_with(node, new)
        module.recompile()
        return make_boxed_func(module)

    return aot_autograd(fw_compiler=compile_graph)


def _between(first, last):
    while (first := first.next) is not last:
        yield first


for _name in REWRITES:
    register_backend(_compiler(lambda name=_name: [name]), name=f"wrong_{_name}")
register_backend(_compiler(lambda: os.environ.get("WRONG_REWRITES", "").split() or REWRITES), name="wrong_all")
