"""Runs one ATen graph: XLA programs, with a call on the CPU between them wherever there is no lowering."""

import weakref
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import jax
import torch
from torch import Tensor, fx

from opwright.xla import _metrics as metrics
from opwright.xla._device.calls import on_device
from opwright.xla._device.memory import NAME, is_on_device
from opwright.xla._device.recording import forget_recorded_programs, sync
from opwright.xla._device.runtime import REPEATING_DRAWS
from opwright.xla._nodes import aten, base_name, is_bookkeeping, is_view, resolved, user_line, user_op
from opwright.xla._notices import MOST_COMPILES, announce_fallback, announce_recompiles, fallback_policy
from opwright.xla._program import Plan, Program, plan
from opwright.xla._segment import Values, tensors_in

#: Each new set of shapes compiles again, and the oldest programs of a graph are dropped.
_MOST_PLANS = 256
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
        self._misses, self._has_warned = 0, False
        devices = {each.device.type for node in graph.nodes for each in tensors_in(node.meta.get("val"))}
        self._is_on_device = NAME in devices
        #: Such a graph runs call by call, so that each is made where its user put it.
        self._is_partly_on_host = self._is_on_device and len(devices) > 1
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
        if self._is_on_device:
            # Otherwise each graph of a step would be compiled again, as a part of one program.
            sync()
        return list(resolved(self._output, values)[0][0])

    def _advance(self, position: int, values: Values) -> int:
        node = self._calls[position]
        # Reading a number back is a transfer, and no fallback.
        if is_bookkeeping(node) or node.target is aten._local_scalar_dense.default or self._is_partly_on_host:
            values[node] = _call(node, values)
            return position + 1
        found = self._plan(position, values)
        if found.program:
            values |= found.program(values)
        if not found.reason or self._calls[found.stop].target is aten._local_scalar_dense.default:
            return found.stop
        self._fall_back(self._calls[found.stop], found.reason, values)
        return found.stop + 1

    def _plan(self, position: int, values: Values) -> Plan:
        key = position, *map(_form, values.values())
        if found := self._plans.get(key):
            metrics.count_event("cache hits", found.program is not None and not self._is_on_device)
            if position == 0:
                self._misses = 0
            return found
        self._misses += position == 0
        if self._misses == MOST_COMPILES and position == 0 and not self._has_warned and self._plans:
            self._has_warned = True
            before = next(each for each in reversed(self._plans) if each[0] == 0)
            old, new = next(
                pair for pair in sorted(zip(before, key, strict=True), key=_is_number) if pair[0] != pair[1]
            )
            where = user_line(self._calls[0])
            announce_recompiles("one function", f"an input went from {_spelt(old)} to {_spelt(new)}{where}")
        if len(self._plans) >= _MOST_PLANS:
            del self._plans[next(iter(self._plans))]
        make = on_device if self._is_on_device else Program
        found = self._plans[key] = plan(self._calls, position, values, self._last_use, make)
        return found

    def _fall_back(self, node: fx.Node, reason: str, values: Values) -> None:
        if self._is_on_device:
            # The device counts the call, and runs it on the CPU.
            with fallback_policy("error") if self._forbids_fallback else nullcontext():
                values[node] = _call(node, values)
            return
        name = user_op(node)
        part = "" if name.endswith(f":{base_name(node.target)}") else f", in its call of {node.target}"
        announce_fallback(name, f"{part}: {reason}{user_line(node)}", is_forbidden=self._forbids_fallback)
        with metrics.timed("CPU fallbacks"):
            values[node] = _call(node, values)
        metrics.count_ops({name: 1})


def _is_number(pair: tuple[Any, Any]) -> bool:
    return not isinstance(pair[0], tuple)


def _spelt(form: Any) -> str:
    is_tensor = isinstance(form, tuple) and isinstance(form[0], torch.Size)
    return f"shape {list(form[0])} with strides {list(form[1])}" if is_tensor else str(form)


def forget_programs() -> None:
    """Dynamo holds on to graphs even after it is reset. One that is called again compiles again."""
    for executable in list(_ALIVE):
        executable._plans.clear()
    forget_recorded_programs()


def _call(node: fx.Node, values: Values) -> Any:
    args, kwargs = resolved(node, values)
    function: Any = node.target
    repeating = REPEATING_DRAWS.get(getattr(function, "__name__", ""))
    if repeating and (any(map(is_on_device, tensors_in(args))) or str(kwargs.get("device")).startswith(NAME)):
        function = repeating
    return function(*args, **kwargs)
