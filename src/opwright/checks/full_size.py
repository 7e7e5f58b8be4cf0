"""`full_size`: a candidate is right at the size of its own example, and how much further its kernels would go."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from opwright.checks import outputs
from opwright.checks._check import Check
from opwright.checks._comparison import compare
from opwright.checks._models import subject_of
from opwright.checks._own_size import at_own_size, own_size_of
from opwright.checks._reach import Reach
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict, not_applicable
from opwright.execution.gpus import is_real_gpu, simulated_gpu_of
from opwright.gpu.faults import Unjudged
from opwright.subjects.cases import CasePlanner
from opwright.subjects.domains import REDRAWN
from opwright.subjects.kinds import Params
from opwright.subjects.space import BEYOND, FULL_LENGTH, OWN, SIZE, VALUES
from opwright.subjects.subject import Subject

#: The share of --timeout that simulating one extent at its full length may take.
_SHARE_OF_TIME = 0.02


def _at_own_size(trial: Trial) -> Verdict:
    found = at_own_size(trial)
    if found.verdict.status != "pass":
        return found.verdict
    if found.gap and not found.note:
        return replace(not_applicable(found.gap), limits=found.limits)
    return replace(found.verdict, notes=(found.note,), limits=found.limits)


def _at_full_length(trial: Trial) -> Verdict:
    """A failure counts only if the same case passes with that extent short, since the others were made small."""
    subject, params = subject_of(trial), trial.recipe.case.params
    own, executor = own_size_of(subject), trial.executor
    long = [
        name for name, extent in subject.space.form.extents.items() if params.get(name) == str(own.length_of(extent))
    ]
    executor.seconds *= _SHARE_OF_TIME
    verdict = compare(trial, outputs.observe)
    if verdict.status in ("fail", "error"):
        short = trial.of_case({name: label for name, label in params.items() if name not in long})
        if compare(short, outputs.observe).status == "pass":
            return compare(trial, outputs.observe)
    if verdict.status == "pass":
        return verdict
    # What that leaves open is told with the run at the example's own size.
    executor.forget_evidence()
    return replace(not_applicable("it is not judged with the other extents so small"), detail=verdict.message)


def _beyond(trial: Trial) -> Verdict:
    limits: tuple[str, ...] = ()
    if simulated_gpu_of(trial.backend.device):
        # A constructor may need the values of parameters that are only reserved.
        with suppress(Unjudged):
            limits = tuple(Reach(trial).limits())
    return replace(not_applicable("it only looks for the sizes at which the kernels would stop"), limits=limits)


def run(trial: Trial) -> Verdict:
    ways = {OWN: _at_own_size, FULL_LENGTH: _at_full_length, BEYOND: _beyond}
    way = ways.get(trial.recipe.case[SIZE])
    return way(trial) if way else not_applicable(f"the case does not say which `{SIZE}` is meant")


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    space, site = subject.space, planner.site
    if site is None:
        return
    if space.examples.scaled:
        yield {SIZE: OWN}
    if is_real_gpu(site.device) or space.task.declared:
        return
    if space.examples.scaled:
        for name, extent in space.form.extents.items():
            if (length := own_size_of(subject).length_of(extent)) != extent.size:
                chosen = {**planner.smaller({name: extent.size}, 0), name: length}
                yield {SIZE: FULL_LENGTH, **planner.params(chosen), VALUES: REDRAWN}
    # Sequences would need lengths of their own at each size.
    has_plain_extents = space.form.extents and not space.form.integers.family
    if site.device != "cpu" and space.task.kernel_use.has_kernel and has_plain_extents:
        yield {SIZE: BEYOND}


SPEC = CheckSpec("full_size", order=225, cost=200, traces=True, for_subjects=True, for_candidates=True)
CHECK = Check(SPEC, run, variations=variations, on_examples=False)
