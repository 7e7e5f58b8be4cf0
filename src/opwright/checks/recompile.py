"""`recompile`: one compiled object stays right as its sizes and Python scalars change, and then on its first input."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opwright.checks import outputs
from opwright.checks._check import Check
from opwright.checks._comparison import Observation, compare
from opwright.checks._models import Models, subject_of
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict, not_applicable
from opwright.execution.program import Source, arguments, literal, tuple_of
from opwright.inputs.choices import Rejected, Replay, Scope
from opwright.inputs.recipe import draw_recipe
from opwright.inputs.sample import Sample, make_sample
from opwright.subjects.cases import CasePlanner, later_calls
from opwright.subjects.graphs import GraphSubject, statements
from opwright.subjects.kinds import Params
from opwright.subjects.subject import Subject


def _later_calls(subject: Subject) -> Iterator[tuple[str, Params]]:
    keeps_sizes = isinstance(subject, GraphSubject) and subject.graph.trusts_its_operands
    return iter(()) if keeps_sizes else later_calls(subject.space)


def _calls(trial: Trial) -> list[tuple[str, Sample]]:
    """Each with the words that name it in a failure."""
    subject, calls = subject_of(trial), [("the first call", trial.sample)]
    dtype = {"dtype": trial.recipe.case["dtype"]} if "dtype" in trial.recipe.choices else {}
    varied = replace(subject, inputs=subject.space)
    for words, params in _later_calls(subject):
        try:
            recipe = draw_recipe(varied, Replay({**dtype, **params}, lenient=True), Scope())
        except Rejected:
            continue
        calls.append((f"a later call with {words}", make_sample(recipe, trial.sample.seed)))
    return [*calls, ("a repeat of the first call", trial.sample)]


def _gains(subject: Subject) -> tuple[float, ...]:
    """A graph takes no Python scalars. So all of the floats in it are scaled by one, as if by a schedule."""
    nodes = subject.graph.nodes if isinstance(subject, GraphSubject) else ()
    has_floats = any(type(leaf) is float for node in nodes for leaf in node.call.leaves())
    return (0.75, 0.5, 0.25) if has_floats else ()


def _observe(trial: Trial, models: Models) -> Observation:
    calls, program = _calls(trial), models.program
    leaves = [sample.recipe.call.leaves() for _, sample in calls]
    numbers = {
        position: f"number{position}"
        for position, values in enumerate(zip(*leaves, strict=True))
        if type(values[0]) in (bool, int, float) and len(set(values)) > 1
    }
    extra = [[literal(own[position]) for position in numbers] for own in leaves]
    if isinstance(trial.op, GraphSubject):
        if gains := _gains(trial.op):
            calls[1:1] = [("a later call with other Python scalars", trial.sample)] * len(gains)
            numbers, extra = {0: "gain"}, [[str(gain)] for gain in (1.0, *gains, *[1.0] * (len(extra) - 1))]
            program = replace(program, body=tuple(statements(trial.op.graph, "gain")))
    else:
        positions = itertools.count()

        def spelt(leaf: Any) -> Any:
            return Source(name) if (name := numbers.get(next(positions))) else leaf

        call = ", ".join(arguments(trial.recipe.call.map(spelt), {}))
        program = replace(program, body=(f"return tuple(flatten(op({call})).values())",))
    names = [[f"{name}_{k}" if k else name for name in trial.recipe.names] for k in range(len(calls))]
    lines = [f"    out += f({', '.join([*tensors, *own])})" for tensors, own in zip(names, extra, strict=True)]
    inputs = [name for tensors in names for name in tensors]
    body = [
        "torch.manual_seed(0)",
        "out = []",
        "with torch.no_grad():",
        *lines,
        f"return {tuple_of(['*out', *inputs])}",
    ]
    program = replace(program, is_reused=True, numbers=tuple(numbers.values()))
    return Observation(
        program.wrapped("in_sequence", inputs[len(names[0]) :], body),
        lambda: [tensor for _, sample in calls for tensor in sample.fresh()],
        lambda count: [calls[k * len(calls) // count][0] for k in range(count)],
        inputs,
    )


def run(trial: Trial) -> Verdict:
    subject = subject_of(trial)
    if not (_gains(subject) or any(_later_calls(subject))):
        return not_applicable("it has no size or Python scalar to change")
    return outputs.obstacle(trial) or compare(trial, _observe)


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    yield from ()


SPEC = CheckSpec("recompile", order=230, cost=60, traces=True, for_subjects=True, for_models=True, one_in=50)
CHECK = Check(SPEC, run, variations=variations, needs=("recompile",))
