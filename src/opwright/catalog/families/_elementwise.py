"""The families that make an elementwise operator one line."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL
from opwright.judge.base import Judge
from opwright.judge.bound import pointwise

Function = Callable[..., Any]


def unary(
    fn: Function,
    numpy: Function | None,
    dtypes: Sequence[torch.dtype] = ALL,
    *,
    domain: Domain = EXTREME,
    judge: Judge = pointwise,
    **options: Sequence[Any],
) -> OpInfo:
    """`options` gives each optional keyword argument's values."""

    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=dtypes, domain=domain)
        return call(x, **{name: draw.option(name, *values) for name, values in options.items()})

    return OpInfo(fn, inputs, numpy=numpy, judge=judge)


def binary(
    fn: Function,
    numpy: Function | None,
    dtypes: Sequence[torch.dtype] = ALL,
    *,
    domain: Domain = EXTREME,
    judge: Judge = pointwise,
    mixed: bool = True,
    scalar: bool = True,
) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        return call(*draw.operands("x", "y", dtypes=dtypes, domain=domain, mixed=mixed, scalar=scalar))

    return OpInfo(fn, inputs, numpy=numpy, judge=judge)
