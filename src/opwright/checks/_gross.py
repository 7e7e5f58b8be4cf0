"""Judging an answer that is too large for the chain judge. It finds gross faults, and leaves rounding to others."""

import torch

from opwright.core.cause import AT_FULL_SIZE, Cause
from opwright.core.verdict import PASS, Verdict
from opwright.judge.arrays import C

OTHER_FORM = Verdict("fail", AT_FULL_SIZE.of(fault="its outputs have other shapes or dtypes"))
WRONG_VALUES = AT_FULL_SIZE.of(fault="it gives wrong values")
FEW_WRONG = AT_FULL_SIZE.of(fault="a few elements are wrong")
ON_A_STEP = Cause("on_a_step", "a few elements differ, which may lie on a step or a tie")


def wrong_elements(
    answer: torch.Tensor, own: torch.Tensor, truth: torch.Tensor, *, has_tf32: bool = False
) -> torch.Tensor:
    """Those that have lost more than half of their digits, and more than the reference's `own` answer has."""
    answer = answer.to(truth.device)
    if not (truth.is_floating_point() or truth.is_complex()):
        return (answer != truth) & (answer != own)
    if not truth.numel():
        return torch.zeros_like(truth, dtype=torch.bool)
    digits = torch.float16 if has_tf32 and own.dtype == torch.float32 else own.dtype
    wide = torch.promote_types(truth.dtype, torch.float32) if truth.itemsize > 1 else torch.float32
    answer, own, truth = answer.to(wide), own.to(wide), truth.to(wide)
    is_finite = truth.isfinite() & own.isfinite()
    scale, lost = (float(each.abs().where(is_finite, 0).max()) for each in (truth, own - truth))
    return is_finite & ~((answer - truth).abs() <= max(torch.finfo(digits).eps ** 0.5 * scale, C * lost))


def verdict_on_wrong(wrong: torch.Tensor, detail: str, by_chance: float) -> Verdict:
    """A share `by_chance` of the elements may lie on a step or a tie that rounding sends the other way."""
    if not (count := int(wrong.sum())):
        return PASS
    if count > by_chance * wrong.numel():
        return Verdict("fail", WRONG_VALUES, detail)
    return Verdict("inconclusive", FEW_WRONG, detail)
