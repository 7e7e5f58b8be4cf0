"""Runs one ATen graph: XLA programs, with a call on the CPU between them wherever there is no lowering."""

import warnings
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import torch
from torch import Tensor, fx

from opwright.xla import _metrics as metrics
from opwright.xla._nodes import aten, base_name, is_bookkeeping, is_view, resolved, user_line, user_op
from opwright.xla._program import Plan, Values, plan

#: Each new set of shapes compiles again, and the oldest programs of a graph are dropped.
_MOST_PLANS = 256
_WARNED: set[str] = set()
_ALIVE: "weakref.WeakSet[Executable]" = weakref.WeakSet()
#: Views whose elements are not those of their base.
_CHANGE_ELEMENTS = ("_conj", "_neg_view", "view_as_real", "view_as_complex")


def _form(value: Any) -> Any:
    """All that a program depends on."""
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype, value.is_conj(), value.is_neg()
    return tuple(map(_form, value)) if isinstance(value, (list, tuple)) else repr(value)


def _as_captured(node: fx.Node, value: Any) -> Any:
    """A backward graph is captured for plain cotangents, and may be given a conjugate or a negative view."""
    if not isinstance(value, Tensor):
        return value
    value = value.resolve_conj() if value.is_conj() and not node.meta["val"].is_conj() else value
    return value.resolve_neg() if value.is_neg() and not node.meta["val"].is_neg() else value


def _point_at_storage(graph: fx.Graph) -> None:
    """`as_strided` may read elements that its argument skips, so it is given the tensor that owns them."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        x, size, stride, *offset = node.args
        offset = offset[0] if offset and offset[0] is not None else x.meta["val"].storage_offset()
        while is_view(x) and not isinstance(offset, torch.SymInt) and base_name(x.target) not in _CHANGE_ELEMENTS:
            x = x.args[0]
            node.args = x, size, stride, offset


class Executable:
    def __init__(self, module: fx.GraphModule, forbids_fallback: bool) -> None:
        graph = module.graph
        _point_at_storage(graph)
        self._forbids_fallback, self._inputs = forbids_fallback, graph.find_nodes(op="placeholder")
        self._constants = {node: getattr(module, node.target) for node in graph.find_nodes(op="get_attr")}
        self._output = graph.output_node()
        # A result that is a view has to share memory with its base, which only torch can arrange.
        views, computed = {self._output}, set[fx.Node]()
        for node in reversed(graph.nodes):
            if node.op == "call_function":
                if is_view(node) and views & node.users.keys():
                    views.add(node)
                if not is_view(node) or computed & node.users.keys():
                    computed.add(node)
        self._calls = [node for node in graph.nodes if node in computed]
        self._views = [node for node in graph.nodes if node in views and node is not self._output]
        self._last_use = {each: index for index, node in enumerate(self._calls) for each in node.all_input_nodes}
        self._last_use |= {
            each: len(self._calls) for node in views for each in node.all_input_nodes if each not in views
        }
        self._plans: dict[Any, Plan] = {}
        _ALIVE.add(self)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        values: Values = self._constants | dict(zip(self._inputs, map(_as_captured, self._inputs, inputs), strict=True))
        position = 0
        # The setting is local to this thread. Without it, JAX narrows int64 and float64.
        with jax.enable_x64(True), torch.no_grad():
            while position < len(self._calls):
                values = {node: value for node, value in values.items() if self._last_use.get(node, -1) >= position}
                position = self._advance(position, values)
            for node in self._views:
                values[node] = _call(node, values)
        return list(resolved(self._output, values)[0][0])

    def _advance(self, position: int, values: Values) -> int:
        node = self._calls[position]
        # Reading a number back is a transfer, and no fallback.
        if is_bookkeeping(node) or node.target is aten._local_scalar_dense.default:
            values[node] = _call(node, values)
            return position + 1
        key = position, *map(_form, values.values())
        if found := self._plans.get(key):
            metrics.count_event("cache hits", found.program is not None)
        else:
            if len(self._plans) >= _MOST_PLANS:
                del self._plans[next(iter(self._plans))]
            found = self._plans[key] = plan(self._calls, position, values, self._last_use)
        if found.program:
            values |= found.program(values)
        if not found.reason or self._calls[found.stop].target is aten._local_scalar_dense.default:
            return found.stop
        self._fall_back(self._calls[found.stop], found.reason, values)
        return found.stop + 1

    def _fall_back(self, node: fx.Node, reason: str, values: Values) -> None:
        name = user_op(node)
        part = "" if name.endswith(f":{base_name(node.target)}") else f", in its call of {node.target}"
        if self._forbids_fallback:
            raise NotImplementedError(f"opwright_xla cannot lower {name}{part}: {reason}{user_line(node)}")
        if name not in _WARNED:
            _WARNED.add(name)
            warnings.warn(f"opwright_xla runs {name} on the CPU{part}: {reason}{user_line(node)}", stacklevel=2)
        with metrics.timed("CPU fallbacks"):
            values[node] = _call(node, values)
        metrics.count_ops({name: 1})


def forget_programs() -> None:
    """Dynamo holds on to graphs even after it is reset. One that is called again compiles again."""
    for executable in list(_ALIVE):
        executable._plans.clear()


def _call(node: fx.Node, values: Values) -> Any:
    args, kwargs = resolved(node, values)
    return node.target(*args, **kwargs)  # type: ignore[operator]
