"""The kinds of call in a graph."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from opwright._torch import OpOverload

aten = torch.ops.aten


def base_name(op: Any) -> str:
    """Like "add", for every overload."""
    return op.overloadpacket.__name__ if isinstance(op, OpOverload) else getattr(op, "__name__", str(op))


def resolved(node: fx.Node, values: Mapping[fx.Node, Any]) -> tuple[Any, Any]:
    return fx.map_arg((node.args, node.kwargs), values.__getitem__)


def is_bookkeeping(node: fx.Node) -> bool:
    """It works with sizes or picks from a tuple, and reads no element."""
    if isinstance(node.target, OpOverload):
        return base_name(node.target).startswith(("sym_", "_assert_scalar", "_assert_tensor_metadata"))
    return not hasattr(node.target, "namespace")


def is_view(node: Any) -> bool:
    if not isinstance(node, fx.Node):
        return False
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, OpOverload) and node.target.is_view


def counted_name(op: Any) -> str:
    """Like "aten::nonzero"."""
    namespace = getattr(op, "namespace", "aten")
    return f"aten::{base_name(op)}" if namespace == "aten" else f"aten::{namespace}.{base_name(op)}"


def user_op(node: fx.Node) -> str:
    """The operator that the user called, which a decomposition may have taken apart."""
    return counted_name(node.meta.get("original_aten") or node.target)


def user_line(node: fx.Node) -> str:
    frames = (node.meta.get("stack_trace") or "").split('File "')[1:]
    own = [frame for frame in frames if not frame.startswith(torch.__path__[0])] or frames
    if not own:
        return ""
    place, *source = own[-1].strip().splitlines()
    return f'\n  File "{place}' + "".join(f"\n    {line.strip()}" for line in source[:1])
