"""Every private torch import, and every difference between torch versions.

Slow imports happen inside the functions that need them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map_only, tree_unflatten

__all__ = ["OpOverload", "OpOverloadPacket", "TorchDispatchMode", "tree_leaves", "tree_map_only", "tree_unflatten"]

#: A 0-d complex operand promotes these to a 32-bit complex dtype. bfloat16 has had one since torch 2.14.
HAVE_NARROW_COMPLEX = (torch.float16, torch.bfloat16) if hasattr(torch, "bcomplex32") else (torch.float16,)
_NAMESPACES = (
    "torch",
    "torch.nn.functional",
    "torch.linalg",
    "torch.special",
    "torch.fft",
    "torch.masked",
    "torch.signal.windows",
)


@cache
def _public_paths() -> dict[int, list[str]]:
    paths: dict[int, list[str]] = {}
    for namespace in _NAMESPACES:
        module: Any = torch
        for part in namespace.split(".")[1:]:
            module = getattr(module, part)
        for name, value in vars(module).items():
            if callable(value) and not name.startswith("_"):
                paths.setdefault(id(value), []).append(f"{namespace}.{name}")
    return paths


def registered_op(fn: Callable[..., Any]) -> Any:
    """The dispatcher's operator behind `fn`, if `fn` is one or came from `torch.library.custom_op`."""
    if isinstance(fn, torch.library.CustomOpDef):
        return fn._opoverload
    return fn if isinstance(fn, (OpOverload, OpOverloadPacket)) else None


def public_path(fn: Callable[..., Any]) -> str | None:
    """How a script that imports only torch spells `fn`, if it can."""
    op = registered_op(fn)
    if op is not None:
        return f"torch.ops.{op}"
    name = getattr(fn, "__name__", "")
    paths = _public_paths().get(id(fn))
    if paths:
        return next((path for path in paths if name.endswith(path.rpartition(".")[2])), paths[0])
    return f"torch.Tensor.{name}" if getattr(torch.Tensor, name, None) is fn else None


def name_of(fn: Callable[..., Any]) -> str:
    name = getattr(fn, "__name__", type(fn).__name__).strip("<>")
    return public_path(fn) or name


def leaves_with_paths(value: Any) -> list[tuple[str, Any]]:
    """Each leaf of nested containers, with the source that indexes it."""
    return [(keystr(path), leaf) for path, leaf in tree_flatten_with_path(value)[0]]


def is_serializable_container(name: str) -> bool:
    """Whether an exported program can take or return the type with this qualified name."""
    return name in torch.utils._pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def without_function_modes() -> Any:
    return torch._C.DisableTorchFunction()


@contextmanager
def without_onednn() -> Iterator[None]:
    before = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(before)


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def returns_lists(op: Any) -> list[bool]:
    """For each result in an operator's schema, whether it is a list."""
    return [isinstance(each.type, torch.ListType) for each in op._schema.returns] if isinstance(op, OpOverload) else []


def argument_defaults(op: Any) -> dict[str, Any]:
    return {each.name: each.default_value for each in op._schema.arguments if each.has_default_value()}


def negative_view(tensor: torch.Tensor) -> torch.Tensor:
    return torch._neg_view(tensor)


def version_counter(tensor: torch.Tensor) -> int:
    """A number that grows with every in-place write to the tensor."""
    return tensor._version


def whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    """The memory under `tensor` as a flat tensor, with no lazy conjugation or negation."""
    plain = tensor.detach()
    plain = plain.conj() if plain.is_conj() else plain
    plain = negative_view(plain) if plain.is_neg() else plain
    return plain.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,), 0)


def storage_at(address: int, device: torch.device, size: int) -> torch.UntypedStorage:
    """It does not own its memory."""
    construct: Any = torch._C._construct_storage_from_data_pointer
    return construct(address, device, size)


def move_with_layout(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """A copy on `device` with the same strides, offset, gaps and lazy bits. `Tensor.to` would drop them."""
    if tensor.is_contiguous() and not (tensor.storage_offset() or tensor.is_conj() or tensor.is_neg()):
        return tensor.to(device, copy=True)
    moved = whole_storage(tensor).to(device, copy=True)
    moved = moved.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    moved = moved.conj() if tensor.is_conj() else moved
    return negative_view(moved) if tensor.is_neg() else moved


def reallocate(storage: torch.UntypedStorage) -> None:
    """Move the bytes into aligned memory of torch's own, under every tensor that views them. Not on torch 2.9."""
    if hasattr(storage, "_swap_data_ptr_"):
        other = storage.clone()
        storage._swap_data_ptr_(other)
        # A NumPy array may still point at the old bytes.
        storage._former_bytes = other  # type: ignore[attr-defined]


def shares_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two tensors' storages overlap. Addresses also catch a tensor that came back through NumPy."""
    if not (first.numel() and second.numel() and first.layout == second.layout == torch.strided):
        return False
    if first.device.type != "cpu" or second.device.type != "cpu":
        return bool(torch._C._is_alias_of(first, second))  # type: ignore[attr-defined]
    a, b = first.untyped_storage(), second.untyped_storage()
    return a.data_ptr() < b.data_ptr() + b.nbytes() and b.data_ptr() < a.data_ptr() + a.nbytes()


def schema_of(fn: Callable[..., Any]) -> Any:
    """The schema of a registered operator that has just one, else None."""
    op = registered_op(fn)
    if isinstance(op, OpOverloadPacket):
        op = getattr(op, "default", None)
    return None if op is None else op._schema


@cache
def out_overload(fn: Callable[..., Any]) -> tuple[str, list[str], list[str]] | None:
    """For an overload: the path of the one that writes the same results to buffers, the names of those, and the
    names of its other arguments. A factory takes its dtype and device from the buffer.
    """
    if not isinstance(op := registered_op(fn), OpOverload) or any(each.is_out for each in op._schema.arguments):
        return None
    options = ("dtype", "layout", "device", "pin_memory")
    own = [(each.name, str(each.type)) for each in op._schema.arguments]
    for other in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        buffers = [each.name for each in other._schema.arguments if each.is_out]
        rest = [(each.name, str(each.type)) for each in other._schema.arguments if not each.is_out]
        if buffers and rest in (own, [each for each in own if each[0] not in options]):
            return f"torch.ops.{other}", buffers, [name for name, _ in rest]
    return None


def written_arguments(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments of a call that the operator's schema says it writes to."""
    schema = schema_of(fn)
    return [
        args[position] if position < len(args) else kwargs.get(argument.name)
        for position, argument in enumerate(schema.arguments if schema else ())
        if argument.alias_info is not None and argument.alias_info.is_write
    ]


def may_return_alias(fn: Callable[..., Any]) -> bool:
    schema = schema_of(fn)
    return schema is not None and any(result.alias_info is not None for result in schema.returns)


def is_custom_op(fn: Callable[..., Any]) -> bool:
    op = registered_op(fn)
    return op is not None and not str(op).startswith(("aten.", "prims."))


def is_plain_function(fn: Callable[..., Any]) -> bool:
    """Whether `fn` is a user's own function, and neither part of torch nor a registered operator."""
    return public_path(fn) is None


def is_builtin(fn: Callable[..., Any]) -> bool:
    return not is_plain_function(fn) and not is_custom_op(fn)


def defining_function(fn: Any) -> Any:
    """The Python function behind a `torch.library.custom_op`, and any other object as it is."""
    return getattr(fn, "_init_fn", fn)


def has_autograd_kernel(fn: Callable[..., Any]) -> bool:
    schema = schema_of(fn)
    name = schema.name + (f".{schema.overload_name}" if schema.overload_name else "")
    keys = ("Autograd", "AutogradCPU", "AutogradCUDA", "AutogradPrivateUse1", "CompositeImplicitAutograd")
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


#: Source for programs. Each line runs in a repro script too, so it may name nothing but torch.
FAKE_MODE_SOURCE = (
    "from torch.fx.experimental.symbolic_shapes import ShapeEnv",
    "from torch._functorch import config",
    "with config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):  # Otherwise data_ptr() gives a null pointer.",
    "    mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True)",
)
VMAP_FALLBACK_SWITCH = "torch._C._functorch._set_vmap_fallback_enabled"
IS_ALIAS_SOURCE = "torch._C._is_alias_of"
NEGATIVE_VIEW_SOURCE = "torch._neg_view"
HAS_KERNEL_SOURCE = "torch._C._dispatch_has_kernel_for_dispatch_key"
#: Between these two statements, `torch.empty` and its like give NaN, in C++ extensions too.
POISONING_EMPTY_SOURCE = (
    "torch._C._set_deterministic_algorithms(True, warn_only=True)",
    "torch._C._set_deterministic_algorithms(False, warn_only=False)",
)
TREE_LEAVES_SOURCE = "torch.utils._pytree.tree_leaves"


#: The modules through which a model's Python reaches ATen, beside those under `torch.nn`.
FUNCTION_MODULES = (*_NAMESPACES, "torch.functional", "torch.autograd", "torch._tensor", "torch._C._nn", "torch._VF")


def replaced_aten_kernels() -> set[str]:
    """The ATen operators to which Python code has given a kernel that calls on the CPU would take."""
    entries = (each.split("/") for each in torch.library._impls)
    keys = ("CPU", "CompositeImplicitAutograd", "CompositeExplicitAutograd", "Autograd", "AutogradCPU", "")
    return {entry[1] for entry in entries if entry[0] == "aten" and entry[-1] in keys}


@contextmanager
def poisoning_empty() -> Iterator[None]:
    start, stop = POISONING_EMPTY_SOURCE
    exec(start)
    try:
        yield
    finally:
        exec(stop)


def enable_vmap_fallback() -> None:
    torch._C._functorch._set_vmap_fallback_enabled(True)  # type: ignore[attr-defined]


def core_aten_overloads() -> list[str]:
    """Every overload that the installed torch tags as core."""
    names = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::")
    }
    packets = (getattr(torch.ops.aten, name) for name in names if not name.startswith("__"))
    overloads = (getattr(packet, overload) for packet in packets for overload in packet.overloads())
    return sorted(str(op) for op in overloads if torch.Tag.core in op.tags)


def next_autograd_number() -> int:
    """The number that autograd will give to the next node that it creates."""
    return torch._C._autograd._get_sequence_nr()


def running_autograd_number() -> int | None:
    """The number of the node whose backward is running."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


@contextmanager
def without_modes() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


@contextmanager
def function_mode_in_backward(mode: Callable[[], Any]) -> Iterator[None]:
    """A function mode is off while it handles `torch.autograd.grad`, and so in every `backward` that this runs."""
    original = torch.autograd._engine_run_backward

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        with mode():
            return original(*args, **kwargs)

    torch.autograd._engine_run_backward = run_backward
    try:
        yield
    finally:
        torch.autograd._engine_run_backward = original


def backend_kernel(op: Any, args: Sequence[Any]) -> Callable[..., Any] | None:
    """A custom operator's own kernel, for a dispatch mode that is to see inside it."""
    tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)] if is_custom_op(op) else []
    if not tensors or any(each.layout != torch.strided or each.is_quantized for each in tensors):
        return None
    is_cuda = any(each.is_cuda for each in tensors)
    key = torch._C.DispatchKey.CUDA if is_cuda else torch._C.DispatchKey.CPU
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), key.name)
    if not (has_kernel and (is_cuda or tensors[0].is_cpu)):
        return None
    return partial(torch.library.get_kernel(op, key).call_boxed, torch._C.DispatchKeySet(key))
