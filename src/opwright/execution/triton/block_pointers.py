"""Block pointers, for releases of Triton that have removed them. They become blocks of plain pointers, with masks."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import triton.language as tl
from triton.language.core import base_type, base_value, builtin

from opwright.execution.kernel_watch import current_watch

_NOTE = "it uses block pointers, which the installed Triton has removed. They were simulated as older ones define them"


@dataclass(frozen=True)
class _Type(base_type):
    parts: Any
    block: tuple[int, ...]

    @property
    def element_ty(self) -> Any:
        return self.parts.types[0].element_ty

    def mangle(self) -> str:
        return f"BP{self.parts.mangle()}{'x'.join(map(str, self.block))}"

    def _flatten_ir_types(self, builder: Any, out: list[Any]) -> None:
        self.parts._flatten_ir_types(builder, out)

    def _unflatten_ir(self, handles: list[Any], cursor: int) -> tuple[Any, int]:
        parts, cursor = self.parts._unflatten_ir(handles, cursor)
        return _BlockPointer(parts, self.block), cursor


@dataclass(frozen=True)
class _BlockPointer(base_value):
    #: The base, and then tuples of the shape, the strides and the offsets.
    parts: Any
    block: tuple[int, ...]

    @property
    def type(self) -> _Type:
        return _Type(self.parts.type, self.block)

    dtype = type

    def _flatten_ir(self, handles: list[Any]) -> None:
        self.parts._flatten_ir(handles)

    def _set_name(self, builder: Any, name: str) -> None:
        self.parts._set_name(builder, name)

    @builtin
    def advance(self, offsets: Any, _semantic: Any = None) -> "_BlockPointer":
        *fixed, old = self.parts
        moved = [_semantic.add(a, b, False) for a, b in zip(old, _integers(offsets, _semantic), strict=True)]
        return replace(self, parts=tl.tuple([*fixed, tl.tuple(moved)]))

    def plain(self, checked: Any, semantic: Any) -> tuple[Any, Any]:
        pointers, shape, strides, offsets = self.parts
        mask, dims = None, [int(dim) % len(self.block) for dim in _listed(checked or ())]
        for dim, size in enumerate(self.block):
            index = semantic.add(offsets[dim], semantic.arange(0, size), False)
            for axis in (axis for axis in range(len(self.block)) if axis != dim):
                index = semantic.expand_dims(index, axis)
            pointers = semantic.add(pointers, semantic.mul(index, strides[dim], False), False)
            if dim in dims:
                inside = semantic.and_(semantic.greater_equal(index, 0), semantic.less_than(index, shape[dim]))
                mask = inside if mask is None else semantic.and_(mask, inside)
        return pointers, mask


def _listed(values: Any) -> list[Any]:
    values = values.value if isinstance(values, tl.constexpr) else values
    return list(values) if isinstance(values, (list, tuple, tl.tuple)) else [values]


def _integers(values: Any, semantic: Any) -> Any:
    return tl.tuple([semantic.cast(semantic.to_tensor(each), tl.int64) for each in _listed(values)])


@builtin
def _make(
    base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any, _semantic: Any = None
) -> Any:
    if watch := current_watch():
        watch.notes[_NOTE] = None
    parts = [base, *(_integers(each, _semantic) for each in (shape, strides, offsets))]
    return _BlockPointer(tl.tuple(parts), tuple(map(int, _listed(block_shape))))


@builtin
def _advance(base: Any, offsets: Any, _semantic: Any = None) -> Any:
    return base.advance(offsets, _semantic=_semantic)


def _taking_block_pointers(access: Callable[..., Any], *, loads: bool) -> Callable[..., Any]:
    def wrapper(
        pointer: Any,
        *args: Any,
        boundary_check: Any = (),
        padding_option: Any = "",
        _semantic: Any = None,
        **kwargs: Any,
    ) -> Any:
        if isinstance(pointer, _BlockPointer):
            pointer, kwargs["mask"] = pointer.plain(boundary_check, _semantic)
            if loads and kwargs["mask"] is not None and _listed(padding_option) == ["nan"]:
                kwargs["other"] = float("nan")
        return access(pointer, *args, **kwargs, _semantic=_semantic)

    return builtin(wrapper)


def restore_block_pointers() -> None:
    if "boundary_check" not in inspect.signature(tl.load).parameters:
        tl.make_block_ptr, tl.advance = _make, _advance
        tl.load, tl.store = _taking_block_pointers(tl.load, loads=True), _taking_block_pointers(tl.store, loads=False)
