"""The families that make an elementwise operator one line."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, BOOL, REAL
from opwright.judge.base import Judge
from opwright.judge.bound import pointwise

Function = Callable[..., Any]

NOT_COMPLEX = REAL + BOOL


def unary(
    fn: Function,
    numpy: Function | None,
    dtypes: Sequence[torch.dtype] = ALL,
    *,
    domain: Domain = EXTREME,
    judge: Judge = pointwise,
    invalid: Mapping[str, Call] | None = None,
    **options: Sequence[Any],
) -> OpInfo:
    """`options` gives each optional keyword argument's values."""

    def inputs(draw: Draw) -> Call:
        x = draw.tensor("x", dtypes=dtypes, domain=domain)
        return call(x, **{name: draw.option(name, *values) for name, values in options.items()})

    return OpInfo(fn, inputs, numpy=numpy, judge=judge, invalid=invalid or {})


def binary(
    fn: Function,
    numpy: Function | None,
    dtypes: Sequence[torch.dtype] = ALL,
    *,
    domain: Domain = EXTREME,
    second_domain: Domain | None = None,
    judge: Judge = pointwise,
    mixed: bool = True,
    scalar: bool = True,
    invalid: Mapping[str, Call] | None = None,
) -> OpInfo:
    """The second operand may have another dtype (`mixed`) or be a Python `scalar`."""

    def inputs(draw: Draw) -> Call:
        x, y = draw.operands(
            "x", "y", dtypes=dtypes, domain=domain, second_domain=second_domain, mixed=mixed, scalar=scalar
        )
        return call(x, y)

    return OpInfo(fn, inputs, numpy=numpy, judge=judge, invalid=invalid or {})
