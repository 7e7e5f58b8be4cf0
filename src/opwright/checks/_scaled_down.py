"""Seeing to it that scaling an example down accuses nobody. A kernel may be written for its task's one shape."""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

from opwright.checks._gross import WRONG_VALUES
from opwright.checks._models import subject_of
from opwright.checks._own_size import at_own_size, on_slab
from opwright.checks._trial import Trial
from opwright.core.cause import ANOTHER_FUNCTION, Cause
from opwright.core.verdict import Verdict, not_applicable
from opwright.judge.mismatch import has_values, is_far_off
from opwright.subjects.space import DRAW, STATE, VALUES
from opwright.subjects.subject import Subject

_UNDECIDED = Cause("fails_scaled_down", "it fails on the example that was scaled down, and {gap}")
ONE_SHAPE = "it is written for the size of its own example, so it was judged there, and only for gross faults"

_suits: WeakKeyDictionary[Subject, dict[str, bool]] = WeakKeyDictionary()
Judge = Callable[[Trial], Verdict]


def _may_be_due_to_size(trial: Trial, verdict: Verdict) -> bool:
    """Where sizes bind, a candidate owes the right answer at any size that it does not refuse."""
    subject = subject_of(trial)
    if not (subject.space.examples.scaled and subject.space.task.has_candidate) or trial.backend.compiles:
        return False
    if verdict.status in ("unsupported", "fallback"):
        return subject.axis(trial.recipe) != "sizes"
    if verdict.status not in ("fail", "error") or "sizes" in subject.binding:
        return False
    return verdict.cause.code != ANOTHER_FUNCTION.code and (not has_values(verdict) or is_far_off(verdict))


def needs_own_size(trial: Trial, verdict: Verdict, judge: Judge) -> bool:
    """Whether this failure is one that the scaled-down example has too, and that its size may explain."""
    if not _may_be_due_to_size(trial, verdict):
        return False
    subject, params = subject_of(trial), trial.recipe.case.params
    dtype = {"dtype": params["dtype"]} if "dtype" in params else {}
    suits, key = _suits.setdefault(subject, {}), dtype.get("dtype", "")
    if dict(params) == dtype:
        suits[key] = False
    elif key not in suits:
        example = trial.of_case(dtype)
        suits[key] = not _may_be_due_to_size(example, judge(example))
        judge(trial)  # A script quotes the latest run.
    return not suits[key]


def reconsidered(trial: Trial, failure: Verdict) -> Verdict:
    """The verdict on the same values at the example's own size."""
    subject = subject_of(trial)
    is_plain = trial.recipe.case.params.keys() <= {"dtype", VALUES, STATE, DRAW}
    if not is_plain or subject.axis(trial.recipe) not in (None, "values"):
        return not_applicable("the candidate takes only the size of its own example")
    found = at_own_size(trial)
    verdict = found.verdict
    if verdict.status == "pass" and found.gap:
        verdict = _on_slab(trial) or Verdict("inconclusive", _UNDECIDED.of(gap=found.limits[0]), failure.message)
    if verdict.failed and failure.failed and failure.mismatch:
        # The same fault, most likely, and this one has a script.
        return failure
    if verdict.status != "fallback":
        trial.executor.forget_evidence()
    if verdict.status != "pass":
        return verdict
    return replace(verdict, notes=(*subject.notes, found.note), limits=(ONE_SHAPE, *subject.limits))


def _on_slab(trial: Trial) -> Verdict | None:
    """A kernel that counts on the full batch leaves its memory, or some of its output. Wrong values are a fault."""
    verdict = on_slab(trial)
    return verdict if verdict and (verdict.status == "pass" or verdict.cause == WRONG_VALUES) else None
