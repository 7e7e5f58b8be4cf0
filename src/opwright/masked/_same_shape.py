"""The operators whose result has the shape of the input."""

import torch
from torch import Tensor

from opwright.masked import _definitions as definitions
from opwright.masked._arguments import (
    Dim,
    DType,
    Mask,
    Number,
    bool_mask,
    check_tensor,
    is_for_torch_masked,
    one_mask,
    real_number,
    refusal,
    value_for,
)
from opwright.masked._docs import documented
from opwright.masked._dtypes import result_dtype, working_dtype
from opwright.masked._operator import Operator, by_torch_masked, replaced

_CUMSUM = Operator("cumsum", definitions.cumsum, "total", reduces=False)
_CUMPROD = Operator("cumprod", definitions.cumprod, "total", reduces=False)
_NORMALIZE = Operator("normalize", definitions.normalize, "ratio", reduces=False)
_SOFTMAX = Operator("softmax", definitions.softmax, "ratio", takes_complex=False, reduces=False)
_LOG_SOFTMAX = Operator("log_softmax", definitions.log_softmax, "ratio", takes_complex=False, reduces=False)
_SOFTMIN = Operator("softmin", definitions.softmin, "ratio", takes_complex=False, reduces=False)


@documented("tensor([[1., 4., 4.], [0., 0., 0.]])", empty="0")
def cumsum(
    input: Tensor, dim: Dim, *, dtype: DType = None, mask: Mask = None, where: Mask = None, empty: Number | None = None
) -> Tensor:
    """The running sum of the included elements. A masked-out slot holds the sum so far."""
    return _CUMSUM(input, dim, True, dtype, mask, where, empty)


@documented("tensor([[1., 3., 3.], [1., 1., 1.]])", empty="1")
def cumprod(
    input: Tensor, dim: Dim, *, dtype: DType = None, mask: Mask = None, where: Mask = None, empty: Number | None = None
) -> Tensor:
    """The running product of the included elements. A masked-out slot holds the product so far."""
    return _CUMPROD(input, dim, True, dtype, mask, where, empty)


@documented("tensor([[0.1192, 0.8808, 0.0000], [0.0000, 0.0000, 0.0000]])", empty="0")
def softmax(
    input: Tensor, dim: Dim, *, dtype: DType = None, mask: Mask = None, where: Mask = None, empty: Number | None = None
) -> Tensor:
    """The softmax of the included elements. A masked-out slot holds 0."""
    return _SOFTMAX(input, dim, True, dtype, mask, where, empty)


@documented("tensor([[-2.1269, -0.1269,    -inf], [   -inf,    -inf,    -inf]])", empty="-inf")
def log_softmax(
    input: Tensor, dim: Dim, *, dtype: DType = None, mask: Mask = None, where: Mask = None, empty: Number | None = None
) -> Tensor:
    """The logarithm of the included elements' softmax. A masked-out slot holds -inf."""
    return _LOG_SOFTMAX(input, dim, True, dtype, mask, where, empty)


@documented("tensor([[0.8808, 0.1192, 0.0000], [0.0000, 0.0000, 0.0000]])", empty="0")
def softmin(
    input: Tensor, dim: Dim, *, dtype: DType = None, mask: Mask = None, where: Mask = None, empty: Number | None = None
) -> Tensor:
    """The softmax of the negated included elements. A masked-out slot holds 0."""
    return _SOFTMIN(input, dim, True, dtype, mask, where, empty)


@documented("tensor([[0.2500, 0.7500, 0.0000], [0.0000, 0.0000, 0.0000]])", empty="0", arguments="1.0, 1, mask=mask")
def normalize(
    input: Tensor,
    ord: float,
    dim: Dim,
    *,
    eps: float = 1e-12,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The included elements, divided by their norm. A masked-out slot holds 0."""
    ord, eps = real_number("normalize", "ord", ord), real_number("normalize", "eps", eps)
    if ord == 0:
        # A count is below 1 only for a slice of zeros. This leaves every value as it is, and makes that gradient right.
        eps = max(eps, 1.0)
    return _NORMALIZE(input, dim, True, dtype, mask, where, empty, ord=ord, eps=eps)


@documented(
    "tensor([[1.6931, 3.6931,   -inf], [  -inf,   -inf,   -inf]])",
    empty="-inf",
    arguments="x, input_mask=mask, other_mask=mask",
)
def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: DType = None,
    input_mask: Mask = None,
    other_mask: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """log(exp(input) + exp(other)) at each place, over whichever of the two are included."""
    name = "logaddexp"
    check_tensor(name, "input", input)
    check_tensor(name, "other", other)
    input_mask, other_mask = one_mask(name, input_mask, None), one_mask(name, other_mask, None)
    if any(is_for_torch_masked(each) for each in (input, other, input_mask, other_mask)):
        return by_torch_masked(name, empty, input, other, dtype=dtype, input_mask=input_mask, other_mask=other_mask)
    if input.device != other.device or any(
        a != b and a != 1 and b != 1 for a, b in zip(input.shape[::-1], other.shape[::-1], strict=False)
    ):
        raise refusal(
            name,
            f"an input of shape {list(input.shape)} on {input.device}"
            f" does not broadcast with another of shape {list(other.shape)} on {other.device}",
        )
    input_mask, other_mask = bool_mask(name, input, input_mask), bool_mask(name, other, other_mask)
    promoted = torch.promote_types(input.dtype, other.dtype)
    result = result_dtype(name, "ratio", promoted, dtype)
    if dtype is not None:
        input, other = input.to(dtype), other.to(dtype)
    working = working_dtype("ratio", dtype or promoted, input.device)
    out = definitions.logaddexp(input.to(working), input_mask, other.to(working), other_mask).to(result)
    return out if empty is None else replaced(out, ~(input_mask | other_mask), value_for(name, empty, result))
