"""One call of a masked operator: check it, choose a path, and shape the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opwright import kernels
from opwright._torch.eager import is_plain_eager
from opwright.masked import _arguments as arguments
from opwright.masked import _fused as fused
from opwright.masked._arguments import Dim, Dims, DType, Mask, Number, refusal
from opwright.masked._definitions import is_empty, slice_length
from opwright.masked._dtypes import Result, check_holds_integers, result_dtype, working_dtype

_CHECKED: dict[tuple[Any, ...], fused.Launch] = {}
_MOST_CHECKED = 1024


@dataclass(frozen=True)
class Operator:
    name: str
    definition: Callable[..., Tensor]
    result: Result
    takes_complex: bool = True
    #: Whether each slice becomes one element.
    reduces: bool = True

    def __call__(
        self,
        input: Tensor,
        dim: Dim,
        keepdim: bool | None,
        dtype: DType,
        mask: Mask,
        where: Mask,
        empty: Number | None,
        **options: float,
    ) -> Tensor:
        name, key = self.name, None
        mask_alone = where is None and dtype is None and empty is None
        if mask_alone and type(dim) is int and mask is not None and is_plain_eager(input, mask) and kernels.load():
            # The checks below cost more than a small kernel, and these decide them all.
            key = (name, input.shape, input.dtype, mask.shape, mask.dtype, dim, not keepdim, *options.values())
            if launch := _CHECKED.get(key):
                return launch(input, mask)
        arguments.check_tensor(name, "input", input)
        mask = arguments.one_mask(name, mask, where)
        if arguments.is_for_torch_masked(input) or arguments.is_for_torch_masked(mask):
            shaping = {"keepdim": keepdim} if self.reduces else {}
            return by_torch_masked(name, empty, input, dim=dim, dtype=dtype, mask=mask, **shaping, **options)
        included = arguments.bool_mask(name, input, mask)
        dims = arguments.sorted_dims(name, input, dim)
        result = result_dtype(name, self.result, input.dtype, dtype)
        if not self.takes_complex and (input.is_complex() or result.is_complex):
            raise refusal(name, "complex numbers have no order", TypeError)
        if empty is not None:
            empty = arguments.value_for(name, empty, result)
        if dtype is not None and self.result in ("index", "count"):
            check_holds_integers(name, dtype, slice_length(input, dims) - (self.result == "index"))
        elif dtype is not None and not fused.widens_itself(input.dtype, dtype):
            input = input.to(dtype)

        call = Call(self, dims, bool(keepdim), result, empty, options)
        if not fused.serves(call, input, included):
            return call.by_definition(input, included)
        launch = fused.Launch(call, input)
        if key and included is mask:
            if len(_CHECKED) >= _MOST_CHECKED:
                _CHECKED.clear()
            _CHECKED[key] = launch
        return launch(input, included)


@dataclass
class Call:
    """Everything but the tensors."""

    operator: Operator
    dims: Dims
    keepdim: bool
    result: torch.dtype
    empty: Number | None
    options: dict[str, float]

    def by_definition(self, input: Tensor, mask: Tensor) -> Tensor:
        kind = self.operator.result
        widened = kind in ("total", "ratio", "size") and fused.widens_itself(input.dtype, self.result)
        x = input.to(working_dtype(kind, self.result if widened else input.dtype, input.device))
        mask = arguments.without_repeats(mask)
        for _ in range(x.ndim - mask.ndim):
            mask = mask.unsqueeze(0)
        if not self.dims:
            return self._on_rows(x.unsqueeze(0), mask.unsqueeze(0), (0,)).squeeze(0)
        out = self._on_rows(x, mask, self.dims)
        return out if self.keepdim else out.squeeze(self.dims)

    def _on_rows(self, x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
        out = self.operator.definition(x, mask, dims, **self.options).to(self.result)
        if self.empty is not None:
            out = replaced(out, is_empty(x, mask, dims), self.empty)
        # The kernels give this layout, and a graph captured here must predict theirs.
        return out.contiguous()


def replaced(out: Tensor, empty_slices: Tensor, empty: Number) -> Tensor:
    # A number that overflows the dtype rounds to infinity, as it does in the kernels.
    if out.is_floating_point() and abs(empty) > torch.finfo(out.dtype).max:
        empty = empty * torch.inf
    return out.masked_fill(empty_slices, empty)


def by_torch_masked(name: str, empty: Number | None, *tensors: Tensor, **given: Any) -> Tensor:
    if empty is not None or not hasattr(torch.masked, name):
        missing = "`empty=`" if empty is not None else name
        reason = f"sparse tensors and MaskedTensors go to torch.masked, which has no {missing}. Pass dense tensors"
        raise refusal(name, reason, TypeError)
    return getattr(torch.masked, name)(*tensors, **given)
