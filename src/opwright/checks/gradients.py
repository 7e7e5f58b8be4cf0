"""`gradients`: a candidate's gradients for its inputs and parameters are its reference's, for random cotangents."""

from collections.abc import Iterator
from functools import partial

from opwright.checks import outputs
from opwright.checks._backward import GRADIENTS, backward_of
from opwright.checks._check import Check
from opwright.checks._comparison import Observation, compare, protected
from opwright.checks._models import Models
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict
from opwright.execution.program import tuple_of
from opwright.subjects.cases import CasePlanner, Params
from opwright.subjects.subject import Subject


def _observe(trial: Trial, models: Models) -> Observation:
    backward, names = backward_of(trial, models), trial.recipe.names
    body = [*backward.forward, f"grads = {GRADIENTS}", f"return {tuple_of(['*grads', *names])}"]
    program = models.program.wrapped("backward", list(backward.cotangents), protected(body, trial))
    labels = [f"the gradient of {name}" for name in backward.names]
    return Observation(program, partial(backward.tensors, trial), lambda _: labels, names, proof="each that moves")


def run(trial: Trial) -> Verdict:
    return outputs.obstacle(trial) or compare(trial, _observe, is_forward_right=True)


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    yield from planner.values(smooth=True)
    yield from planner.sizes()
    yield from planner.layouts()
    yield from planner.modes()


SPEC = CheckSpec("gradients", order=220, cost=60, traces=True, for_subjects=True, backward=True)
CHECK = Check(SPEC, run, variations=variations, needs=("grad",))
