"""Holding each operator inside a composite to its own schema. Compilers trust those annotations."""

from dataclasses import dataclass
from typing import Any

import torch

from opwright._torch import TorchDispatchMode, may_return_alias, shares_memory, tree_leaves, written_arguments
from opwright.core.call import Call
from opwright.judge.arrays import identical


@dataclass(frozen=True)
class SchemaViolation:
    op: Any
    #: The call, on copies of its tensors as they were before it.
    call: Call


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided]


class SchemaWatch(TorchDispatchMode):
    """Records the first operator that writes to or returns an argument without its schema saying so."""

    def __init__(self, declared_written: bool) -> None:
        super().__init__()
        #: ATen's norms update running statistics outside their schemas, and the declaration covers for that.
        self._declared_written = declared_written
        self.violation: SchemaViolation | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        written = _tensors(written_arguments(func, args, kwargs))
        watched = [t for t in _tensors((args, kwargs)) if not any(t is w or shares_memory(t, w) for w in written)]
        before = {id(tensor): tensor.clone() for tensor in watched}
        result = func(*args, **kwargs)
        builtin = func.namespace == "aten"
        wrote = not (builtin and self._declared_written) and any(not identical(t, before[id(t)]) for t in watched)
        # ATen's `unsafe` views exist to hide their aliasing.
        exempt = may_return_alias(func) or (builtin and "unsafe" in str(func))
        aliased = not exempt and any(shares_memory(out, tensor) for out in _tensors(result) for tensor in watched)
        if self.violation is None and (wrote or aliased):
            self.violation = SchemaViolation(
                func, Call(tuple(args), kwargs).map(lambda leaf: before.get(id(leaf), leaf))
            )
        return result
