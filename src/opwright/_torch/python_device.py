"""An out-of-tree device that is written in Python. Its tensors are ordinary ones, whose storage has no real memory."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_C: Any = torch._C
_AS_ON_CPU = _C.DispatchKeySet(_C.DispatchKey.CPU)
_SET = torch.ops.aten.set_.source_Storage_storage_offset
_SLOTS = itertools.count(1)
#: Storages get addresses this far apart, so that no two seem to overlap. Nothing reads them.
_SPACING, _ADDRESSES = 1 << 36, 1 << 26
KEY = "PrivateUse1"


def is_available() -> bool:
    return hasattr(_C, "_acc")


def owner() -> str | None:
    """The name of the out-of-tree device that this process has, if any. torch allows one."""
    name = _C._get_privateuse1_backend_name()
    return None if name == "privateuseone" and not hasattr(torch, name) else name


def claim(name: str, module: Any, new_storage: Callable[[Any], Any], generator: type[torch.Generator]) -> None:
    """`new_storage` copies any storage to the device. torch cannot, since it has no allocator there."""
    from torch import _tensor_str
    from torch.utils import backend_registration

    backend_registration._setup_privateuseone_for_python_backend(name, module)
    clone, spell = torch.UntypedStorage.clone, _tensor_str._tensor_str
    torch.UntypedStorage.clone = lambda self: new_storage(self) if self.device.type == name else clone(self)  # type: ignore[method-assign]
    # Printing would otherwise run dozens of small programs.
    _tensor_str._tensor_str = lambda self, indent: spell(self.cpu() if self.device.type == name else self, indent)
    torch.serialization.register_package(
        1,
        lambda storage: f"{name}:0" if storage.device.type == name else None,
        lambda storage, place: new_storage(storage) if place.partition(":")[0] == name else None,
    )
    _answer_for_generators(name, generator)


def _answer_for_generators(name: str, generator: type[torch.Generator]) -> None:
    """torch has no hook by which a device in Python could make one, and its own class cannot be changed."""

    class AnyGenerator(type(_C.Generator)):  # type: ignore[misc]
        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, _C.Generator)

    class Generator(_C.Generator, metaclass=AnyGenerator):
        def __new__(cls, device: Any = "cpu") -> Any:
            if cls is not Generator:
                return super().__new__(cls, device)
            return generator() if torch.device(device).type == name else _C.Generator(device)

    # A generator of the host is pickled by this name.
    Generator.__module__, Generator.__qualname__ = "torch", "Generator"
    torch.Generator = Generator  # type: ignore[misc]


def generator_identity(generator: Any) -> int:
    return generator._cdata


def autocast_on_cpu() -> Iterator[Any]:
    """The operators whose arguments autocast casts on the CPU."""
    for name in _C._dispatch_get_registrations_for_dispatch_key("AutocastCPU"):
        yield torch._library.utils.lookup_op(name)


def casts_on_cpu(op: Any, dtype: torch.dtype, args: Any, kwargs: Any) -> list[torch.dtype]:
    """The dtypes in which a call's tensors would reach `op` under the CPU's autocast. The call is not made."""

    class ReachedError(Exception):
        pass

    class Stopping(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is op:
                raise ReachedError([each.dtype for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)])
            return func(*args, **(kwargs or {}))

    # With autograd on, a composite operator would be taken apart before any mode saw it.
    with torch.inference_mode(), torch.autocast("cpu", dtype, cache_enabled=False):
        args, kwargs = tree_map_only(Tensor, lambda each: torch.empty(1, dtype=each.dtype), (args, kwargs))
        args, kwargs = tree_map_only(torch.SymInt, lambda _: 1, (args, kwargs))
        try:
            with Stopping():
                op(*args, **kwargs)
        except ReachedError as reached:
            return reached.args[0]
    raise NotImplementedError(f"autocast on the CPU turns {op} into other operators, so its casts are not known")


def without_autocast() -> Any:
    return _C._ExcludeDispatchKeyGuard(_C.DispatchKeySet(_C.DispatchKey.AutocastPrivateUse1))


def bare_storage(device: torch.device, size: int) -> Any:
    return _C._construct_storage_from_data_pointer((next(_SLOTS) % _ADDRESSES + 1) * _SPACING, device, size)


def point_at(tensor: Tensor, storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    return _SET.redispatch(_AS_ON_CPU, tensor, storage, offset, shape, strides)


def bare_tensor(dtype: torch.dtype) -> Tensor:
    return _C._acc.create_empty_tensor((0,), dtype)


def as_on_cpu(op: Any, *args: Any, **kwargs: Any) -> Any:
    """For a kernel that only describes memory, which is the same on any device."""
    return op.redispatch(_AS_ON_CPU, *args, **kwargs)


def has_implicit_kernel(op: Any) -> bool:
    """Such an operator is written in terms of others, and gets its derivative from those."""
    return _C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")


def is_dispatched(op: Any) -> bool:
    return isinstance(op, torch._ops.OpOverload) and _C._dispatch_has_kernel(op.name())


def with_in_place_form(op: Any) -> Iterator[Any]:
    yield op
    packet = getattr(torch.ops.aten, f"{op.overloadpacket.__name__}_", None) if op.namespace == "aten" else None
    if (in_place := getattr(packet, op._overloadname, None)) and torch.Tag.inplace_view not in in_place.tags:
        yield in_place


@cache
def needs_tensors_at(op: Any) -> tuple[int, ...]:
    """Where torch may hand a kernel a number that it had wrapped as a tensor, and `op` would not take one back."""
    if _C._should_allow_numbers_as_tensors(op.overloadpacket.__name__):
        return ()
    return tuple(
        k for k, each in enumerate(op._schema.arguments) if k and str(each.type) == "Tensor" and not each.kwarg_only
    )


@cache
def has_out(op: Any) -> bool:
    return hasattr(op, "_schema") and any(each.is_out for each in op._schema.arguments)


def written_by(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
    return [given.get(each.name) for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]


def overlaps_itself(tensor: Tensor) -> bool:
    return any(stride == 0 and extent > 1 for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
