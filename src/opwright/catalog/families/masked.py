"""`torch.masked`. True in a mask includes an element, as in NumPy's `where=` and unlike in its `MaskedArray`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opwright.catalog.families._reduction import wider_dtype
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, COMPLEX, FLOATS, NUMBERS, REAL
from opwright.inputs.spec import TensorSpec, shaped
from opwright.judge.exact import exact

_SUM_WHERE = "numpy>=1.17"
_MEAN_WHERE = "numpy>=1.20"
_INVALID = {"mask has more dimensions": call(shaped(3), 0, mask=shaped(2, 3, dtype=torch.bool))}


def _mask_and_dtype(draw: Draw, x: TensorSpec) -> dict[str, Any]:
    mask = draw.mask("mask", draw.broadcast("mask", x.shape)) if draw.choice("masked", (True, False)) else OMIT
    return {"dtype": wider_dtype(draw, FLOATS + COMPLEX), "mask": mask}


def _reduction(draw: Draw, x: TensorSpec, *, nonempty: bool = False, **more: Any) -> Call:
    dim = draw.dims("dim", of=x, nonempty=nonempty, also=(OMIT, None))
    return call(x, dim, keepdim=draw.flag("keepdim"), **_mask_and_dtype(draw, x), **more)


def _reducing(dtypes: Sequence[torch.dtype]) -> Callable[[Draw], Call]:
    return lambda draw: _reduction(draw, draw.tensor("x", dtypes=dtypes))


def _by_numpy(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """Give a NumPy reduction the signature of `torch.masked`."""

    def reference(
        x: np.ndarray, dim: Any = None, keepdim: bool = False, dtype: object = None, mask: Any = True, **more: Any
    ) -> Any:
        return reduce(x, dim if x.ndim else None, keepdims=keepdim, where=np.broadcast_to(mask, x.shape), **more)

    return reference


def _var(x: np.ndarray, dim: Any, unbiased: bool = True, correction: float | None = None, **how: Any) -> np.ndarray:
    return np.var(x, dim, ddof=int(unbiased) if correction is None else correction, **how)


@opinfo(torch.masked.var, numpy=_by_numpy(_var), requires=_MEAN_WHERE, invalid=_INVALID)
def var(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=NUMBERS)
    unbiased = draw.flag("unbiased")
    correction = draw.option("correction", 0, 1, 2, 0.5) if unbiased is OMIT else OMIT
    return _reduction(draw, x, unbiased=unbiased, correction=correction)


def _amax(x: np.ndarray, dim: Any = None, *, test_dtype: torch.dtype, **how: Any) -> np.ndarray:
    lowest = -np.inf if test_dtype.is_floating_point else torch.iinfo(test_dtype).min
    return _by_numpy(np.max)(x, dim, initial=lowest, **how)


@opinfo(torch.masked.amax, numpy=_amax, requires=_SUM_WHERE, judge=exact, invalid=_INVALID)
def amax(draw: Draw) -> Call:
    return _reduction(draw, draw.tensor("x", dtypes=REAL, domain=EXTREME), nonempty=True)


def _softmax(x: np.ndarray, dim: int, dtype: object = None, mask: Any = True) -> np.ndarray:
    rows = np.atleast_1d(np.where(mask, x, -np.inf))
    weights = np.exp(rows - rows.max(dim, keepdims=True, initial=-np.inf))
    return (weights / weights.sum(dim, keepdims=True)).reshape(x.shape)


@opinfo(torch.masked.softmax, numpy=_softmax, invalid=_INVALID)
def softmax(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    return call(x, draw.dim("dim", of=x), **_mask_and_dtype(draw, x))


OPS = [
    OpInfo(torch.masked.sum, _reducing(ALL), numpy=_by_numpy(np.sum), requires=_SUM_WHERE, invalid=_INVALID),
    OpInfo(
        torch.masked.mean, _reducing(FLOATS + COMPLEX), numpy=_by_numpy(np.mean), requires=_MEAN_WHERE, invalid=_INVALID
    ),
]
