"""Putting a call's inputs, and what it allocates, between guard zones."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch

from opwright.execution.calls import COPYING, EMPTY, FACTORIES, storages_in
from opwright.gpu.device.heap import DeviceHeap
from opwright.gpu.guards import GuardedHeap


class Guarding:
    def __init__(self, heap: GuardedHeap | DeviceHeap) -> None:
        self.heap = heap

    def inputs(self, tensors: Sequence[torch.Tensor], names: Sequence[str]) -> list[torch.Tensor]:
        """Those that share memory are left as they are, since copies would not."""
        owners = Counter(map(id, storages_in(tensors)))
        return [
            self.heap.guarded(tensor.detach(), f"the input {name}").requires_grad_(tensor.requires_grad)
            if [owners[id(each)] for each in storages_in(tensor)] == [1] and not tensor.is_quantized
            else tensor
            for tensor, name in zip(tensors, names, strict=True)
        ]

    def call(self, func: Any, args: Any, kwargs: Any, written: list[torch.Tensor]) -> Any:
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if "not resizable" not in str(error):
                raise
        # A storage between guard zones cannot grow, so the tensor gets an ordinary one.
        for tensor in filter(self.heap.is_guarded, written):
            tensor.set_(tensor.untyped_storage().clone(), int(tensor.storage_offset()), tensor.shape, tensor.stride())
        return func(*args, **kwargs)

    def result(self, name: str, result: Any) -> Any:
        """That of a call which wrote to no argument. A fresh tensor is guarded."""
        is_fresh = (name in FACTORIES or name in COPYING) and storages_in(result)
        if not is_fresh or result.is_meta or result.is_quantized or result.is_nested:
            return result
        return self.heap.guarded(result, f"a tensor from `{name.strip('_')}`", is_empty=name in EMPTY)

    def note(self, touched: Any, written: Any) -> None:
        self.heap.seen.update(storages_in(touched))
        for storage in storages_in(written):
            self.heap.written(storage)
