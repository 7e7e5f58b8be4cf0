"""`sim`: a PrivateUse1 device with no hardware, which goes wrong in the ways that a GPU does.

Every operator is native. Work is queued, so an error surfaces only at the next copy to the host or synchronise. An
index out of range is a device-side assert, which is sticky. Memory is shared between processes, and can run out.

    SIM_FOLDER    where each process notes its context, and which device it chose
    SIM_DEVICES   how many devices there are
    SIM_BYTES     the memory of the device. Each process's context takes CONTEXT_BYTES of it.
    SIM_FALLBACK  operators that copy their inputs to the host and compute there, such as "sin,roll"
"""

import ctypes
import fcntl
import os
import re
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

CONTEXT_BYTES = 1 << 20
FOLDER = Path(os.environ.get("SIM_FOLDER", "."))
_CAPACITY = int(os.environ.get("SIM_BYTES", 1 << 40))
_FALLBACKS = os.environ.get("SIM_FALLBACK", "").split(",")
_AS_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_BAD_INDEX = re.compile(r"out of (range|bounds)(?! \(expected)")
aten = torch.ops.aten


class _Runtime(ModuleType):
    """What `torch.sim` is, as `torch.cuda` is for CUDA."""

    def __init__(self):
        super().__init__("torch.sim")
        self.queued, self.sticky, self.index, self.context = [], None, 0, None
        self.generator = torch.Generator()
        self.is_available = self.is_initialized = lambda: True
        self._is_in_bad_fork = lambda: False
        self.current_device = lambda: 0
        self.device_count = lambda: int(os.environ.get("SIM_DEVICES", 1))
        self.get_device_name = lambda device=None: "Simulated"
        self.get_device_capability = lambda device=None: (8, 6)
        self.get_rng_state = lambda device=None: self.generator.get_state()
        self.set_rng_state = lambda state, device=None: self.generator.set_state(state)
        self.manual_seed_all = self.generator.manual_seed

    def set_device(self, device):
        self.index = getattr(device, "index", device)

    def fail_later(self, message, *, sticky):
        self.queued.append((message, sticky))

    def synchronize(self, device=None):
        if self.queued and not self.sticky:
            message, sticky = self.queued.pop(0)
            self.sticky = message if sticky else None
            raise RuntimeError(f"sim error: {message}")
        self.launch()

    def launch(self):
        if self.sticky:
            raise RuntimeError(f"sim error: {self.sticky}")

    def reserve(self, nbytes):
        if self.context is None and "SIM_FOLDER" in os.environ:
            self.context = (FOLDER / f"context-{self.index}-{os.getpid()}").open("w")
            fcntl.flock(self.context, fcntl.LOCK_EX)
        if nbytes > CONTEXT_BYTES // 8 and nbytes + CONTEXT_BYTES * live_contexts() > _CAPACITY:
            raise torch.OutOfMemoryError(f"sim out of memory. Tried to allocate {nbytes} bytes")


def live_contexts():
    count = 0
    for path in FOLDER.glob("context-*"):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                count += 1
    return count


runtime = _Runtime()
backend_registration._setup_privateuseone_for_python_backend("sim", runtime)


@contextmanager
def hardware():
    """What happens in here is done by the device, so the host's profiler sees none of it."""
    torch._C._autograd._enable_record_function(False)
    try:
        with torch._C.DisableTorchFunction():
            yield
    finally:
        torch._C._autograd._enable_record_function(True)


def _view(tensor, storage, like):
    arguments = (tensor, storage, like.storage_offset(), like.shape, like.stride())
    return aten.set_.source_Storage_storage_offset.redispatch(_AS_ON_CPU, *arguments)


def _storage_for(like):
    nbytes = like.untyped_storage().nbytes()
    runtime.reserve(nbytes)
    memory = ctypes.create_string_buffer(nbytes + 64)
    storage = torch._C._construct_storage_from_data_pointer(ctypes.addressof(memory), torch.device("sim", 0), nbytes)
    storage.memory = memory
    return storage


def _allocate(like):
    return _view(torch._C._acc.create_empty_tensor((0,), like.dtype), _storage_for(like), like)


def raw(tensor):
    """The same memory as a host tensor. Use it inside `hardware`."""
    if tensor.device.type != "sim":
        return tensor
    storage = tensor.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
    plain = _view(torch.empty(0, dtype=tensor.dtype), memory, tensor)
    torch._C._set_conj(plain, tensor.is_conj())
    torch._C._set_neg(plain, tensor.is_neg())
    return plain


def _stored(host):
    tensor = _allocate(torch.empty_like(host, device="meta"))
    raw(tensor).copy_(host)
    return tensor


def _execute(op, *args, **kwargs):
    """Any operator. What it writes to is written on a copy, which may be resized, and then stored."""
    runtime.launch()
    name = op.overloadpacket.__name__.rstrip("_")
    if name in _FALLBACKS:
        for tensor in tree_leaves(args):
            if isinstance(tensor, torch.Tensor):
                tensor.cpu()
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    written = [given.get(each.name) for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
    with hardware():
        copies = {id(each): (each, raw(each).clone()) for each in tree_leaves(written) if each is not None}

        def on_host(value):
            if isinstance(value, torch.Tensor):
                return copies[id(value)][1] if id(value) in copies else raw(value)
            return torch.device("cpu") if isinstance(value, torch.device) else value

        host_args, host_kwargs = tree_map(on_host, (args, kwargs))
        try:
            result = op(*host_args, **host_kwargs)
        except (IndexError, RuntimeError) as error:
            if not _BAD_INDEX.search(str(error)):
                raise
            runtime.fail_later("device-side assert triggered", sticky=True)
            zeroed = tree_map_only(torch.Tensor, lambda t: t if t.is_floating_point() else t * 0, host_args)
            result = op(*zeroed, **host_kwargs)
        for tensor, copy in copies.values():
            raw(_resize(tensor, copy.shape)).copy_(copy)
        originals = {id(copy): tensor for tensor, copy in copies.values()}
        return tree_map_only(torch.Tensor, lambda t: originals[id(t)] if id(t) in originals else _stored(t), result)


def _resize(tensor, size, memory_format=None):
    if tuple(tensor.shape) == tuple(size):
        return tensor
    like = torch.empty(size, dtype=tensor.dtype, device="meta", memory_format=memory_format)
    return _view(tensor, _storage_for(like), like)


def _copy(source, target, non_blocking=False):
    runtime.synchronize() if target.is_cpu else runtime.launch()
    with hardware():
        raw(target).copy_(raw(source))
    return target


def _item(tensor):
    runtime.synchronize()
    with hardware():
        return raw(tensor).item()


def _factory(function):
    def make(*sizes, dtype=None, memory_format=None, **_):
        options = {"memory_format": memory_format} if memory_format else {}
        return _allocate(function(*sizes, dtype=dtype, device="meta", **options))

    return make


_kernels, _everything_else = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_everything_else.fallback(_execute, "PrivateUse1")
for _name, _kernel in {
    "empty.memory_format": _factory(torch.empty),
    "empty_strided": _factory(torch.empty_strided),
    "resize_": _resize,
    "_copy_from": _copy,
    "_local_scalar_dense": _item,
    "convolution": lambda *args: _execute(aten.convolution.default, *args),
    "convolution_backward": lambda *args: _execute(aten.convolution_backward.default, *args),
}.items():
    _kernels.impl(_name, _kernel, "PrivateUse1")
for _key in ("Conjugate", "Negative"):
    _kernels.impl("_copy_from", torch.library.fallthrough_kernel, _key)
# A view only describes memory, which is the same on any device.
for _name in ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex"):
    _op = getattr(aten, _name).default
    _kernels.impl(_op, lambda *args, op=_op: op.redispatch(_AS_ON_CPU, *args), "PrivateUse1")
