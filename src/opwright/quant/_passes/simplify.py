"""Gives each idea one spelling, so that the later passes match few operators.

A convolution becomes `convolution`, a product with a weight `linear`, a batch norm with running statistics
`batch_norm`, and a ReLU or ReLU6 `clamp`.
"""

import math
import operator
from typing import Any

from torch import fx

from opwright._torch.export import named_arguments
from opwright.quant._graph import (
    aten,
    example,
    insert_before,
    is_constant,
    is_float32,
    mark_constants,
    op_name,
    remove_unused,
    value_of,
)

_NORMS = ("_native_batch_norm_legit_no_training", "_native_batch_norm_legit", "native_batch_norm")
#: What a ReLU can merge into.
_BEFORE_A_RELU = ("convolution", "linear", "batch_norm", "add")


def per_dimension(sizes: Any, count: int) -> list[Any]:
    sizes = list(sizes) if isinstance(sizes, (list, tuple)) else [sizes]
    return sizes * count if len(sizes) == 1 else sizes


def _convolution(node: fx.Node) -> fx.Node | None:
    given = named_arguments(node)
    x, weight, kernel = given["input"], given["weight"], example(given["weight"]).shape[2:]
    if example(x).ndim != len(kernel) + 2:
        return None
    stride, dilation = (per_dimension(given[name], len(kernel)) for name in ("stride", "dilation"))
    padding = per_dimension(0 if given["padding"] == "valid" else given["padding"], len(kernel))
    if given["padding"] == "same":
        totals = [gap * (size - 1) for gap, size in zip(dilation, kernel, strict=True)]
        padding = [total // 2 for total in totals]
        if any(total % 2 for total in totals):
            extra = [side for total in reversed(totals) for side in (0, total % 2)]
            x = insert_before(node, aten.constant_pad_nd.default, x, extra, like=x)
    window = stride, padding, dilation, False, [0] * len(kernel), given["groups"]
    return insert_before(node, aten.convolution.default, x, weight, given["bias"], *window)


def _product(node: fx.Node) -> fx.Node | None:
    *bias, x, weight = node.args
    if not is_constant(weight) or is_constant(x) or example(weight).ndim != 2 or node.kwargs:
        return None
    if bias and example(bias[0]).shape != example(weight).shape[1:]:
        return None
    transposed = insert_before(node, aten.t.default, weight, like=example(weight).t())
    return insert_before(node, aten.linear.default, x, transposed, *bias)


def _batch_norm(item: fx.Node) -> fx.Node | None:
    norm, index = item.args
    if not isinstance(norm, fx.Node) or op_name(norm) not in _NORMS or index != 0:
        return None
    given = named_arguments(norm)
    if given.get("training"):
        return None
    tensors = (given[name] for name in ("input", "weight", "bias", "running_mean", "running_var"))
    return insert_before(norm, aten.batch_norm.default, *tensors, False, 0.0, given["eps"], False, like=item)


def _is_zero(value: Any) -> bool:
    if not isinstance(value, fx.Node):
        return value == 0
    return op_name(value) in ("zeros", "zeros_like", "new_zeros") or (is_constant(value) and not value_of(value).any())


def _tests_sign(test: Any, x: Any, names: tuple[str, ...]) -> bool:
    if isinstance(test, fx.Node) and op_name(test) == "_to_copy":
        test = test.args[0]
    return isinstance(test, fx.Node) and op_name(test) in names and test.args[0] is x and _is_zero(test.args[1])


def _rectified(node: fx.Node) -> tuple[Any, Any] | None:
    """The input and the upper bound, if `node` is a ReLU by any spelling."""
    name, args = op_name(node), node.args
    given = list(named_arguments(node).values()) if name else []
    if name in ("relu", "relu6"):
        return args[0], 6.0 if name == "relu6" else None
    if name in ("clamp", "clip", "hardtanh") and _is_zero(given[1]):
        return args[0], given[2]
    if name in ("clamp_min", "leaky_relu", "threshold") and all(map(_is_zero, given[1:])):
        return args[0], None
    for x, other in (args, args[::-1]) if name in ("maximum", "max", "mul") and len(args) == 2 else ():
        if _tests_sign(other, x, ("gt", "ge")) if name == "mul" else isinstance(other, fx.Node) and _is_zero(other):
            return x, None
    if name == "masked_fill" and _tests_sign(args[1], args[0], ("lt", "le")) and _is_zero(args[2]):
        return args[0], None
    if name == "where" and len(args) == 3:
        for x, other, tests in ((args[1], args[2], ("gt", "ge")), (args[2], args[1], ("lt", "le"))):
            if _tests_sign(args[0], x, tests) and _is_zero(other):
                return x, None
    return None


def _relu(node: fx.Node) -> fx.Node | None:
    x, top = _rectified(node) or (None, None)
    if x is None or not (is_float32(x) and is_float32(node)) or str(example(x).shape) != str(example(node).shape):
        return None
    if isinstance(top, fx.Node) or not (top is None or top > 0):
        return None
    # These two spellings treat NaN and infinity in their own ways, so they stay where nothing would absorb them.
    if op_name(node) in ("where", "mul") and op_name(x) not in _BEFORE_A_RELU:
        return None
    return insert_before(node, aten.clamp.default, x, 0, None if top == math.inf else top)


def _other_operand(node: Any, name: str, number: float) -> Any:
    """The tensor in `name(tensor, number)`, in either order, or else None."""
    if not (isinstance(node, fx.Node) and op_name(node) == name and len(node.args) == 2 and not node.kwargs):
        return None
    pairs = (node.args, node.args[::-1])
    return next((a for a, b in pairs if isinstance(b, (int, float)) and math.isclose(b, number, rel_tol=1e-6)), None)


def _gelu(node: fx.Node) -> fx.Node | None:
    """0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))), which GPT-2 and its kin spell in eight calls."""
    x, tanh = _other_operand(node.args[0], "mul", 0.5), _other_operand(node.args[1], "add", 1)
    if not (is_float32(x) and isinstance(tanh, fx.Node) and op_name(tanh) == "tanh"):
        return None
    inner = _other_operand(tanh.args[0], "mul", math.sqrt(2 / math.pi))
    if not (isinstance(inner, fx.Node) and op_name(inner) == "add" and inner.args[0] is x and not inner.kwargs):
        return None
    cube = _other_operand(inner.args[1], "mul", 0.044715)
    if not (isinstance(cube, fx.Node) and op_name(cube) == "pow" and cube.args == (x, 3)):
        return None
    gelu = insert_before(node, aten.gelu.default, x)
    gelu.kwargs = {"approximate": "tanh"}
    return gelu


def _simpler(node: fx.Node, writes: bool) -> Any:
    name = op_name(node)
    if node.target is operator.getitem:
        return _batch_norm(node)
    if name in ("conv1d", "conv2d", "conv3d"):
        return _convolution(node)
    if name in ("matmul", "mm", "addmm"):
        return _product(node)
    # int8 images are channels-last, where a view that held for the example may not.
    if node.target in (aten.view.default, aten._unsafe_view.default):
        return insert_before(node, aten.reshape.default, *node.args)
    # Dropout leaves a copy behind. One of an input or a weight may be what protects it from the caller.
    if name == "clone" and not writes and (node.all_input_nodes[0].op == "call_function" and not is_constant(node)):
        return None if any(user.op == "output" for user in node.users) else node.args[0]
    return (_gelu(node) if name == "mul" else None) or _relu(node)


def simplify(graph: fx.Graph) -> None:
    mark_constants(graph)
    writes = bool(graph.find_nodes(op="call_function", target=aten.copy_.default))
    for node in list(graph.nodes):
        if op_name(node) == "_assert_tensor_metadata":
            graph.erase_node(node)
        elif node.op == "call_function" and (simpler := _simpler(node, writes)):
            node.replace_all_uses_with(simpler)
    remove_unused(graph)
