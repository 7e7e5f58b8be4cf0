"""What the passes ask of a graph's nodes."""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from opwright.quant._program import Program, Ref, Step, name_of

aten = torch.ops.aten

#: Keys of a node's `meta`. A constant with STATE is one that the model writes to.
CONSTANT, STATE = "constant", "state"


def add_constant(graph: fx.Graph, name: str, tensor: Tensor) -> fx.Node:
    node = graph.create_node("get_attr", name, name=name)
    node.meta[CONSTANT] = node.meta["val"] = tensor
    return node


def constants_of(graph: fx.Graph) -> dict[str, Tensor]:
    """A copy of what the model writes to, and the rest as it is."""
    nodes = (node for node in graph.nodes if CONSTANT in node.meta)
    return {node.name: node.meta[CONSTANT].clone() if node.meta.get(STATE) else node.meta[CONSTANT] for node in nodes}


def is_constant(node: Any) -> bool:
    """Whether a node is made from weights alone, as a transposed or a weight-normed one is."""
    if not isinstance(node, fx.Node) or CONSTANT in node.meta:
        return not isinstance(node, fx.Node) or not node.meta.get(STATE)
    if "is_constant" not in node.meta:
        is_pure = node.target is operator.getitem or (
            hasattr(node.target, "tags") and torch.Tag.nondeterministic_seeded not in node.target.tags
        )
        node.meta["is_constant"] = is_pure and all(map(is_constant, node.all_input_nodes))
    return node.meta["is_constant"]


def mark_constants(graph: fx.Graph) -> None:
    """Asks in graph order, so that no later question recurses deeply."""
    for node in graph.nodes:
        is_constant(node)


def value_of(node: Any) -> Any:
    """The value of a node that `is_constant`."""
    if not isinstance(node, fx.Node):
        return node
    if CONSTANT in node.meta:
        return node.meta[CONSTANT]
    return node.target(*fx.map_arg(node.args, value_of), **fx.map_arg(node.kwargs, value_of))  # type: ignore[operator]


def example(node: Any) -> Any:
    """A tensor with the node's dtype and shape."""
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def is_float32(node: Any) -> bool:
    return isinstance(example(node), Tensor) and example(node).dtype == torch.float32


def op_name(node: fx.Node) -> str:
    """Like "conv2d", for an ATen call."""
    namespace, _, rest = str(node.target).partition(".")
    return rest.partition(".")[0] if namespace == "aten" else ""


def looks_up_tokens(graph: fx.Graph) -> bool:
    """Whether an input's values choose the rows of a table. A table of positions is read by an input's size alone."""
    from_values = set(graph.find_nodes(op="placeholder"))
    for node in graph.nodes:
        if op_name(node) == "embedding" and node.args[1] in from_values:
            return True
        if op_name(node) != "sym_size" and from_values.intersection(node.all_input_nodes):
            from_values.add(node)
    return False


def layer_of(node: fx.Node) -> str:
    """The name of the innermost module that made the call."""
    return [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1][0]


def insert_before(node: fx.Node, target: Any, *args: Any, like: Any = None) -> fx.Node:
    """A new call in the same layer, whose result is shaped as that of `like`."""
    with node.graph.inserting_before(node):
        new = node.graph.call_function(target, args)
    new.meta.update(nn_module_stack=node.meta.get("nn_module_stack", {}), val=example(node if like is None else like))
    return new


def remove_unused(graph: fx.Graph) -> None:
    for node in reversed(graph.nodes):
        has_effect = node.op == "call_function" and (example(node) is None or op_name(node).endswith("_"))
        if not node.users and node.op not in ("placeholder", "output") and not has_effect:
            graph.erase_node(node)


def step_for(node: fx.Node, resolve: Any) -> Step:
    args, kwargs = fx.map_arg((node.args, node.kwargs), resolve)
    return Step(node.name, name_of(node.target), _mutable(args), {key: _mutable(each) for key, each in kwargs.items()})


def _mutable(value: Any) -> Any:
    return [_mutable(item) for item in value] if isinstance(value, (list, tuple)) else value


def reference_to(node: fx.Node) -> Any:
    """A branch of `torch.cond` or the like becomes a program of its own."""
    if node.op == "get_attr" and CONSTANT not in node.meta:
        owner: Any = node.graph.owning_module
        branch: Any = node.meta.get("branch") or owner.get_submodule(node.target)
        return program_of(branch.graph)
    return Ref(node.name)


def program_of(graph: fx.Graph) -> Program:
    """The graph as it is, in float."""
    (results,) = graph.output_node().args
    return Program(
        [node.name for node in graph.find_nodes(op="placeholder")],
        [step_for(node, reference_to) for node in graph.nodes if node.op == "call_function"],
        _mutable(fx.map_arg(results if isinstance(results, (list, tuple)) else [results], reference_to)),
    )
