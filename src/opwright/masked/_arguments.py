"""Checks what a caller gave, and brings it to one form. Every error names the function and the shapes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.masked import MaskedTensor

Dim = int | Sequence[int] | None
Dims = tuple[int, ...]
Number = int | float | complex
Mask = Tensor | None
DType = torch.dtype | None


def refusal(name: str, reason: str, kind: type[Exception] = ValueError) -> Exception:
    return kind(f"opwright.masked.{name}: {reason}")


def check_tensor(name: str, role: str, value: object) -> None:
    if isinstance(value, Tensor):
        if value.is_nested:
            raise refusal(name, f"`{role}` is a nested tensor. Pad it, and mask the padding", TypeError)
        return
    hint = ""
    if isinstance(value, np.ma.MaskedArray):
        hint = ". Convert it with `opwright.masked.from_masked_array`, since True means the opposite there"
    raise refusal(name, f"`{role}` must be a tensor, not {type(value).__name__}{hint}", TypeError)


def one_mask(name: str, mask: Mask, where: Mask) -> Mask:
    if mask is not None and where is not None:
        raise refusal(name, "`where` is another spelling of `mask`, so give only one", TypeError)
    mask = where if mask is None else mask
    if mask is not None:
        check_tensor(name, "mask", mask)
    return mask


def is_for_torch_masked(tensor: Tensor | None) -> bool:
    if tensor is None:
        return False
    return tensor.layout != torch.strided or (type(tensor) is not Tensor and isinstance(tensor, MaskedTensor))


def bool_mask(name: str, input: Tensor, mask: Mask) -> Tensor:
    """A bool mask that broadcasts to `input`."""
    if mask is None:
        return torch.ones((), dtype=torch.bool, device=input.device)
    if mask.device != input.device:
        raise refusal(
            name,
            f"the input of shape {list(input.shape)} is on {input.device},"
            f" and the mask of shape {list(mask.shape)} is on {mask.device}",
        )
    if not _broadcasts(mask.shape, input.shape):
        missing = input.ndim - mask.ndim
        fits_in_front = missing > 0 and _broadcasts(mask.shape, input.shape[: mask.ndim])
        raise refusal(
            name,
            f"a mask of shape {list(mask.shape)} does not broadcast to the input's shape {list(input.shape)}"
            + (f". Did you mean mask[...{', None' * missing}]?" if fits_in_front else ""),
        )
    if mask.dtype == torch.bool:
        return mask
    if mask.is_floating_point() or mask.is_complex():
        raise refusal(
            name,
            f"the mask is {mask.dtype}. A float mask may be additive, where 0 includes and -inf excludes, so its"
            " meaning is not guessed. Pass `mask == 0` for an additive mask, or `mask != 0` for ones and zeros",
            TypeError,
        )
    return without_repeats(mask) != 0


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    if len(shape) > len(to):
        return False
    for back in range(-len(shape), 0):  # noqa: SIM110  A generator would add a tenth to a small call.
        if shape[back] != to[back] and shape[back] != 1:
            return False
    return True


def without_repeats(mask: Tensor) -> Tensor:
    """Undoes an `expand`, so that computing with the mask does not write it out in full."""
    # A captured graph must not depend on the strides of its example.
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(mask) is not Tensor:
        return mask
    for dim, stride in enumerate(mask.stride()):
        if stride == 0 and mask.shape[dim] > 1:
            mask = mask.narrow(dim, 0, 1)
    return mask


def sorted_dims(name: str, input: Tensor, dim: Any) -> Dims:
    """None and () mean every dimension. A 0-d tensor has none, and takes 0 or -1."""
    rank = input.ndim
    if type(dim) is int and -rank <= dim < rank:
        return (dim % rank,)
    given = dim if isinstance(dim, (tuple, list)) else () if dim is None else (dim,)
    if len(given) == 0:
        return tuple(range(rank))
    limit = max(rank, 1)
    dims = []
    for each in given:
        if type(each) is not int and (isinstance(each, bool) or not hasattr(each, "__index__")):
            raise refusal(name, f"`dim` must be an int, a tuple of ints or None, not {dim!r}", TypeError)
        index = operator.index(each)
        if not -limit <= index < limit:
            raise refusal(name, f"dim {index} is out of range for an input of shape {list(input.shape)}", IndexError)
        if index % limit in dims:
            raise refusal(name, f"dim={dim} names a dimension twice, for an input of shape {list(input.shape)}")
        dims.append(index % limit)
    return tuple(sorted(dims)) if rank else ()


def real_number(name: str, role: str, value: Any) -> float:
    if isinstance(value, (int, float, np.integer, np.floating)):
        return float(value)
    raise refusal(name, f"`{role}` must be a real number, not {value!r}", TypeError)


def value_for(name: str, empty: Any, dtype: torch.dtype) -> Number:
    """`empty`, if a result of `dtype` can hold it."""
    if dtype.is_complex and isinstance(empty, complex):
        return empty
    number = real_number(name, "empty", empty)
    if dtype.is_floating_point or dtype.is_complex:
        return number
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not (low <= empty <= high and int(empty) == empty):
        raise refusal(name, f"the result is {dtype}, which cannot hold empty={empty}")
    return bool(empty) if dtype == torch.bool else int(empty)
