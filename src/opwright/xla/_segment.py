"""A run of a graph's calls that can be lowered for given shapes, as a function of JAX arrays."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch import Tensor, fx

from opwright._torch import compilers, tree_leaves, tree_map_only
from opwright.xla._corrections import as_in_eager
from opwright.xla._nodes import aten, base_name, is_bookkeeping, resolved
from opwright.xla._table import LOWERINGS, Out, Trace, current, jax_dtype

Values = dict[fx.Node, Any]


class DeclinedError(Exception):
    def __init__(self, index: int, reason: str) -> None:
        self.index, self.reason = index, reason


def _example(mode: Any, tensor: Tensor) -> Tensor:
    """Results on the device are laid out as on the CPU."""
    if tensor.is_cpu:
        return mode.from_tensor(tensor)
    with mode:
        memory = torch.empty(
            tensor.untyped_storage().nbytes() // tensor.element_size(), dtype=tensor.dtype, device="cpu"
        )
        return memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def examples_of(calls: Sequence[fx.Node], live: Values) -> tuple[Values, DeclinedError | None]:
    """Torch decides every shape, stride and dtype, by running the calls on fake tensors."""
    mode = compilers.fake_mode()
    examples = {node: tree_map_only(Tensor, partial(_example, mode), value) for node, value in live.items()}
    for index, node in enumerate(calls):
        if not (is_bookkeeping(node) or node.target in LOWERINGS):
            return examples, DeclinedError(index, "it has no lowering")
        args, kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), resolved(node, examples))
        # Strides may differ from those of the capture, and XLA has none.
        target: Any = aten.reshape if node.target in (aten.view.default, aten._unsafe_view.default) else node.target
        try:
            with mode, torch.no_grad():
                examples[node] = as_in_eager(target, args, target(*args, **kwargs))
        except Exception as error:
            if not compilers.is_data_dependent(error):
                raise
            return examples, DeclinedError(index, "the shape of its result depends on data")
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


def tensors_in(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def with_tensors(template: Any, replacements: Sequence[Any]) -> Any:
    remaining = iter(replacements)
    return tree_map_only(Tensor, lambda _: next(remaining), template)


class Segment:
    """`kept` holds the calls whose results are needed afterwards."""

    def __init__(self, calls: Sequence[fx.Node], examples: Values, kept: Collection[fx.Node]) -> None:
        inside = set(calls)
        self._calls, self._examples = calls, examples
        self.outputs = [node for node in calls if node in kept]
        self.inputs = list(dict.fromkeys(each for node in calls for each in node.all_input_nodes if each not in inside))
        self.counts = Counter(f"xla::{base_name(node.target)}" for node in calls if not is_bookkeeping(node))
        #: Examples of the inputs and of the outputs, as they are nested.
        self.given, self.results = ([examples[node] for node in nodes] for nodes in (self.inputs, self.outputs))
        #: These two are known once it has been traced.
        self.faults: list[tuple[type[Exception], str]] = []
        self.is_random = False
        try:
            self.dtypes = [jax_dtype(each.dtype) for each in tensors_in(self.given)]
        except NotImplementedError as error:
            raise DeclinedError(0, str(error)) from None

    def apply(self, seed: Any, *inputs: Any) -> tuple[list[Any], Any]:
        """The arrays of the results, and a flag for each fault. It raises `DeclinedError` if a lowering declines."""
        arrays, trace = dict(zip(self.inputs, with_tensors(self.given, inputs), strict=True)), Trace(seed)
        token = current.set(trace)
        try:
            for index, node in enumerate(self._calls):
                arrays[node] = self._traced(index, node, arrays)
        finally:
            current.reset(token)
        self.faults, self.is_random = trace.faults, trace.draws > 0
        leaves = tree_leaves([arrays[node] for node in self.outputs])
        return [leaf for leaf in leaves if isinstance(leaf, jax.Array)], jnp.array(trace.flags, bool)

    def _traced(self, index: int, node: fx.Node, arrays: Values) -> Any:
        example = self._examples[node]
        if is_bookkeeping(node):
            return node.target(*resolved(node, arrays)[0]) if tensors_in(example) else example  # type: ignore[operator]
        try:
            return _lowered(node, arrays, self._examples)
        except NotImplementedError as error:
            raise DeclinedError(index, str(error) or "its lowering declines these arguments") from None
