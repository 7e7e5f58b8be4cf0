"""Copies between the host and the device, and the CPU fallback that is made of them."""

from collections import Counter
from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch import Tensor

from opwright._torch import negative_view, python_device, tree_leaves, tree_map_only, whole_storage
from opwright.xla import _metrics as metrics
from opwright.xla._crossing import copied_to_host, default_device, elements
from opwright.xla._device.geometry import Geometry
from opwright.xla._device.memory import Function, Value, allocate, is_on_device, memory_of, new_storage
from opwright.xla._device.recording import record, sync
from opwright.xla._table import jax_dtype

_COPY = Function(lambda seed, x: ([x], None), Counter())


def _dense_like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    like = torch.empty_strided(tensor.shape, tensor.stride(), device="meta")
    return allocate(tensor.shape, torch.empty_like(like).stride(), dtype)


def upload(source: Tensor, target: Tensor) -> Tensor:
    geometry, memory = Geometry.of(target), memory_of(target)
    if target.dtype == torch.complex32:
        raise NotImplementedError("XLA has no complex32")
    jax_dtype(target.dtype)
    if not target.numel():
        return target
    if not geometry.fills(memory.size) or geometry.is_conj or geometry.is_neg:
        record(_COPY, [upload(source, _dense_like(target, target.dtype))], [target])
        return target
    host, order = source.detach().to(target.dtype).expand(target.shape).permute(geometry.order), geometry.order
    with metrics.timed("transfers to XLA"), jax.enable_x64(True), jax.default_device(default_device()):
        # NumPy's copy is the device's alone, whereas the tensor may be written to as soon as this returns.
        vector = elements(host, tuple(range(len(order)))).copy()
        memory.hold(Value(jnp.array(vector.reshape(host.shape))))
    return target


def uploaded(source: Tensor) -> Tensor:
    return upload(source, _dense_like(source, source.dtype))


def download(source: Tensor) -> Tensor:
    """A new tensor on the host. Of a view, only its own elements cross."""
    geometry = Geometry.of(source)
    if not source.numel():
        return torch.empty(source.shape, dtype=source.dtype, device="cpu")
    memory = memory_of(source)
    if (
        not geometry.fills(memory.size)
        or geometry in memory.views
        or geometry.is_conj
        or geometry.is_neg
        or not memory.value
    ):
        record(_COPY, [source], [source := _dense_like(source, source.dtype)])
    sync()
    value = memory_of(source).value
    assert value is not None
    if value.error is not None:
        raise RuntimeError("a tensor on the XLA device has no value, because its program failed") from value.error
    with metrics.timed("transfers from XLA"):
        return copied_to_host(value.array).view(-1).view(source.dtype).as_strided(source.shape, source.stride())


def copied_storage(storage: Any) -> Any:
    """On the device, from there or from the host."""
    source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    target = python_device.bare_tensor(torch.uint8)
    python_device.point_at(target, new_storage(storage.nbytes()), 0, source.shape, (1,))
    return target.copy_(source).untyped_storage()


def _on_host(tensor: Tensor) -> Tensor:
    """With its whole storage, which some operators read."""
    geometry = Geometry.of(tensor)
    host = download(whole_storage(tensor)).clone().as_strided(*geometry[:3])
    host = host.conj() if geometry.is_conj else host
    return negative_view(host) if geometry.is_neg else host


def on_cpu(op: Any, args: Any, kwargs: Any) -> Any:
    """Makes a call on host copies of its tensors, and brings back what it returns and what it writes to."""
    copies = {id(each): (each, _on_host(each)) for each in tree_leaves((args, kwargs)) if is_on_device(each)}
    host_args, host_kwargs = tree_map_only(Tensor, lambda each: copies.get(id(each), (0, each))[1], (args, kwargs))
    host_args, host_kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), (host_args, host_kwargs))
    result = op(*host_args, **host_kwargs)
    originals = {id(host): tensor for tensor, host in copies.values()}
    for tensor in filter(is_on_device, tree_leaves(python_device.written_by(op, args, kwargs))):
        host = copies[id(tensor)][1]
        upload(host, tensor if tensor.shape == host.shape else tensor.resize_(host.shape))
    return tree_map_only(Tensor, lambda each: originals[id(each)] if id(each) in originals else _returned(each), result)


def _returned(host: Tensor) -> Tensor:
    if host.layout != torch.strided:
        raise NotImplementedError("the XLA device has no sparse tensors")
    return uploaded(host)
