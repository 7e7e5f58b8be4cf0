"""Source that gives a repro script its tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.torch
import torch

from opwright._torch import NEGATIVE_VIEW_SOURCE, whole_storage
from opwright.core.store import TENSORS_SUFFIX
from opwright.execution.program import literal
from opwright.inputs.layouts import poison
from opwright.judge.arrays import round_to, same, to_array, to_tensor

_SPARSE = 8


def _number(value: Any, dtype: torch.dtype) -> str:
    """The shortest literal that `dtype` reads back as the same number."""
    if isinstance(value, complex):
        part = torch.float64 if dtype == torch.complex128 else torch.float32
        return f"complex({_number(value.real, part)}, {_number(value.imag, part)})"
    # The short form of the largest number lies just beyond it, and `torch.full` refuses that.
    if isinstance(value, float) and dtype != torch.float64 and abs(value) < torch.finfo(dtype).max * 0.99:
        for digits in range(1, 5) if dtype.itemsize < 4 else ():
            short = float(f"{value:.{digits}g}")
            if round_to(np.array(short), dtype) == value:
                return repr(short)
        return repr(float(str(np.float32(value))))
    return literal(value)


def values_source(values: np.ndarray, dtype: torch.dtype) -> str:
    """An expression for a contiguous tensor."""
    flat, shape = values.ravel(), list(values.shape)
    kind = "" if dtype == torch.float32 else f", dtype={dtype}"
    if flat.size == 0:
        return f"torch.empty({shape}{kind})"
    if flat.size > 3:
        middle = np.sort(flat)[flat.size // 2]
        others = np.flatnonzero(~same(flat, middle) | (np.signbit(flat.real) != np.signbit(middle.real)) & (flat == 0))
        full = f"torch.full({shape}, {_number(middle.item(), dtype)}{kind})"
        if others.size == 0:
            return full
        if flat.size > 16 and others.size <= flat.size // _SPARSE:
            return f"{full}.put_(torch.tensor({others.tolist()}), {values_source(flat[others], dtype)})"

    def nested(part: Any) -> str:
        return f"[{', '.join(map(nested, part))}]" if isinstance(part, list) else _number(part, dtype)

    return f"torch.tensor({nested(values.tolist())}{kind})"


class StoredTensors:
    """Takes the values of tensors that are too long to read, for a safetensors file beside the script."""

    def __init__(self, longest_literal: int) -> None:
        self._longest, self._tensors = longest_literal, dict[str, torch.Tensor]()

    def source(self, values: np.ndarray, dtype: torch.dtype) -> str:
        if values.size <= self._longest or same(values, values.flat[0]).all():
            return values_source(values, dtype)
        name, tensor = str(len(self._tensors)), to_tensor(values, dtype)
        self._tensors[name] = torch.view_as_real(tensor) if dtype.is_complex else tensor
        # A copy is aligned, and its storage holds nothing else.
        return f"torch.view_as_complex(stored[{name!r}].clone())" if dtype.is_complex else f"stored[{name!r}].clone()"

    @property
    def loading(self) -> list[str]:
        loading = f"stored = safetensors.torch.load_file(pathlib.Path(__file__).with_suffix({TENSORS_SUFFIX!r}))"
        return ["import pathlib", "import safetensors.torch", loading] if self._tensors else []

    @property
    def file(self) -> bytes | None:
        return safetensors.torch.save(self._tensors) if self._tensors else None


def tensor_source(tensor: torch.Tensor, values_source: Callable[[np.ndarray, torch.dtype], str] = values_source) -> str:
    """An expression for a tensor with the same values, strides, offset, gaps and lazy bits."""
    if tensor.is_conj():
        return f"{tensor_source(tensor.conj(), values_source)}.conj()"
    if tensor.is_neg():
        return f"{NEGATIVE_VIEW_SOURCE}({values_source(-to_array(tensor), tensor.dtype)})"
    shape, strides = list(tensor.shape), list(tensor.stride())
    repeated = [dim for dim, stride in enumerate(strides) if stride == 0 and shape[dim] > 1]
    if repeated and tensor.numel():
        return f"{values_source(to_array(tensor.narrow(repeated[0], 0, 1)), tensor.dtype)}.expand({shape})"
    values, length = values_source(to_array(tensor), tensor.dtype), len(whole_storage(tensor))
    if not tensor.numel() or (
        length == tensor.numel() and tensor.stride() == torch.empty(shape, device="meta").stride()
    ):
        return values
    kind = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
    memory = f"torch.full([{length}], {literal(poison(tensor.dtype))}{kind})"
    view = f"{memory}.as_strided({shape}, {strides}, {tensor.storage_offset()})"
    return view if same(to_array(tensor), np.array(poison(tensor.dtype))).all() else f"{view}.copy_({values})"
