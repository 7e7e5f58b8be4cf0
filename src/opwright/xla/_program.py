"""One XLA program: the longest run of a graph's calls, from some place on, that can be lowered for given shapes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor, fx

from opwright._torch import compilers, tree_leaves, tree_map_only
from opwright.xla import _metrics as metrics
from opwright.xla._corrections import as_in_eager
from opwright.xla._crossing import Order, default_device, inverse, memory_order, to_array, to_tensor
from opwright.xla._nodes import aten, base_name, is_bookkeeping, resolved
from opwright.xla._table import LOWERINGS, Out, Trace, current, jax_dtype

Values = dict[fx.Node, Any]


class _DeclinedError(Exception):
    def __init__(self, index: int, reason: str) -> None:
        self.index, self.reason = index, reason


@dataclass
class Plan:
    """Run `program` if there is one, and go on at `stop`. If there is a `reason`, the call there runs on the CPU."""

    program: "Program | None"
    stop: int
    reason: str = ""


def _examples(calls: Sequence[fx.Node], live: Values) -> tuple[Values, _DeclinedError | None]:
    """Torch decides every shape, stride and dtype, by running the calls on fake tensors."""
    mode = compilers.fake_mode()
    examples = {node: tree_map_only(Tensor, mode.from_tensor, value) for node, value in live.items()}
    for index, node in enumerate(calls):
        if not (is_bookkeeping(node) or node.target in LOWERINGS):
            return examples, _DeclinedError(index, "it has no lowering")
        args, kwargs = resolved(node, examples)
        # Strides may differ from those of the capture, and XLA has none.
        target: Any = aten.reshape if node.target in (aten.view.default, aten._unsafe_view.default) else node.target
        try:
            with mode, torch.no_grad():
                examples[node] = as_in_eager(target, args, target(*args, **kwargs))
        except Exception as error:
            if not compilers.is_data_dependent(error):
                raise
            return examples, _DeclinedError(index, "the shape of its result depends on data")
    return examples, None


def _lowered(node: fx.Node, arrays: Values, examples: Values) -> Any:
    args, kwargs = resolved(node, arrays)
    example, given = examples[node], resolved(node, examples)[0]
    out = tree_map_only(Tensor, lambda each: Out(tuple(each.shape), jax_dtype(each.dtype), given), example)

    def conformed(result: Any, wanted: Out | None) -> Any:
        if wanted is None:
            return None
        if jnp.shape(result) != wanted.shape:
            raise ValueError(f"the lowering of {node.target} gave shape {jnp.shape(result)}, and not {wanted.shape}")
        return jnp.asarray(result).astype(wanted.dtype)

    parts = out if isinstance(out, (list, tuple)) else [out]
    if all(part is None or 0 in part.shape for part in parts):
        results = [part and jnp.zeros(part.shape, part.dtype) for part in parts]
    else:
        with jax.named_scope(node.target.name().replace("::", ".")):  # type: ignore[union-attr]
            result = LOWERINGS[node.target](out, *args, **kwargs)
            results = [conformed(*pair) for pair in zip(result if parts is out else [result], parts, strict=True)]
    return results if parts is out else results[0]


def _tensors(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _with_tensors(template: Any, replacements: Sequence[Any]) -> Any:
    remaining = iter(replacements)
    return tree_map_only(Tensor, lambda _: next(remaining), template)


class Program:
    def __init__(self, calls: Sequence[fx.Node], examples: Values, kept: set[fx.Node], device: Any) -> None:
        inside = set(calls)
        self.device, self.outputs = device, [node for node in calls if node in kept]
        self.inputs = list(dict.fromkeys(each for node in calls for each in node.all_input_nodes if each not in inside))
        self.counts = Counter(f"xla::{base_name(node.target)}" for node in calls if not is_bookkeeping(node))
        given, self._results = ([examples[node] for node in nodes] for nodes in (self.inputs, self.outputs))
        self._in_orders = [memory_order(each) for each in _tensors(given)]
        self._out_forms: list[tuple[Order, torch.dtype]] = [(memory_order(t), t.dtype) for t in _tensors(self._results)]

        def function(seed: Any, *flat: Any) -> tuple[list[Any], Any]:
            logical = [
                array.reshape([example.shape[dim] for dim in order]).transpose(inverse(order))
                for array, example, order in zip(flat, _tensors(given), self._in_orders, strict=True)
            ]
            arrays, trace = dict(zip(self.inputs, _with_tensors(given, logical), strict=True)), Trace(seed)
            token = current.set(trace)
            try:
                for index, node in enumerate(calls):
                    arrays[node] = self._traced(index, node, arrays, examples)
            finally:
                current.reset(token)
            self._faults, self._is_random = trace.faults, trace.draws > 0
            results = [
                leaf for leaf in tree_leaves([arrays[node] for node in self.outputs]) if isinstance(leaf, jax.Array)
            ]
            stored = [array.transpose(order) for array, (order, _) in zip(results, self._out_forms, strict=True)]
            return stored, jnp.array(trace.flags, bool)

        try:
            forms = [jax.ShapeDtypeStruct((each.numel(),), jax_dtype(each.dtype)) for each in _tensors(given)]
        except NotImplementedError as error:
            raise _DeclinedError(0, str(error)) from None
        self._lowered = jax.jit(function).lower(jax.ShapeDtypeStruct((2,), np.uint32), *forms)
        # With XLA's defaults: `xla_cpu_prefer_vector_width=512` speeds up gelu, and makes atan return zeros.
        self._compiled = self._lowered.compile()

    @staticmethod
    def _traced(index: int, node: fx.Node, arrays: Values, examples: Values) -> Any:
        if is_bookkeeping(node):
            return node.target(*resolved(node, arrays)[0]) if _tensors(examples[node]) else examples[node]  # type: ignore[operator]
        try:
            return _lowered(node, arrays, examples)
        except NotImplementedError as error:
            raise _DeclinedError(index, str(error) or "its lowering declines these arguments") from None

    def __call__(self, values: Mapping[fx.Node, Any]) -> Values:
        if (texts := metrics.listing.get()) is not None:
            texts.append(self._lowered.as_text(dialect="hlo", debug_info=True))
        tensors = _tensors([values[node] for node in self.inputs])
        with metrics.timed("transfers to XLA", len(tensors)):
            arrays = [to_array(*pair, self.device) for pair in zip(tensors, self._in_orders, strict=True)]
        seed = torch.randint(2**32, (2,), device="cpu").tolist() if self._is_random else (0, 0)
        with metrics.timed("executions"):
            # The caller may write to the shared inputs as soon as this returns.
            results, flags = jax.block_until_ready(self._compiled(np.array(seed, np.uint32), *arrays))
        metrics.count_ops(self.counts)
        for index in np.flatnonzero(flags) if self._faults else ():
            kind, message = self._faults[index]
            raise kind(message)
        with metrics.timed("transfers from XLA", len(results)):
            taken = {tensor.data_ptr() for tensor in tensors}
            made = [to_tensor(array, *form, taken) for array, form in zip(results, self._out_forms, strict=True)]
        return dict(zip(self.outputs, _with_tensors(self._results, made), strict=True))


def plan(calls: Sequence[fx.Node], start: int, live: Values, last_use: Mapping[fx.Node, int]) -> Plan:
    examples, declined = _examples(calls[start:], live)
    while True:
        stop, reason = (start + declined.index, declined.reason) if declined else (len(calls), "")
        if stop == start:
            return Plan(None, stop, reason)
        kept = {node for node in calls[start:stop] if last_use.get(node, -1) >= stop}
        try:
            with metrics.timed("compiles"):
                return Plan(Program(calls[start:stop], examples, kept, default_device()), stop, reason)
        except _DeclinedError as error:
            declined = error
