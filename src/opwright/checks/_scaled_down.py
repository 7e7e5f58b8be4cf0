"""Seeing to it that scaling an example down accuses nobody. A kernel may be written for its task's one shape."""

from dataclasses import replace
from weakref import WeakKeyDictionary

from opwright.checks._gross import WRONG_VALUES
from opwright.checks._models import subject_of
from opwright.checks._own_size import Found, at_own_size, near_own_size
from opwright.checks._tied import Judge
from opwright.checks._trial import Trial
from opwright.core.cause import ANOTHER_FUNCTION, Cause
from opwright.core.verdict import Verdict, not_applicable
from opwright.gpu.checkers.threads import THREAD_RACE_IN_BLOCK
from opwright.judge.mismatch import has_values, is_far_off
from opwright.subjects.space import DRAW, STATE, VALUES
from opwright.subjects.subject import Subject

_UNDECIDED = Cause("fails_scaled_down", "it fails on the example that was scaled down, and {gap}")
ONE_SHAPE = "it is written for the size of its own example, so it was judged at or near that, and only for gross faults"

_suits: WeakKeyDictionary[Subject, dict[str, bool]] = WeakKeyDictionary()
#: What each example came to, if its values could not be judged at its own size.
_with_gap: WeakKeyDictionary[Subject, tuple[Found, Found | None]] = WeakKeyDictionary()


def _may_be_due_to_size(trial: Trial, verdict: Verdict) -> bool:
    """Where sizes bind, a candidate owes the right answer at any size that it does not refuse."""
    subject = subject_of(trial)
    if not (subject.space.examples.scaled and subject.space.task.has_candidate) or trial.backend.compiles:
        return False
    if verdict.status in ("unsupported", "fallback"):
        return subject.axis(trial.recipe) != "sizes"
    if verdict.status not in ("fail", "error") or "sizes" in subject.binding:
        return False
    # Where a barrier is missing, it is missing at any size.
    if verdict.cause.template == THREAD_RACE_IN_BLOCK.template and "shared array" in str(verdict.cause):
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
    verdict = _decided(trial, failure)
    if verdict.status != "fallback" and verdict is not failure:
        trial.executor.forget_evidence()
    return verdict


def _decided(trial: Trial, failure: Verdict) -> Verdict:
    subject = subject_of(trial)
    is_example, earlier = trial.recipe.case.params.keys() <= {"dtype"}, _with_gap.get(subject)
    if earlier and not is_example and not (earlier[1] and earlier[1].verdict.status == "pass"):
        return not_applicable("the example itself has not passed near its own size")
    found = earlier[0] if earlier and not is_example else at_own_size(trial)
    if found.suspected and str(found.suspected.cause) == str(failure.cause):
        return failure
    if found.verdict.status == "pass" and found.gap:
        nearby = near_own_size(trial)
        if is_example:
            _with_gap[subject] = found, nearby
        if nearby is None or not _is_telling(nearby.verdict, failure):
            return Verdict("inconclusive", _UNDECIDED.of(gap=found.limits[0]), failure.message)
        if nearby.verdict.failed:
            return failure
        found = nearby
    if found.verdict.failed and failure.failed and failure.mismatch:
        # The same fault, most likely, and this one has a script.
        return failure
    if found.verdict.status != "pass":
        return found.verdict
    return replace(found.verdict, notes=(*subject.notes, found.note), limits=(ONE_SHAPE, *subject.limits))


def _is_telling(nearby: Verdict, failure: Verdict) -> bool:
    """A kernel that counts on a size leaves its memory, or some of its output. Wrong values are a fault."""
    is_same_race = failure.cause.code == "race" and nearby.cause.fields.get("fault") == str(failure.cause)
    return nearby.status == "pass" or (failure.failed and nearby.cause == WRONG_VALUES) or is_same_race
