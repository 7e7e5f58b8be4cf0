"""The families that make an elementwise operator one line."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from opwright.catalog.families._common import Function
from opwright.catalog.families._regions import Region, in_regions
from opwright.catalog.families._unheld import unheld
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, BOOL, FULL_FLOATS, INTEGERS, REAL
from opwright.judge.base import Judge
from opwright.judge.bound import pointwise

NOT_COMPLEX = REAL + BOOL
WITHOUT_HALVES = FULL_FLOATS + INTEGERS + BOOL


def unary(
    fn: Function,
    numpy: Function | None,
    dtypes: Sequence[torch.dtype] = ALL,
    *,
    domain: Domain = EXTREME,
    judge: Judge = pointwise,
    invalid: Mapping[str, Call] | None = None,
    regions: Sequence[Region] = (),
    has_cuts: bool = False,
    **options: Sequence[Any],
) -> OpInfo:
    """`options` gives each optional keyword argument's values. `has_cuts` is for branch cuts in the complex plane."""

    def inputs(draw: Draw) -> Call:
        x = in_regions(draw, draw.tensor("x", dtypes=dtypes, domain=domain), regions, has_cuts=has_cuts)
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
    offsets: Callable[[torch.dtype], Sequence[float]] = lambda dtype: (),
    first_grad: bool = True,
    invalid: Mapping[str, Call] | None = None,
) -> OpInfo:
    """The second operand may have another dtype (`mixed`) or be a Python `scalar`.

    `offsets` gives, for the first operand's dtype, what may be added to a scalar so that the dtype does not hold it.
    Without `first_grad`, only the second operand has a derivative.
    """

    def inputs(draw: Draw) -> Call:
        x, y = draw.operands(
            "x", "y", dtypes=dtypes, domain=domain, second_domain=second_domain, mixed=mixed, scalar=scalar
        )
        return call(replace(x, grad=first_grad), unheld(draw, "y", y, offsets(x.dtype)))

    return OpInfo(fn, inputs, numpy=numpy, judge=judge, invalid=invalid or {})
