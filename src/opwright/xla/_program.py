"""One XLA program: the longest run of a graph's calls, from some place on, that can be lowered for given shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import torch
from torch import fx

from opwright.xla import _metrics as metrics
from opwright.xla._crossing import default_device, inverse, memory_order, to_array, to_tensor
from opwright.xla._segment import DeclinedError, Segment, Values, examples_of, tensors_in, with_tensors

#: Takes the values of a graph's nodes, and gives those of a segment's outputs.
Runner = Callable[[Mapping[fx.Node, Any]], Values]


@dataclass
class Plan:
    """Run `program` if there is one, and go on at `stop`. If there is a `reason`, the call there runs on the CPU."""

    program: Runner | None
    stop: int
    reason: str = ""


class Program:
    """Runs a segment on CPU tensors."""

    def __init__(self, segment: Segment) -> None:
        self._segment, self._device, given = segment, default_device(), tensors_in(segment.given)
        self._in_orders = list(map(memory_order, given))
        self._out_forms = [(memory_order(each), each.dtype) for each in tensors_in(segment.results)]

        def function(seed: Any, *flat: Any) -> tuple[list[Any], Any]:
            logical = [
                array.reshape([example.shape[dim] for dim in order]).transpose(inverse(order))
                for array, example, order in zip(flat, given, self._in_orders, strict=True)
            ]
            results, flags = segment.apply(seed, *logical)
            return [array.transpose(order) for array, (order, _) in zip(results, self._out_forms, strict=True)], flags

        forms = [
            jax.ShapeDtypeStruct((each.numel(),), dtype) for each, dtype in zip(given, segment.dtypes, strict=True)
        ]
        with metrics.timed("compiles"):
            self._lowered = jax.jit(function).lower(jax.ShapeDtypeStruct((2,), np.uint32), *forms)
            # With XLA's defaults: `xla_cpu_prefer_vector_width=512` speeds up gelu, and makes atan return zeros.
            self._compiled = self._lowered.compile()

    def __call__(self, values: Mapping[fx.Node, Any]) -> Values:
        segment = self._segment
        metrics.list_program(self._lowered)
        tensors = tensors_in([values[node] for node in segment.inputs])
        with metrics.timed("transfers to XLA", len(tensors)):
            arrays = [to_array(*pair, self._device) for pair in zip(tensors, self._in_orders, strict=True)]
        seed = torch.randint(2**32, (2,), device="cpu").tolist() if segment.is_random else (0, 0)
        with metrics.timed("executions"):
            # The caller may write to the shared inputs as soon as this returns.
            results, flags = jax.block_until_ready(self._compiled(np.array(seed, np.uint32), *arrays))
        metrics.count_ops(segment.counts)
        for index in np.flatnonzero(flags) if segment.faults else ():
            kind, message = segment.faults[index]
            raise kind(message)
        with metrics.timed("transfers from XLA", len(results)):
            taken = {tensor.data_ptr() for tensor in tensors}
            made = [to_tensor(array, *form, taken) for array, form in zip(results, self._out_forms, strict=True)]
        return dict(zip(segment.outputs, with_tensors(segment.results, made), strict=True))


def plan(
    calls: Sequence[fx.Node],
    start: int,
    live: Values,
    last_use: Mapping[fx.Node, int],
    make: Callable[[Segment], Runner],
) -> Plan:
    examples, declined = examples_of(calls[start:], live)
    while True:
        stop, reason = (start + declined.index, declined.reason) if declined else (len(calls), "")
        if stop == start:
            return Plan(None, stop, reason)
        kept = {node for node in calls[start:stop] if last_use.get(node, -1) >= stop}
        try:
            return Plan(make(Segment(calls[start:stop], examples, kept)), stop, reason)
        except DeclinedError as error:
            declined = error
