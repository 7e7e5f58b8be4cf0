"""`sequence`: a candidate stays right over many calls, so that a cache or a trick that waits for a warm-up shows."""

from collections.abc import Iterator
from dataclasses import replace

from opwright.checks import outputs
from opwright.checks._check import Check
from opwright.checks._comparison import Observation, compare, protected
from opwright.checks._models import Models, drawn_sizes, subject_of
from opwright.checks._own_size import in_sequence_near_own_size
from opwright.checks._trial import Trial
from opwright.core.cause import RESULT_OVERWRITTEN
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict, differs, not_applicable
from opwright.inputs.sample import make_sample
from opwright.subjects.cases import CasePlanner
from opwright.subjects.domains import is_float8
from opwright.subjects.kinds import Params
from opwright.subjects.subject import Subject

_KEPT = "whether earlier results are kept"
#: So many calls are made if they cost at most so many elements in all. Harnesses warm up with ten or fewer.
_MOST_CALLS, _LEAST_CALLS, _ELEMENTS = 16, 3, 1_500_000


def _observe(trial: Trial, models: Models) -> Observation:
    names, sample = trial.recipe.names, trial.sample
    space = subject_of(trial).space
    sizes = drawn_sizes(trial)
    cost = ((space.form.accepted(sizes) if sizes else None) or space.examples).cost.total
    calls = max(_LEAST_CALLS, min(_MOST_CALLS, _ELEMENTS // cost))
    others = [f"other_{name}" for name in names]
    scaled = [not (spec.is_index_or_mask or is_float8(spec.dtype)) for spec in trial.recipe.tensors]
    body = [
        "torch.manual_seed(0)",
        f"inputs, kept, copies = [{', '.join(names)}], [], []",
        f"values = [[each.clone() for each in inputs], [{', '.join(others)}]]",
        "with torch.no_grad():",
        f"    for call in range({calls}):",
        f"        for tensor, new, is_data in zip(inputs, values[call % 2], {scaled}):",
        "            tensor.copy_(new * (1 - call // 2 / 16) if is_data else new)  # New values in the same memory.",
        "        out = f(*[each.clone() for each in inputs] if call % 4 == 3 else inputs)",
        "        kept, copies = [*kept, *out], [*copies, *[each.clone() for each in out]]",
        "    is_kept = [((a == b) | (a != a)).all().cpu() for a, b in zip(kept, copies)]",
        "return (*copies, torch.stack(is_kept).all())",
    ]
    other = make_sample(trial.recipe, sample.seed + 1)
    program = models.program.wrapped("in_sequence", others, protected(body, trial))
    return Observation(program, lambda: [*sample.fresh(), *other.fresh()], lambda count: [*[""] * (count - 1), _KEPT])


def _near_own_size(trial: Trial) -> Verdict:
    verdict = in_sequence_near_own_size(trial, _MOST_CALLS) or Verdict("skipped", outputs.ONLY_OWN_SIZE)
    if verdict.status != "fallback":
        trial.executor.forget_evidence()
    return verdict


def run(trial: Trial) -> Verdict:
    if not trial.recipe.names:
        return not_applicable("it has no input to give new values")
    verdict = outputs.obstacle(trial) or compare(trial, _observe, is_forward_right=True)
    if verdict.cause == outputs.ONLY_OWN_SIZE:
        verdict = _near_own_size(trial)
    if verdict.cause.output == _KEPT:
        # Where the reference itself returns a view of its input, a copy is no fault.
        is_overwritten = verdict.mismatch is not None and not verdict.mismatch.actual
        if is_overwritten:
            return differs(RESULT_OVERWRITTEN, "bool(out[-1])", False, True)
        return not_applicable("the reference returns a view of its input, and the candidate a copy")
    if verdict.failed and verdict.cause != RESULT_OVERWRITTEN:
        return replace(verdict, cause=verdict.cause.under("on a later call"))
    return verdict


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    # What a shipped model may lose is known for one call, and not for a sequence of them.
    if not subject.space.task.is_shipped:
        yield planner.repeatable()


SPEC = CheckSpec("sequence", order=210, cost=60, traces=True, for_subjects=True, one_in=20)
CHECK = Check(SPEC, run, variations=variations, on_examples=False)
