"""A batch as a call, and which of its dimensions stay free."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from opwright._torch import tree_leaves, tree_map_only
from opwright._torch.export import marked_dynamic
from opwright.quant._errors import QuantizationError

#: Some dimensions of each tensor in a batch.
Dims = list[set[int]]


class Batch(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def of(cls, batch: object) -> "Batch":
        if isinstance(batch, Tensor):
            return cls((batch,), {})
        if isinstance(batch, Mapping):
            return cls((), dict(batch))
        if isinstance(batch, (tuple, list)):
            return cls(tuple(batch), {})
        raise QuantizationError(f"a batch is a tensor, a tuple or a dict, and this is {type(batch).__name__}")

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(tuple(self)) if isinstance(leaf, Tensor)]

    def mapped(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(*tree_map_only(Tensor, function, tuple(self)))


def positional_names(model: torch.nn.Module, batch: Batch) -> list[str]:
    signature = inspect.signature(model.forward)
    try:
        signature.bind(*batch.args, **batch.kwargs)
    except TypeError as error:
        raise QuantizationError(
            f"the batch does not fit forward({', '.join(signature.parameters)}): {error}. A tuple is passed by position"
            " and a dict by name, so leave the labels out, as in `(x for x, y in loader)`"
        ) from None
    names = [name for name, each in signature.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return names + [f"args[{position}]" for position in range(len(names), len(batch.args))]


def marked_dims(batch: Batch, names: Sequence[str], dynamic_shapes: Any) -> Dims:
    """For each tensor, the dimensions that the user wants free."""
    marks = {id(tensor): marked_dynamic(tensor) for tensor in batch.tensors}

    def mark(value: Any, spec: Any) -> None:
        if spec is None:
            return
        for key, part in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
            if not isinstance(value, Tensor):
                mark(value[key], part)
            elif part is not None and not isinstance(part, int) and part != torch.export.Dim.STATIC:
                marks[id(value)].add(range(value.ndim)[key])

    arguments = dict(zip(names, batch.args, strict=False)) | batch.kwargs
    try:
        if isinstance(dynamic_shapes, Mapping) and all(isinstance(key, int) for key in dynamic_shapes):
            for tensor in batch.tensors:
                mark(tensor, dynamic_shapes)
        else:
            mark(arguments if isinstance(dynamic_shapes, Mapping) else list(arguments.values()), dynamic_shapes)
    except (LookupError, TypeError) as error:
        shapes = {name: list(value.shape) if isinstance(value, Tensor) else "..." for name, value in arguments.items()}
        raise QuantizationError(f"dynamic_shapes={dynamic_shapes} does not fit the arguments {shapes}") from error
    return [marks[id(tensor)] for tensor in batch.tensors]


def sequence_dims(batch: Batch) -> Dims:
    """Those that may be a sequence's length: the second of two or three, and any other as long, such as a mask's."""
    lengths = {tensor.shape[1] for tensor in batch.tensors if tensor.ndim in (2, 3)} - {0, 1}
    return [{dim for dim, size in enumerate(tensor.shape) if size in lengths} for tensor in batch.tensors]


def varying_dims(batch: Batch, others: Sequence[Batch]) -> Dims:
    """For each tensor, its batch dimension and those in which the other batches differ."""
    tensors = batch.tensors
    size = next((len(tensor) for tensor in tensors if tensor.ndim), None)
    dims = [{0} if tensor.ndim and len(tensor) == size else set() for tensor in tensors]
    for other in others:
        for free, first, second in zip(dims, tensors, other.tensors, strict=False):
            free.update(dim for dim, (a, b) in enumerate(zip(first.shape, second.shape, strict=False)) if a != b)
    return dims
