"""`gradients`: a candidate's gradients for its inputs and parameters are its reference's, for random cotangents."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from opwright.checks import outputs
from opwright.checks._backward import GRADIENTS, backward_of
from opwright.checks._check import Check
from opwright.checks._comparison import Observation, compare, protected
from opwright.checks._models import Models, subject_of
from opwright.checks._ties import takes_one_of_tied
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict, not_applicable
from opwright.execution.program import tuple_of
from opwright.subjects.cases import CasePlanner
from opwright.subjects.kinds import Params
from opwright.subjects.subject import Subject
from opwright.subjects.tiles import tile_cases

_ONE_OF_TIED = "where elements tie for a maximum, its gradient goes to another of them than the reference's does"


def _observe(trial: Trial, models: Models) -> Observation:
    backward, names = backward_of(trial, models), trial.recipe.names
    body = [*backward.forward, f"grads = {GRADIENTS}", f"return {tuple_of(['*grads', *names])}"]
    program = models.program.wrapped("backward", list(backward.cotangents), protected(body, trial))
    labels = [f"the gradient of {name}" for name in backward.names]
    return Observation(program, partial(backward.tensors, trial), lambda _: labels, names, proof="each that moves")


def run(trial: Trial) -> Verdict:
    verdict = outputs.obstacle(trial) or compare(trial, _observe, is_forward_right=True)
    if verdict.failed and subject_of(trial).space.task.has_candidate and takes_one_of_tied(trial, _observe, verdict):
        return replace(not_applicable("the gradient at a tie is a matter of choice"), limits=(_ONE_OF_TIED,))
    return verdict


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    yield from planner.values(smooth=True)
    yield from planner.sequences()
    yield from planner.sizes()
    yield from tile_cases(subject, planner, backward=True)
    yield from planner.layouts()
    yield from planner.modes()


SPEC = CheckSpec("gradients", order=220, cost=60, traces=True, for_subjects=True, backward=True)
CHECK = Check(SPEC, run, variations=variations, needs=("grad",))
