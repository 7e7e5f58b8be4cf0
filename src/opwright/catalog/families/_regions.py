"""The narrow regions where kernels of one operand break, and which values that are spread over a dtype seldom hit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from opwright.inputs.draw import Draw
from opwright.inputs.spec import TensorSpec

#: Moves normally distributed values into a region, given the limits of their dtype.
Region = Callable[[torch.finfo, torch.Tensor], torch.Tensor]


def _gaps(info: torch.finfo, normal: torch.Tensor) -> torch.Tensor:
    """Distances of every size from 1 down to the dtype's precision."""
    return info.eps ** (normal.abs() * 97).frac()


def exp_limit(info: torch.finfo, normal: torch.Tensor) -> torch.Tensor:
    """Where exp(|x|) starts to overflow, and a function that grows a little more slowly does not yet."""
    return normal.sign() * (math.log(info.max) + 4 * normal.abs() - 2)


def one(info: torch.finfo, normal: torch.Tensor) -> torch.Tensor:
    """Just inside 1 and -1."""
    return normal.sign() * (1 - _gaps(info, normal))


def poles(info: torch.finfo, normal: torch.Tensor) -> torch.Tensor:
    """On either side of the poles of the gamma function."""
    return normal.sign() * _gaps(info, normal) - (8 * normal.abs()).floor()


def bell_tails(info: torch.finfo, normal: torch.Tensor) -> torch.Tensor:
    """From the flanks of exp(-x**2 / 2) out to where it underflows."""
    return normal.sign() * (2 + (normal.abs() * 97).frac() * (math.sqrt(-2 * math.log(info.smallest_normal)) - 2))


def lower_tail(info: torch.finfo, normal: torch.Tensor) -> torch.Tensor:
    """Where the normal distribution is below float64's precision, and still within float32's range."""
    return -9 - 3 * normal.abs().frac()


def _beside_an_axis(normal: torch.Tensor) -> torch.Tensor:
    """Branch cuts lie on the axes."""
    longer, shorter = 2 * normal.real, normal.imag * 2**-12
    return torch.where((normal.real.abs() * 97).frac() < 0.5, longer + 1j * shorter, shorter + 1j * longer)


def in_regions(draw: Draw, x: TensorSpec, regions: Sequence[Region], *, has_cuts: bool = False) -> TensorSpec:
    """Values of the kind `offset` are a cluster away from zero. This draws where else that cluster may lie."""
    builds: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {}
    if x.dtype.is_floating_point:
        builds = {region.__name__: partial(region, torch.finfo(x.dtype)) for region in regions}
    elif x.dtype.is_complex and has_cuts:
        builds = {"axes": _beside_an_axis}
    if x.values != "offset" or not builds or not (name := draw.option("around", *builds)):
        return x
    return replace(x, values="normal", build=builds[name])
