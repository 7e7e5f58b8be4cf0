"""An out-of-tree device that is written in Python. Its tensors are ordinary ones, whose storage has no real memory."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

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


def claim(name: str, module: Any, new_storage: Callable[[Any], Any]) -> None:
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
