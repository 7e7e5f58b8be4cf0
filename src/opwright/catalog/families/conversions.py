"""The methods that convert a tensor to one dtype, or to a Python number."""

import torch

from opwright._torch import is_inexact
from opwright.catalog.families._common import Array, Function, any_tensor
from opwright.catalog.families.movement import converted, memory_format
from opwright.core.call import Call, call
from opwright.core.opinfo import OpInfo, opinfo
from opwright.inputs.domain import EXTREME, Domain
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import ALL, INTEGERS
from opwright.inputs.spec import shaped
from opwright.judge.bound import rounded
from opwright.judge.exact import exact


def _within(source: torch.dtype, target: torch.dtype) -> Domain:
    """A float beyond an integer dtype's range has no defined value there. The ends are numbers that `source` holds."""
    whole, info = torch.iinfo(target), torch.finfo(source)
    return Domain(max(whole.min, info.min), min((whole.max + 1) * (1 - info.eps / 2), info.max), finite=True)


def _conversion(method: Function, target: torch.dtype) -> OpInfo:
    def inputs(draw: Draw) -> Call:
        source = draw.dtype(ALL)
        domain = _within(source, target) if is_inexact(source) and target in INTEGERS else EXTREME
        # Rounding to a narrower float makes steps that finite differences cannot follow. `to` covers that gradient.
        x = draw.tensor("x", domain=domain, grad=target in (torch.float64, torch.complex128))
        return call(x, memory_format=memory_format(draw, x.ndim))

    def reference(x: Array, memory_format: object = None) -> Array:
        if target == torch.bool:
            return x != 0
        return converted(x if target.is_complex else x.real, target)

    return OpInfo(method, inputs, numpy=reference, judge=rounded, view=True)


@opinfo(torch.Tensor.item, numpy=lambda x: x.item(), judge=exact, invalid={"two elements": call(shaped(2))})
def item(draw: Draw) -> Call:
    return call(any_tensor(draw, nonempty=True, max_size=1, grad=False))


OPS = [
    _conversion(torch.Tensor.bfloat16, torch.bfloat16),
    _conversion(torch.Tensor.half, torch.float16),
    _conversion(torch.Tensor.float, torch.float32),
    _conversion(torch.Tensor.double, torch.float64),
    _conversion(torch.Tensor.chalf, torch.complex32),
    _conversion(torch.Tensor.cfloat, torch.complex64),  # type: ignore[attr-defined]
    _conversion(torch.Tensor.cdouble, torch.complex128),  # type: ignore[attr-defined]
    _conversion(torch.Tensor.bool, torch.bool),
    _conversion(torch.Tensor.byte, torch.uint8),
    _conversion(torch.Tensor.char, torch.int8),
    _conversion(torch.Tensor.short, torch.int16),
    _conversion(torch.Tensor.int, torch.int32),
    _conversion(torch.Tensor.long, torch.int64),
]
