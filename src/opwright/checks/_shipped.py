"""What a candidate that is judged as it was shipped may lose, and on which inputs it owes nothing."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from opwright.checks._layers import Layered
from opwright.checks._models import Models, subject_of
from opwright.checks._trial import Trial
from opwright.core.names import dtype_label
from opwright.core.verdict import PASS, Verdict, not_applicable
from opwright.judge.mismatch import has_values
from opwright.layers.reference import relative_error
from opwright.subjects.domains import GIVEN, REDRAWN
from opwright.subjects.space import VALUES

#: How much more a file's answer may lose with onnxruntime's fusions than its layers do without, and outright.
_FUSED_LOSS, _LAST_GRID = 2.0, 0.03
_OUT_OF_RANGE = "its narrow weights or grids do not cover values that are far from the example's"
_EMPTY_ROW = "it differs where a mask leaves nothing of a row, which the example's never does"


def _by_its_grids(trial: Trial, models: Models, failure: Verdict) -> Verdict:
    """A quantized model is right if no layer loses more than its own grids explain."""
    layered, mismatch = Layered(trial, models), failure.mismatch
    assert mismatch is not None
    loss = relative_error(torch.as_tensor(mismatch.actual), torch.as_tensor(mismatch.expected))
    results, errors = layered.measurement.results, layered.measurement.matching.errors
    if not results or layered.blame() or loss > _FUSED_LOSS * max(errors.values()) + _LAST_GRID:
        return replace(failure, detail=f"the answer is off by {loss:.1%}", diagnosis="")
    worst = max(results, key=lambda each: each.error)
    limit = f"it is int8, and was judged by its grids. Its answer is off by {loss:.2%}"
    limit += f", and the layer that loses most is {worst.layer.module}, with {worst.error:.2%}"
    nearness = max(each.error / each.bound for each in results)
    return replace(PASS, nearness=nearness, limits=() if subject_of(trial).axis(trial.recipe) else (limit,))


def with_loss(
    verdict: Verdict, stored_as: torch.dtype, outputs: Sequence[tuple[torch.Tensor, torch.Tensor]]
) -> Verdict:
    """`outputs` has each of the candidate's beside the reference's."""
    loss = max((relative_error(*each) for each in outputs if each[1].is_floating_point()), default=0.0)
    limit = f"its weights are {dtype_label(stored_as)}, and it was judged at that. Its answer is off by {loss:.2%}"
    return replace(verdict, limits=(limit, *verdict.limits))


def _has_new_empty_row(trial: Trial) -> bool:
    """Attention to nothing has no one right answer."""
    domains = subject_of(trial).space.domains.values()
    masks = ((each.example, own) for each, own in zip(domains, trial.sample.fresh(), strict=False) if each.is_mask)
    return any(example.ndim > 1 and example.any(-1).all() and not own.any(-1).all() for example, own in masks)


def as_shipped(trial: Trial, models: Models, verdict: Verdict) -> Verdict:
    if not (verdict.failed and has_values(verdict)):
        return verdict
    if _has_new_empty_row(trial):
        return replace(not_applicable("a mask leaves nothing of a row"), limits=(_EMPTY_ROW,))
    if models.stored_as == torch.int8 and not (verdict := _by_its_grids(trial, models, verdict)).failed:
        return verdict
    is_like_example = trial.recipe.case.params.get(VALUES, GIVEN) in (GIVEN, REDRAWN)
    if models.stored_as in (torch.float16, torch.int8) and not (is_like_example or subject_of(trial).space.is_discrete):
        return replace(not_applicable("its values are far from the example's"), limits=(_OUT_OF_RANGE,))
    return verdict
