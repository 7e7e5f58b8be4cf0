"""CUDA graphs: the calls and launches of a capture are made again, on the same memory, at each replay.

A GPU runs nothing while it captures. Here calls have to run, for the shapes of their results, so what they changed is
put back when the capture ends.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_captures: list["Capture"] = []


def capturing() -> "Capture | None":
    return _captures[-1] if _captures else None


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _as_captured(tensor: torch.Tensor) -> torch.Tensor:
    """A graph keeps a tensor's address and shape, and the value of a number on the host."""
    return tensor.detach() if tensor.is_cuda or tensor.is_pinned() else tensor.clone()


def _call_again(op: Any, args: Any, kwargs: Any, results: list[torch.Tensor]) -> None:
    for old, new in zip(results, _tensors(op(*args, **kwargs)), strict=True):
        if old.data_ptr() != new.data_ptr():
            old.copy_(new)


class Capture(TorchDispatchMode):
    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Callable[[], object]] = []
        self._originals: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}
        self._is_in_step = False

    @contextmanager
    def step(self, written: list[torch.Tensor]) -> Iterator[list[Callable[[], object]]]:
        """Surrounds a call or a launch, which adds to the list what repeats it. What it calls is part of it."""
        with torch._C._DisableTorchDispatch():
            for storage in (each.untyped_storage() for each in written if each.is_cuda):
                if storage.data_ptr() not in self._originals:
                    self._originals[storage.data_ptr()] = storage, storage.clone()
        was_in_step, self._is_in_step = self._is_in_step, True
        try:
            yield [] if was_in_step else self.steps
        finally:
            self._is_in_step = was_in_step

    def put_back(self) -> None:
        for storage, original in self._originals.values():
            if storage.nbytes() == original.nbytes():
                storage.copy_(original)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, tags = kwargs or {}, getattr(func, "tags", ())
        is_on_gpu = any(each.is_cuda for each in _tensors((args, kwargs)))
        if is_on_gpu and _waits_for_gpu(func, args, kwargs):
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing: {func}")
        with self.step(_tensors((args, kwargs)) if _writes(func) else []) as steps:
            result = func(*args, **kwargs)
        has_no_effect = getattr(func, "is_view", False) or torch.Tag.inplace_view in tags or "empty" in str(func)
        if not has_no_effect and (is_on_gpu or any(each.is_cuda for each in _tensors(result))):
            args, kwargs = tree_map_only(torch.Tensor, _as_captured, (args, kwargs))
            steps.append(partial(_call_again, func, args, kwargs, [each.detach() for each in _tensors(result)]))
        return result


def _writes(func: Any) -> bool:
    """Batch norm updates its statistics without saying so."""
    return not hasattr(func, "_schema") or func._schema.is_mutable or "batch_norm" in str(func)


def _waits_for_gpu(func: Any, args: Any, kwargs: Any) -> bool:
    aten = torch.ops.aten
    if func is aten._to_copy.default:
        return str(kwargs.get("device")) == "cpu" and not kwargs.get("non_blocking")
    if func is aten.index.Tensor:
        return any(each.dtype == torch.bool for each in _tensors(args[1]))
    return not {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}.isdisjoint(getattr(func, "tags", ()))


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._steps: list[Callable[[], object]] | None = None
        self._pool = (0, 0)

    def capture_begin(self, pool: tuple[int, int] | None = None, *_: Any, **__: Any) -> None:
        if not torch.cuda.current_stream().cuda_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream")
        self._pool = pool or torch.cuda.graph_pool_handle()
        _captures.append(Capture().__enter__())

    def capture_end(self) -> None:
        capture = _captures.pop()
        capture.__exit__(None, None, None)
        capture.put_back()
        self._steps = capture.steps

    def replay(self) -> None:
        if self._steps is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture")
        with torch.no_grad(), torch.autocast("cuda", enabled=False), torch._C._AutoDispatchBelowADInplaceOrView():
            for step in self._steps:
                step()

    def reset(self) -> None:
        self._steps = None

    def pool(self) -> tuple[int, int]:
        return self._pool

    def instantiate(self) -> None:
        """There is nothing to prepare."""

    def register_generator_state(self, generator: torch.Generator) -> None:
        """A replay draws from each generator anew in any case."""
