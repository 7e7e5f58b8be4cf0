"""The family that makes a reduction one line, and what reductions share with scans and softmax."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._common import Array, Function
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import ANY, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL
from opwright.inputs.spec import shaped
from opwright.judge.base import Judge
from opwright.judge.bound import close

Axes = tuple[int, ...]

REPEATED_DIM = {"repeated dim": call(shaped(2, 3), dim=(1, -1))}
EMPTY_DIM = {"empty dim": call(shaped(2, 0), dim=1), "empty tensor": call(shaped(0))}

_WIDER: dict[torch.dtype, tuple[torch.dtype, ...]] = {
    torch.float16: (torch.float32, torch.float64),
    torch.bfloat16: (torch.float32,),
    torch.float32: (torch.float64,),
    torch.complex64: (torch.complex128,),
    torch.bool: (torch.int32, torch.float32),
    torch.uint8: (torch.int32, torch.float32),
    torch.int8: (torch.int32, torch.float32),
    torch.int16: (torch.int32, torch.float32),
    torch.int32: (torch.int64, torch.float64),
}


def wider_dtype(draw: Draw, dtypes: Sequence[torch.dtype] = ALL) -> Any:
    """An optional `dtype=` that holds every value of the case's dtype, if that is one of `dtypes`."""
    dtype = draw.dtype()
    return draw.option("to", *(_WIDER.get(dtype, ()) if dtype in dtypes else ()))


def keepdim(draw: Draw, dim: object) -> Any:
    """Most reductions take `keepdim` only together with `dim`."""
    return OMIT if dim is OMIT else draw.flag("keepdim")


def reducing(reduce: Function) -> Function:
    """Gives `reduce(x, axes, keepdims=True, ...)` PyTorch's `dim`, `keepdim` and `dtype`, and its 0-d tensors."""

    def reference(x: Array, dim: Any = None, keepdim: bool = False, dtype: object = None, **options: Any) -> Any:
        rows = np.atleast_1d(x)
        axes = (dim,) if isinstance(dim, int) else tuple(dim or range(rows.ndim))
        kept = reduce(rows, axes, keepdims=True, **options)
        return kept if keepdim and x.ndim else kept.squeeze(axes)

    return reference


def reduction(
    fn: Function,
    reduce: Function,
    dtypes: Sequence[torch.dtype] = ALL,
    *,
    domain: Domain = ANY,
    judge: Judge = close,
    everything: Sequence[Any] = (OMIT, None),
    nonempty: bool = False,
    widens: bool = False,
    invalid: Mapping[str, Call] | None = None,
) -> OpInfo:
    """A reduction over any set of dimensions.

    Args:
        everything: The values of `dim` that stand for all dimensions.
        nonempty: It has no identity, so it cannot reduce an empty dimension.
        widens: It takes `dtype=`.
    """

    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=dtypes, domain=domain)
        dim = draw.dims("dim", of=x, nonempty=nonempty, also=everything)
        return call(x, dim=dim, keepdim=keepdim(draw, dim), dtype=wider_dtype(draw, dtypes) if widens else OMIT)

    invalid = {**REPEATED_DIM, **(EMPTY_DIM if nonempty else {}), **(invalid or {})}
    return OpInfo(fn, inputs, numpy=reducing(reduce), judge=judge, invalid=invalid)


def log_sum_of_exps(shifted: Array, axes: int | Axes) -> Array:
    """For values less their maximum. The maximum's own 1 stays out of the sum, where it would swallow a small rest."""
    at_peak = shifted == 0
    rest = np.where(at_peak, 0, np.exp(shifted)).sum(axes, keepdims=True)
    peaks = at_peak.sum(axes, keepdims=True, dtype=rest.dtype)
    return np.where(peaks == 1, np.log1p(rest), np.log(peaks + rest))
