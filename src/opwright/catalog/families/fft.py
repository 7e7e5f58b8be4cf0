"""Discrete Fourier transforms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import FINITE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import BOOL, COMPLEX, FULL_FLOATS, INTEGERS
from opwright.inputs.spec import shaped
from opwright.judge.bound import normwise

_REAL = FULL_FLOATS + INTEGERS + BOOL


def _transform(fn: Callable[..., Any], numpy: Callable[..., Any], dtypes: Sequence[torch.dtype]) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=dtypes, rank=(1, 6), domain=FINITE)
        dim = draw.dim("dim", of=x, nonempty=True, also=[OMIT] if x.shape[-1] else [])
        length = x.shape[-1 if dim is OMIT else dim]
        n = draw.choice("n", {OMIT: OMIT, "same": length, "trimmed": (length + 1) // 2, "padded": length + 3, "one": 1})
        return call(x, n=n, dim=dim, norm=draw.option("norm", "backward", "forward", "ortho"))

    return OpInfo(
        fn,
        inputs,
        numpy=lambda x, n=None, dim=-1, norm=None: numpy(x, n, dim, norm),
        judge=normwise,
        invalid={"no points": call(shaped(3), n=0), "0-d input": call(shaped())},
    )


OPS = [
    _transform(torch.fft.fft, np.fft.fft, _REAL + COMPLEX),
    _transform(torch.fft.rfft, np.fft.rfft, _REAL),
]
