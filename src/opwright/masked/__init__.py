"""Masked reductions: a drop-in for the functions of `torch.masked`.

True in a mask includes an element. What lies in a masked-out slot never reaches a value or a gradient.
"""

from opwright.masked._numpy import from_masked_array, to_masked_array
from opwright.masked._reductions import (
    all,
    amax,
    amin,
    any,
    argmax,
    argmin,
    count,
    logsumexp,
    mean,
    median,
    norm,
    prod,
    std,
    sum,
    var,
)
from opwright.masked._same_shape import cumprod, cumsum, log_softmax, logaddexp, normalize, softmax, softmin

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count", "cumprod", "cumsum", "from_masked_array", "log_softmax",
    "logaddexp", "logsumexp", "mean", "median", "norm", "normalize", "prod", "softmax", "softmin", "std", "sum",
    "to_masked_array", "var",
]  # fmt: skip
