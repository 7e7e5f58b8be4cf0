"""The kernels that do more, or less, than record a call: allocation, views, copies and reading a value."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opwright._torch import python_device, whole_storage
from opwright.xla import _metrics as metrics
from opwright.xla._device.calls import dispatch
from opwright.xla._device.geometry import Geometry
from opwright.xla._device.memory import allocate, is_on_device, memory_of, new_storage, span
from opwright.xla._device.transfers import download, upload
from opwright.xla._nodes import aten

#: These are lowered where the view is read. Any other view is read by its strides.
_LOWERED_VIEWS = "view permute expand select.int slice.Tensor squeeze squeeze.dim squeeze.dims unsqueeze diagonal"
_DESCRIBING = (
    "as_strided _reshape_alias unfold view_as_real view_as_complex is_set_to set_.source_Tensor set_.source_Storage"
    " set_.source_Storage_storage_offset"
)


def overload(name: str) -> Any:
    packet, _, own = name.partition(".")
    return getattr(getattr(aten, packet), own or "default")


def _empty(size: Sequence[int], *, dtype: torch.dtype | None = None, memory_format: Any = None, **_: Any) -> Tensor:
    like = torch.empty(size, dtype=dtype, device="meta", memory_format=memory_format or torch.contiguous_format)
    return allocate(like.shape, like.stride(), like.dtype)


def _empty_strided(size: Sequence[int], stride: Sequence[int], *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    like = torch.empty_strided(size, stride, dtype=dtype, device="meta")
    return allocate(like.shape, like.stride(), like.dtype)


def _resize(tensor: Tensor, size: Sequence[int], *, memory_format: Any = None) -> Tensor:
    if list(tensor.shape) == list(size) and memory_format is None:
        return tensor
    strides = torch.empty(size, device="meta", memory_format=memory_format or torch.contiguous_format).stride()
    storage, offset = tensor.untyped_storage(), int(tensor.storage_offset())
    if (length := offset + span(size, strides)) * tensor.element_size() > storage.nbytes():
        old, storage = whole_storage(tensor), new_storage(length * tensor.element_size())
        python_device.point_at(python_device.bare_tensor(tensor.dtype), storage, 0, old.shape, (1,)).copy_(old)
    return python_device.point_at(tensor, storage, offset, size, strides)


def _copy(source: Tensor, target: Tensor, non_blocking: bool = False) -> Tensor:
    if not is_on_device(target):
        metrics.count_event("copies to the host")
        return target.copy_(download(source))
    return dispatch(aten.copy_.default, target, source) if is_on_device(source) else upload(source.cpu(), target)


def _view(op: Any, base: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    view = python_device.as_on_cpu(op, base, *args, **kwargs)
    # The lazy bits reach a view after its kernel has run.
    if not (base.is_conj() or base.is_neg()):
        memory_of(base).note_view(Geometry.of(base), op, args, Geometry.of(view))
    return view


def _batch_norm(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: float) -> Any:
    """Its schema does not say that it writes to the running statistics."""
    if mean is None:
        return dispatch(aten._native_batch_norm_legit.no_stats, x, weight, bias, training, *rest)
    if not training:
        return dispatch(aten._native_batch_norm_legit_no_training.default, x, weight, bias, mean, variance, *rest)
    return dispatch(aten._native_batch_norm_legit.default, x, weight, bias, mean, variance, training, *rest)


def _equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


KERNELS: dict[str, Callable[..., Any]] = {
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    # Autograd's zeros for a derivative that vanishes. On the CPU they have no memory, so they could not be uploaded.
    "_efficientzerotensor": lambda size, **options: _empty(size, **options).zero_(),
    "resize_": _resize,
    "_copy_from": _copy,
    "_local_scalar_dense": lambda tensor: download(tensor).item(),
    "equal": _equal,
    "native_batch_norm": _batch_norm,
    # The gradient of an index. Eager's `index_put_` is written in terms of this, and here it is the other way round.
    "_index_put_impl_": lambda x, indices, values, accumulate=False, unsafe=False: dispatch(
        aten.index_put_.default, x, indices, values, accumulate
    ),
    **{name: partial(_view, overload(name)) for name in _LOWERED_VIEWS.split()},
    **{name: partial(python_device.as_on_cpu, overload(name)) for name in _DESCRIBING.split()},
}


def _plus(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(inputs: Tensor, hidden: Tensor, cell: Tensor, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    gates = _plus(inputs, input_bias) + _plus(hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(inputs: Tensor, hidden: Tensor, state: Tensor, input_bias: Any = None, hidden_bias: Any = None) -> Any:
    new, old = _plus(inputs, input_bias).chunk(3, 1), _plus(hidden, hidden_bias).chunk(3, 1)
    candidate = (new[2] + (new[0] + old[0]).sigmoid() * old[2]).tanh()
    return candidate + (new[1] + old[1]).sigmoid() * (state - candidate), candidate


def _can_take_data(tensor: Tensor, data: Tensor) -> bool:
    """If so, `Module.to` moves a parameter in place, so that ties, hooks and optimizers still hold it."""
    return all(each.layout == torch.strided and not (each.is_meta or each.is_quantized) for each in (tensor, data))


#: These stand above autograd.
COMPOSITES: dict[str, Callable[..., Any]] = {
    "_has_compatible_shallow_copy_type": _can_take_data,
    # torch calls these on any device but the CPU. Written in other operators, they need no derivative of their own.
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_gru_cell": _gru_cell,
}
