"""The judges of special functions. A half type's kernel computes in float32, so it owes nearly every stored digit."""

import torch

from opwright.judge.base import Judge, by_case
from opwright.judge.bound import pointwise, relative, rounded

_HALVES = (torch.float16, torch.bfloat16)

#: For a function whose only root is at 0, if it has one.
tails: Judge = by_case(lambda drawn: rounded if drawn["dtype"] in _HALVES else relative)
#: For one with other roots, or so steep that float32's rounding shows in a half type.
tails_and_roots: Judge = by_case(lambda drawn: pointwise if drawn["dtype"] in _HALVES else relative)
