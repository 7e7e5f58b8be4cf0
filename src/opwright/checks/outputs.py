"""`outputs`: a candidate returns what its reference does, and writes to the same inputs and buffers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from opwright.checks._check import Check
from opwright.checks._comparison import Observation, compare, protected
from opwright.checks._models import Models, subject_of
from opwright.checks._scaled_down import needs_own_size, reconsidered
from opwright.checks._tied import with_twins_tied
from opwright.checks._trial import Trial
from opwright.core.cause import AGREEING, FORWARD_WRONG, INSENSITIVE, Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict, not_applicable
from opwright.execution.program import tuple_of
from opwright.inputs.choices import Rejected
from opwright.subjects.cases import CasePlanner
from opwright.subjects.kinds import Params, livelier_values
from opwright.subjects.space import RANK, VALUES
from opwright.subjects.subject import Subject

_WITHOUT_CODES = (
    "if any(each.is_floating_point() for each in out):  # Beside a scale of zero, any quantized code is as good.",
    "    out = [each * 0 if each.dtype in (torch.int8, torch.uint8) else each for each in out]",
)
_APART = not_applicable("it has extents apart that the kernel ties")
ONLY_OWN_SIZE = Cause("only_own_size", "it takes only the size of its own example, where this cannot be judged")


def observe(trial: Trial, models: Models) -> Observation:
    has_effects = "mutation" in trial.backend.capabilities
    inputs, buffers = (trial.recipe.names, models.named(parameters=False)) if has_effects else ((), [])
    returned = ["*out", *inputs]
    if buffers:
        returned.append(f"*[state[name] for name in {buffers}]")
    body = [
        "torch.manual_seed(0)",
        "with torch.no_grad():",
        f"    out = f({', '.join(trial.recipe.names)})",
        *(_WITHOUT_CODES if trial.recipe.case[VALUES] == "zero_rows" else ()),
        f"return {tuple_of(returned)}",
    ]
    program = models.program.wrapped("observed", (), protected(body, trial))
    shows_aliases = not subject_of(trial).space.task.has_candidate
    return Observation(program, trial.sample.fresh, labels, inputs, buffers, shows_aliases, proof="each")


def labels(count: int) -> list[str]:
    return [""] if count == 1 else [f"output {k}" for k in range(count)]


def _judge(trial: Trial) -> Verdict:
    return compare(trial, observe)


def _judged_when_tied(trial: Trial, params: Mapping[str, str], limits: Sequence[str]) -> Verdict:
    with suppress(Rejected):
        if (verdict := _judge(trial.of_case(params))).status in ("fail", "error"):
            return verdict
    trial.executor.forget_evidence()
    return replace(_APART, limits=tuple(limits))


def _is_amiss(verdict: Verdict) -> bool:
    return verdict.status != "pass" and verdict.applies and verdict.cause.code not in AGREEING


def _has_other_rank(trial: Trial) -> bool:
    return RANK in trial.recipe.case.params and not subject_of(trial).space.task.declared


def obstacle(trial: Trial) -> Verdict | None:
    """Why a check that builds on this one has nothing to judge. A failure here is for this one to report."""
    verdict = compare(trial, observe)
    if verdict.status == "pass" or (verdict.status == "inconclusive" and verdict.cause.code in AGREEING):
        return None
    if _has_other_rank(trial):
        trial.executor.forget_evidence()
        return not_applicable("its plain call is not right at this rank")
    if verdict.status in ("fail", "error") and with_twins_tied(trial, _judge):
        trial.executor.forget_evidence()
        return _APART
    if needs_own_size(trial, verdict, _judge):
        trial.executor.forget_evidence()
        return Verdict("inconclusive", ONLY_OWN_SIZE)
    if verdict.status == "inconclusive":
        return verdict
    if verdict.status in ("fail", "error"):
        return Verdict("skipped", FORWARD_WRONG, verdict.message)
    return replace(not_applicable("its plain call is not judged on this input"), detail=verdict.message)


def run(trial: Trial) -> Verdict:
    verdict, subject = compare(trial, observe), subject_of(trial)
    if _has_other_rank(trial) and _is_amiss(verdict):
        # A kernel promises only its example's rank. If it is right at another, though, it owes the gradient there.
        trial.executor.forget_evidence()
        outcome = "judged" if verdict.status == "inconclusive" else "right"
        limit = f"not {outcome} at every rank that the reference takes"
        return replace(not_applicable("it is not right at this rank"), detail=verdict.message, limits=(limit,))
    if verdict.status in ("fail", "error") and (tied := with_twins_tied(trial, _judge)):
        return _judged_when_tied(trial, *tied)
    if needs_own_size(trial, verdict, _judge):
        return reconsidered(trial, verdict)
    if verdict.cause.code != INSENSITIVE.code or subject.axis(trial.recipe) not in ("layouts", "modes"):
        return verdict
    # The values saturated the reference, so the layout or the mode is still untried.
    for values in livelier_values(subject.space) if "values" in subject.binding else ():
        again = compare(trial.of_case({**trial.recipe.case.params, **values}), observe)
        if again.applies and again.cause.code not in AGREEING:
            return again
    return verdict


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    yield from planner.values()
    yield from planner.sequences()
    yield from planner.sizes()
    yield from planner.layouts()
    yield from planner.modes()
    yield from planner.other_axes(subject.dtypes)


SPEC = CheckSpec("outputs", order=200, cost=20, traces=True, for_subjects=True)
CHECK = Check(SPEC, run, variations=variations)
