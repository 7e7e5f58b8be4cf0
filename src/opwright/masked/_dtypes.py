"""Which dtype each operator takes, computes in and returns."""

from typing import Literal

import torch

from opwright._torch import is_inexact
from opwright.masked._arguments import DType, refusal

#: `total`: integers become int64. `ratio`: integers become the default float. `size`: so do they, and a complex
#: input gives a real result. `element`: the input's dtype. `index`, `count` and `truth` leave the input as it is.
Result = Literal["total", "ratio", "size", "element", "index", "count", "truth"]

_REAL_PART = {torch.complex32: torch.float16, torch.complex64: torch.float32, torch.complex128: torch.float64}
_WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}


def result_dtype(name: str, kind: Result, given: torch.dtype, dtype: DType) -> torch.dtype:
    if dtype is None:
        if kind in ("index", "count"):
            return torch.int64
        if kind == "truth":
            return torch.bool
        if kind != "element" and not is_inexact(given):
            return torch.int64 if kind == "total" else torch.get_default_dtype()
        dtype = given
    elif not isinstance(dtype, torch.dtype):
        raise refusal(name, f"`dtype` must be a torch.dtype, not {dtype!r}", TypeError)
    elif kind in ("ratio", "size") and not is_inexact(dtype):
        raise refusal(name, f"the result is a fraction, which dtype={dtype} cannot hold", TypeError)
    elif given.is_complex and not dtype.is_complex and kind in ("total", "ratio", "size"):
        raise refusal(name, f"dtype={dtype} would drop the imaginary part of a {given} input", TypeError)
    return _REAL_PART.get(dtype, dtype) if kind == "size" else dtype


def check_holds_integers(name: str, dtype: torch.dtype, largest: int) -> None:
    """An index or a count is never rounded."""
    if is_inexact(dtype):
        limit = round(2 / torch.finfo(dtype).eps)
    else:
        limit = 1 if dtype == torch.bool else torch.iinfo(dtype).max
    if largest > limit:
        raise refusal(name, f"the result may be as large as {largest}, which dtype={dtype} cannot hold exactly")


def widest_float(device: torch.device) -> torch.dtype:
    """float64 is cheap on a CPU, and slow or missing elsewhere."""
    return torch.float64 if device.type == "cpu" else torch.float32


def working_dtype(kind: Result, dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """What the definition computes in, for an input that has been cast to `dtype`."""
    if kind in ("ratio", "size") and not is_inexact(dtype):
        return widest_float(device)
    if kind == "total" and not is_inexact(dtype):
        return torch.int64
    return _WIDER.get(dtype, dtype) if kind in ("total", "ratio", "size") else dtype
