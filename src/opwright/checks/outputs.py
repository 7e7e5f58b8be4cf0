"""`outputs`: a candidate returns what its reference does, and writes to the same inputs and buffers."""

from collections.abc import Iterator

from opwright.checks._check import Check
from opwright.checks._comparison import Observation, compare, protected
from opwright.checks._models import Models, subject_of
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict
from opwright.execution.program import tuple_of
from opwright.subjects.cases import CasePlanner, Params
from opwright.subjects.subject import Subject


def observe(trial: Trial, models: Models) -> Observation:
    has_effects = "mutation" in trial.backend.capabilities
    inputs, buffers = (trial.recipe.names, models.named(parameters=False)) if has_effects else ((), [])
    body = [
        "torch.manual_seed(0)",
        "with torch.no_grad():",
        f"    out = f({', '.join(trial.recipe.names)})",
        f"return {tuple_of(['*out', *inputs, *[f'*[state[name] for name in {buffers}]'] * bool(buffers)])}",
    ]
    program = models.program.wrapped("observed", (), protected(body, trial))
    return Observation(
        program, trial.sample.fresh, labels, inputs, buffers, not subject_of(trial).space.task.has_candidate
    )


def labels(count: int) -> list[str]:
    return [""] if count == 1 else [f"output {k}" for k in range(count)]


def is_right(trial: Trial) -> bool:
    """Other checks build on this one, and leave its failures for it to report."""
    return compare(trial, observe).status in ("pass", "inconclusive")


def run(trial: Trial) -> Verdict:
    return compare(trial, observe)


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    yield from planner.values() if "values" in subject.binding else ()
    yield from planner.sizes() if "sizes" in subject.binding else ()
    yield from planner.other_axes(subject.binding, subject.dtypes)


SPEC = CheckSpec("outputs", order=200, cost=20, traces=True, for_subjects=True)
CHECK = Check(SPEC, run, variations=variations)
