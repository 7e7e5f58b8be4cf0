"""One call in the caller's own process, with its kernels watched."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from opwright._torch import move_with_layout, tree_map_only, whole_storage
from opwright.core.call import Call
from opwright.execution.kernel_watch import KernelUse, KernelWatch
from opwright.execution.on_host import GpuNeed
from opwright.graph.nodes import tensors_in


class _Copies:
    """The tensors of a call on a device. Those that share memory on the host do so there too."""

    def __init__(self, device: str) -> None:
        self._device = device
        self.pairs: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def of(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor) and isinstance(getattr(leaf, "base", None), torch.Tensor):
            # Triton's descriptors wrap a tensor.
            wrapper = copy.copy(leaf)
            wrapper.base = self.of(leaf.base)
            return wrapper
        if not isinstance(leaf, torch.Tensor) or not leaf.is_cpu or self._device == "cpu":
            return leaf
        if leaf.requires_grad:
            return leaf.to(self._device)
        if leaf.is_conj() or leaf.is_neg():
            return move_with_layout(leaf, self._device)
        key = leaf.untyped_storage().data_ptr()
        if key not in self.pairs:
            self.pairs[key] = (whole := whole_storage(leaf)), whole.to(self._device)
        return self.pairs[key][1].view(leaf.dtype).as_strided(leaf.shape, leaf.stride(), leaf.storage_offset())


def watched_call(function: Callable[..., Any], call: Call, device: str, configuration: int, seconds: float) -> Any:
    """Raises `Stopped`. If it is given tensors on the host, they are copied to the device and its results come back."""
    tensors = tensors_in([getattr(leaf, "base", leaf) for leaf in call.leaves()])
    copies, is_from_host = _Copies(device), any(each.is_cpu and each.ndim for each in tensors)
    call = call.map(copies.of) if is_from_host else call
    watch = KernelWatch(KernelUse(GpuNeed(is_certain=device != "cpu")), device, configuration, seconds)
    # Nothing here reports limits, and finding them takes time.
    watch.session.limits = None
    given = [each for each in tensors_in(call.leaves()) if not each.requires_grad]
    guarded = dict(zip(map(id, given), watch.guarding.inputs(given, [f"x{k}" for k in range(len(given))]), strict=True))
    with watch.watching():
        result = call.map(lambda leaf: guarded.get(id(leaf), leaf)).apply(function)
    watch.guarding.heap.check(tensors_in(result))
    for tensor in given:
        if guarded[id(tensor)].data_ptr() != tensor.data_ptr():
            tensor.untyped_storage().copy_(guarded[id(tensor)].untyped_storage())
    for original, moved in copies.pairs.values():
        original.copy_(moved)
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, result) if is_from_host and device != "cpu" else result
