"""Judging an answer that is too large for the chain judge. It finds gross faults, and leaves rounding to others."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import torch

from opwright._torch import is_inexact
from opwright.core.cause import AT_FULL_SIZE
from opwright.core.verdict import PASS, Verdict
from opwright.judge.arrays import C

OTHER_FORM = Verdict("fail", AT_FULL_SIZE.of(fault="its outputs have other shapes or dtypes"))
WRONG_VALUES = AT_FULL_SIZE.of(fault="it gives wrong values")
_FEW_WRONG = AT_FULL_SIZE.of(fault="a few elements are wrong")


def _allowed_error(own: torch.Tensor, truth: torch.Tensor, *, has_tf32: bool) -> float:
    """Half of the digits, or more than the reference's `own` answer has lost."""
    if not (is_inexact(truth.dtype) and truth.numel()):
        return 0.0
    digits = torch.float16 if has_tf32 and own.dtype == torch.float32 else own.dtype
    own, truth = _widened(own, truth), _widened(truth, truth)
    is_finite = truth.isfinite() & own.isfinite()
    scale, lost = (float(each.abs().where(is_finite, 0).max()) for each in (truth, own - truth))
    return max(math.sqrt(torch.finfo(digits).eps) * scale, C * lost)


def _widened(values: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    return values.to(torch.promote_types(truth.dtype, torch.float32) if truth.itemsize > 1 else torch.float32)


@dataclass(frozen=True)
class GrossBound:
    """What is known of one output. Its methods take all of an answer, or the elements at some flat `places`."""

    own: torch.Tensor
    truth: torch.Tensor
    #: Gives the reference's answers to inputs that were moved by a little more than rounding could.
    nudged: Callable[[], Iterable[torch.Tensor]]
    has_tf32: bool = False

    @cached_property
    def _allowed(self) -> float:
        return _allowed_error(self.own, self.truth, has_tf32=self.has_tf32)

    def wrong_elements(self, answer: torch.Tensor, places: torch.Tensor | None = None) -> torch.Tensor:
        own, truth = (each if places is None else each.flatten()[places] for each in (self.own, self.truth))
        answer = answer.to(truth.device)
        if not is_inexact(truth.dtype):
            return (answer != truth) & (answer != own)
        answer, own, truth = (_widened(each, truth) for each in (answer, own, truth))
        return truth.isfinite() & own.isfinite() & ~((answer - truth).abs() <= self._allowed)

    def _lie_on_steps(self, answer: torch.Tensor, places: torch.Tensor) -> bool:
        """Whether the reference itself jumps as far at each of these elements when its inputs are nudged."""
        answer = _real_parts(answer)
        low = high = _real_parts(self.own.flatten()[places])
        for moved in self.nudged():
            if moved.shape != self.own.shape:
                continue
            values = _real_parts(moved.flatten()[places])
            low, high = torch.fmin(low, values), torch.fmax(high, values)
            if ((answer >= low - self._allowed) & (answer <= high + self._allowed)).all():
                return True
        return False

    def verdict(self, wrong_answers: torch.Tensor, places: torch.Tensor, most_on_steps: float, detail: str) -> Verdict:
        """On the wrong elements. So many may lie on a step or a tie that rounding sends the other way."""
        if len(places) > most_on_steps:
            return Verdict("fail", WRONG_VALUES, detail)
        return PASS if self._lie_on_steps(wrong_answers, places) else Verdict("inconclusive", _FEW_WRONG, detail)


def _real_parts(values: torch.Tensor) -> torch.Tensor:
    values = values.cpu()
    return (torch.view_as_real(values.resolve_conj()) if values.is_complex() else values).double()
