"""`overwrite`: if an input is overwritten before backward, a compiled program raises or still gives the gradient."""

from collections.abc import Iterator
from functools import partial

from opwright.checks import gradients
from opwright.checks._backward import GRADIENTS, backward_of
from opwright.checks._check import Check
from opwright.checks._comparison import Observation, compare
from opwright.checks._models import Models
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict, not_applicable
from opwright.subjects.cases import CasePlanner
from opwright.subjects.kinds import Params
from opwright.subjects.subject import Subject

_MOST_INPUTS, _UNDISTURBED = 3, "an undisturbed call"


def _observe(trial: Trial, models: Models) -> Observation:
    backward, names = backward_of(trial, models), ", ".join(trial.recipe.names)
    targets = [name for name, each in zip(trial.recipe.names, trial.sample.fresh(), strict=True) if all(each.stride())]
    targets = targets[:_MOST_INPUTS]
    body = [
        f"def gradients(overwritten, {names}):",
        *(f"    {line}" for line in backward.forward),
        "    if overwritten is not None:",
        f"        [{', '.join(targets)}][overwritten].detach().zero_()",
        f"    return {GRADIENTS}",
        f"results = [gradients(None, *[each.clone() for each in [{names}]])]",
        f"for overwritten in range({len(targets)}):",
        "    try:",
        f"        results.append(gradients(overwritten, *[each.clone() for each in [{names}]]))",
        "    except RuntimeError:  # To refuse is as good as to be right.",
        "        results.append(results[0])",
        "return tuple(gradient for result in results for gradient in result)",
    ]
    program = models.program.wrapped("backward", list(backward.cotangents), body)
    labels = [_UNDISTURBED] * len(backward.names)
    labels += [
        f"the gradient of {of}, if {name} is overwritten before backward" for name in targets for of in backward.names
    ]
    return Observation(program, partial(backward.tensors, trial), lambda _: labels)


def run(trial: Trial) -> Verdict:
    if not trial.recipe.names:
        return not_applicable("it has no input to overwrite")
    verdict = compare(trial, _observe)
    has_raised = verdict.status in ("error", "unsupported")
    if verdict.cause.output == _UNDISTURBED or (has_raised and gradients.run(trial).status != "pass"):
        return not_applicable("it goes wrong with no overwriting too, which `gradients` reports")
    return verdict


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    yield from ()


SPEC = CheckSpec(
    "overwrite", order=225, cost=60, traces=True, for_subjects=True, backward=True, for_models=True, one_in=10
)
CHECK = Check(SPEC, run, variations=variations, needs=("grad",))
