"""The operators that turn each slice into one element."""

from torch import Tensor

from opwright.masked import _definitions as definitions
from opwright.masked._arguments import Dim, DType, Mask, Number, real_number, refusal
from opwright.masked._docs import documented
from opwright.masked._operator import Operator

_SUM = Operator("sum", definitions.sum, "total")
_PROD = Operator("prod", definitions.prod, "total")
_MEAN = Operator("mean", definitions.mean, "ratio")
_VAR = Operator("var", definitions.var, "size")
_STD = Operator("std", definitions.std, "size")
_NORM = Operator("norm", definitions.norm, "size")
_LOGSUMEXP = Operator("logsumexp", definitions.logsumexp, "ratio")
_AMAX = Operator("amax", definitions.amax, "element", takes_complex=False)
_AMIN = Operator("amin", definitions.amin, "element", takes_complex=False)
_MEDIAN = Operator("median", definitions.median, "element", takes_complex=False)
_ARGMAX = Operator("argmax", definitions.argmax, "index", takes_complex=False)
_ARGMIN = Operator("argmin", definitions.argmin, "index", takes_complex=False)
_COUNT = Operator("count", definitions.count, "count")
_ANY = Operator("any", definitions.any, "truth")
_ALL = Operator("all", definitions.all, "truth")

_INT64 = "The default is int64."


def _correction(name: str, unbiased: bool | None, correction: float | None) -> float:
    if unbiased is None:
        return 1 if correction is None else real_number(name, "correction", correction)
    if correction is not None:
        raise refusal(name, "give `unbiased` or `correction`, not both", TypeError)
    return 1 if unbiased else 0


@documented("tensor([4., 0.])", empty="0")
def sum(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The sum of the included elements. Integers sum in int64."""
    return _SUM(input, dim, keepdim, dtype, mask, where, empty)


@documented("tensor([3., 1.])", empty="1")
def prod(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The product of the included elements. Integers multiply in int64."""
    return _PROD(input, dim, keepdim, dtype, mask, where, empty)


@documented("tensor([2., nan])", empty="NaN")
def mean(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The mean of the included elements."""
    return _MEAN(input, dim, keepdim, dtype, mask, where, empty)


@documented("tensor([2., nan])", empty="NaN")
def var(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The variance of the included elements."""
    correction = _correction("var", unbiased, correction)
    return _VAR(input, dim, keepdim, dtype, mask, where, empty, correction=correction)


@documented("tensor([1.4142,    nan])", empty="NaN")
def std(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The standard deviation of the included elements."""
    correction = _correction("std", unbiased, correction)
    return _STD(input, dim, keepdim, dtype, mask, where, empty, correction=correction)


@documented("tensor([4., 0.])", empty="0, or infinity for a negative order", arguments="1.0, 1, mask=mask")
def norm(
    input: Tensor,
    ord: float | None = 2.0,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The vector norm of the included elements."""
    order = 2.0 if ord is None else real_number("norm", "ord", ord)
    return _NORM(input, dim, keepdim, dtype, mask, where, empty, ord=order)


@documented("tensor([3.1269,   -inf])", empty="-inf")
def logsumexp(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The logarithm of the sum of the included elements' exponentials."""
    return _LOGSUMEXP(input, dim, keepdim, dtype, mask, where, empty)


@documented("tensor([3., -inf])", empty="-inf, or the least integer")
def amax(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The largest included element, or NaN if one is included."""
    return _AMAX(input, dim, keepdim, dtype, mask, where, empty)


@documented("tensor([1., inf])", empty="inf, or the greatest integer")
def amin(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The smallest included element, or NaN if one is included."""
    return _AMIN(input, dim, keepdim, dtype, mask, where, empty)


@documented("tensor([1., nan])", empty="NaN, or 0 for integers")
def median(
    input: Tensor,
    dim: Dim = -1,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The middle included element, or the lower of two. It is NaN if one is included."""
    return _MEDIAN(input, dim, keepdim, dtype, mask, where, empty)


@documented("tensor([1, 0])", empty="0", cast=_INT64)
def argmax(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The index of the first largest included element. NaN counts as the largest."""
    return _ARGMAX(input, dim, keepdim, dtype, mask, where, empty)


@documented("tensor([0, 0])", empty="0", cast=_INT64)
def argmin(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
    empty: Number | None = None,
) -> Tensor:
    """The index of the first smallest included element. NaN counts as the smallest."""
    return _ARGMIN(input, dim, keepdim, dtype, mask, where, empty)


@documented("tensor([2, 0])", cast=_INT64)
def count(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    dtype: DType = None,
    mask: Mask = None,
    where: Mask = None,
) -> Tensor:
    """How many elements are included."""
    return _COUNT(input, dim, keepdim, dtype, mask, where, None)


@documented("tensor([ True, False])", empty="False")
def any(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    mask: Mask = None,
    where: Mask = None,
    empty: bool | None = None,
) -> Tensor:
    """Whether any included element is nonzero."""
    return _ANY(input, dim, keepdim, None, mask, where, empty)


@documented("tensor([True, True])", empty="True")
def all(
    input: Tensor,
    dim: Dim = None,
    *,
    keepdim: bool | None = False,
    mask: Mask = None,
    where: Mask = None,
    empty: bool | None = None,
) -> Tensor:
    """Whether every included element is nonzero."""
    return _ALL(input, dim, keepdim, None, mask, where, empty)
