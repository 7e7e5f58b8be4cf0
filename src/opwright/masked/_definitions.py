"""What each operator means, in torch ops. These serve every device, compiler and transform.

Each takes an input in its working dtype, a bool mask of the same rank and sorted dims. A reduction keeps its dims.
The input passes through `where` before any arithmetic, which is what keeps a masked-out slot from every derivative.
No branch that `where` discards may divide by zero, because its gradient would be 0 * inf.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, where

from opwright._torch.eager import in_forward_mode
from opwright.masked._arguments import Dims
from opwright.masked._dtypes import widest_float

INF, NAN = math.inf, math.nan


def slice_length(x: Tensor, dims: Dims) -> int:
    return math.prod([x.shape[dim] for dim in dims])


def _included(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    """How many elements each slice includes, in a shape that broadcasts."""
    repeats = math.prod([x.shape[dim] for dim in dims if mask.shape[dim] == 1])
    return mask.sum(dims, keepdim=True) * repeats


def is_empty(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return _included(x, mask, dims) == 0


def _rows(x: Tensor, dims: Dims) -> Tensor:
    """Each slice, in row-major order along the last dimension."""
    kept = [dim for dim in range(x.ndim) if dim not in dims]
    return x.permute([*kept, *dims]).reshape([*[x.shape[dim] for dim in kept], slice_length(x, dims)])


def _reduced_shape(x: Tensor, dims: Dims) -> list[int]:
    return [1 if dim in dims else x.shape[dim] for dim in range(x.ndim)]


def _scan(scan: Callable[[Tensor, int], Tensor], x: Tensor, dims: Dims) -> Tensor:
    if len(dims) == 1:
        return scan(x, dims[0])
    order = [*[dim for dim in range(x.ndim) if dim not in dims], *dims]
    scanned = scan(_rows(x, dims), -1).reshape([x.shape[dim] for dim in order])
    return scanned.permute([order.index(dim) for dim in range(x.ndim)])


def _limit(dtype: torch.dtype, highest: bool) -> float:
    if dtype.is_floating_point:
        return INF if highest else -INF
    if dtype == torch.bool:
        return highest
    return torch.iinfo(dtype).max if highest else torch.iinfo(dtype).min


def _widest(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, widest_float(x.device)))


def _squared(x: Tensor) -> Tensor:
    return x.real.square() + x.imag.square() if x.is_complex() else x.square()


def _root(x: Tensor, order: float) -> Tensor:
    """x ** (1 / order), with a gradient of 0 at 0."""
    safe = where(x == 0, 1, x)
    return where(x == 0, 0 if order > 0 else INF, safe.sqrt() if order == 2 else safe ** (1 / order))


def count(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return _included(x, mask, dims).expand(_reduced_shape(x, dims)).contiguous()


def any(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return ((x != 0) & mask).any(dims, keepdim=True)


def all(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return ~((x == 0) & mask).any(dims, keepdim=True)


def sum(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return where(mask, x, 0).sum(dims, keepdim=True)


def mean(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    included = _included(x, mask, dims)
    return where(included == 0, NAN, sum(x, mask, dims) / included.clamp(min=1))


def var(x: Tensor, mask: Tensor, dims: Dims, correction: float, root: bool = False) -> Tensor:
    # float32 squares overflow, and torch.var is right on a CPU where they do.
    x = _widest(x)
    included = _included(x, mask, dims)
    divisor = included.clamp(min=1)
    # The second centring removes the rounding error of the first, so a constant slice has no spread.
    shifted = where(mask, x - sum(x.detach(), mask, dims) / divisor, 0)
    centred = where(mask, shifted - shifted.sum(dims, keepdim=True) / divisor, 0)
    squares = _squared(centred).sum(dims, keepdim=True)
    freedom = included.to(squares.dtype) - correction
    defined = (freedom > 0) & (included > 0)
    variance = squares / where(defined, freedom, 1)
    return where(defined, _root(variance, 2) if root else variance, squares.detach() * INF)


def std(x: Tensor, mask: Tensor, dims: Dims, correction: float) -> Tensor:
    return var(x, mask, dims, correction, root=True)


def _extreme(x: Tensor, mask: Tensor, dims: Dims, largest: bool) -> Tensor:
    identity = _limit(x.dtype, not largest)
    if slice_length(x, dims) == 0:
        return x.sum(dims, keepdim=True, dtype=x.dtype) + identity
    filled = where(mask, x, identity)
    return filled.amax(dims, keepdim=True) if largest else filled.amin(dims, keepdim=True)


def amax(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return _extreme(x, mask, dims, largest=True)


def amin(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return _extreme(x, mask, dims, largest=False)


def _first_equal_to(best: Tensor, x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    if slice_length(x, dims) == 0:
        return torch.zeros_like(best, dtype=torch.int64)
    found = ((x == best) | (x != x)) & mask
    return _rows(found.to(torch.int32), dims).argmax(-1).reshape(best.shape)


def argmax(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return _first_equal_to(amax(x.detach(), mask, dims), x, mask, dims)


def argmin(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return _first_equal_to(amin(x.detach(), mask, dims), x, mask, dims)


def median(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    # False is a zero that promotes no dtype.
    missing = NAN if x.is_floating_point() else False
    if slice_length(x, dims) == 0:
        return x.sum(dims, keepdim=True, dtype=x.dtype) + missing
    included, shape = _included(x, mask, dims), _reduced_shape(x, dims)
    # NaN sorts after infinity, so an included infinity gets its gradient.
    last = NAN if x.is_floating_point() else _limit(x.dtype, highest=True)
    ordered = _rows(where(mask, x, last), dims).sort(dim=-1, stable=True).values
    middle = ((included - 1).clamp(min=0) // 2).expand(shape).reshape([*ordered.shape[:-1], 1])
    return where((included == 0) | any(x != x, mask, dims), missing, ordered.gather(-1, middle).reshape(shape))


def norm(x: Tensor, mask: Tensor, dims: Dims, ord: float) -> Tensor:
    x = where(mask, x, 0)
    if ord == 2:
        return _root(_squared(x).sum(dims, keepdim=True), 2)
    size = x.abs()
    if ord == 0:
        return where(size != size, 1, size.sign()).sum(dims, keepdim=True)
    if ord == 1 or (ord == INF and slice_length(x, dims) == 0):
        return size.sum(dims, keepdim=True)
    if ord == INF:
        return size.amax(dims, keepdim=True)
    if ord == -INF:
        return amin(size, mask, dims)
    # The second derivative of a root of powers is a small difference of large terms.
    size = _widest(size)
    powers = where(size == 0, 0 if ord > 0 else INF, where(size == 0, 1, size) ** ord)
    return _root(sum(powers, mask, dims), ord)


def normalize(x: Tensor, mask: Tensor, dims: Dims, ord: float, eps: float) -> Tensor:
    # A slice with one large element hardly moves, and its derivatives are what is left after cancelling.
    x = _widest(x)
    divisor = where(is_empty(x, mask, dims), 1, norm(x, mask, dims, ord).clamp(min=eps))
    return where(mask, where(mask, x, 0) / divisor, 0)


def _logits(x: Tensor, mask: Tensor, dims: Dims) -> tuple[Tensor, Tensor]:
    """The input with -inf where it is masked out, and each slice's peak. An empty slice holds zeros."""
    logits = where(is_empty(x, mask, dims), 0, where(mask, x, -INF))
    real = logits.detach().real
    return logits, real.amax(dims, keepdim=True) if slice_length(x, dims) else real.sum(dims, keepdim=True)


def logsumexp(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    logits, peak = _logits(x, mask, dims)
    shift, empty = where(peak.isinf(), 0, peak), is_empty(x, mask, dims)
    total = (logits - shift).exp().sum(dims, keepdim=True)
    return where(empty, -INF, where(empty, 1, total).log() + shift)


def softmax(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    logits, peak = _logits(x, mask, dims)
    weights = (logits - peak).exp()
    return where(mask, weights / weights.sum(dims, keepdim=True), 0)


def log_softmax(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    logits, peak = _logits(x, mask, dims)
    shifted = logits - peak
    return where(mask, shifted - shifted.exp().sum(dims, keepdim=True).log(), -INF)


def softmin(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return softmax(-x, mask, dims)


def logaddexp(x: Tensor, x_mask: Tensor, y: Tensor, y_mask: Tensor) -> Tensor:
    x, y = where(x_mask, x, -INF), where(y_mask, y, -INF)
    x_is_higher = x.real >= y.real
    high, low = where(x_is_higher, x, y), where(x_is_higher, y, x)
    # Unlike torch.logaddexp, this form has a finite second derivative however far apart the two are.
    gap = where(high.real.isinf() & (low == low), -INF, low - high)
    return high + gap.exp().log1p()


def prod(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return _rows(where(mask, x, 1), dims).prod(-1).reshape(_reduced_shape(x, dims))


def cumsum(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return _scan(torch.cumsum, where(mask, x, 0), dims)


def _cumprod_around_zeros(x: Tensor, dim: int) -> Tensor:
    """A nested jvp of torch.cumprod is wrong at a zero factor. Here the first two zeros multiply in by themselves.
    After a third, the product and its first two derivatives are 0.
    """
    zeros = (x == 0).cumsum(dim)
    first, second = (where((x == 0) & (zeros == nth), x, 0).cumsum(dim) for nth in (1, 2))
    factor = where(zeros == 0, 1, first) * where(zeros <= 1, 1, where(zeros == 2, second, 0))
    product = where(x == 0, 1, x).cumprod(dim) * factor
    # The other factors may overflow where the product does not.
    return where((zeros == 0) | product.isfinite(), product, x.detach().cumprod(dim))


def cumprod(x: Tensor, mask: Tensor, dims: Dims) -> Tensor:
    return _scan(_cumprod_around_zeros if in_forward_mode() else torch.cumprod, where(mask, x, 1), dims)
