"""`dynamic`: one captured graph is right at two shapes, and so is its backward."""

from collections.abc import Iterator
from dataclasses import replace

from opwright.checks._agreement import agree
from opwright.checks._check import Check
from opwright.checks._derivatives import Differentiable, differentiable_inputs
from opwright.checks._judge_derivative import DerivativeJudge, lacking_derivative
from opwright.checks._transforms import under_transform
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.errors import UsageError
from opwright.core.verdict import EarlyVerdict, Verdict, not_applicable
from opwright.execution.program import Program, arguments
from opwright.inputs.choices import Rejected, Replay, Scope
from opwright.inputs.recipe import Recipe, draw_recipe
from opwright.inputs.sample import make_sample
from opwright.inputs.shapes import parse_shape, shape_label


def _grown_params(recipe: Recipe) -> Iterator[dict[str, str]]:
    """Every drawn extent above 1 made larger, then each draw alone, then only leading extents."""
    sized = {
        name: parse_shape(choice.label)
        for name, choice in recipe.choices.items()
        if choice.axis.role in ("shape", "length")
    }
    grown = {name: shape_label(tuple(n + 4 if n > 1 else n for n in shape)) for name, shape in sized.items()}
    yield grown
    yield from ({name: label} for name, label in grown.items())
    yield from ({name: shape_label((shape[0] + 4, *shape[1:]))} for name, shape in sized.items() if shape[:1] > (1,))


def _larger(recipe: Recipe) -> Recipe | None:
    """The same call on larger tensors, if the declaration allows one."""
    for grown in _grown_params(recipe):
        try:
            other = draw_recipe(recipe.op, Replay({**recipe.case.params, **grown}), Scope())
        except (Rejected, UsageError):
            continue
        shapes, other_shapes = ([spec.shape for spec in each.tensors] for each in (recipe, other))
        # Capture treats 0 and 1 as constants.
        alike = [[min(n, 2) for n in shape] for shape in shapes] == [
            [min(n, 2) for n in shape] for shape in other_shapes
        ]
        if alike and shapes != other_shapes and arguments(other.call, {}) == arguments(recipe.call, {}):
            return other
    return None


def ways(recipe: Recipe) -> list[str]:
    if recipe.empty or _larger(recipe) is None:
        return []
    return ["forward", "backward"] if differentiable_inputs(recipe) else ["forward"]


def _after_first_shape(trial: Trial, program: Program) -> Program:
    """Captures at the first shape, with inputs that differ from the second's in nothing else."""
    firsts = [f"first_{name}" for name in trial.recipe.names]
    body = [f"f({', '.join(firsts)})", f"return {program.entry}({', '.join(program.inputs)})"]
    requires_grad = program.requires_grad | {
        f"first_{name}" for name in program.requires_grad if name in trial.recipe.names
    }
    return replace(program.wrapped("second_shape", firsts, body), dynamic=True, requires_grad=requires_grad)


_HOW = "from a graph captured at another shape"


def _forward(trial: Trial, second: Trial) -> Verdict:
    program = _after_first_shape(trial, second.program)
    return agree(
        second,
        second.baseline.outputs,
        second.run(program, [*second.sample.fresh(), *trial.sample.fresh()]).outputs,
        _HOW,
    )


def _backward(trial: Trial, second: Trial) -> Verdict:
    """The forward outputs, then the gradients, from one capture."""
    try:
        gradient = Differentiable.of(second).derivative("reverse")
        judge = DerivativeJudge(gradient)
        expected = judge.eager
    except Exception:
        return _forward(trial, second)  # It has no gradient, or `grad` reports why not.
    inputs = ", ".join(gradient.program.inputs)
    both = gradient.program.wrapped(
        "both", (), [f"return (*{gradient.program.entry}({inputs}), *f({', '.join(trial.recipe.names)}))"]
    )
    outputs = second.run(_after_first_shape(trial, both), [*gradient.fresh(), *trial.sample.fresh()]).outputs
    gradients, forward = outputs[: len(expected)], outputs[len(expected) :]
    if agree(second, second.baseline.outputs, forward, _HOW).failed:
        return _forward(trial, second)  # The simpler program makes the better script.
    return agree(second, expected, gradients, _HOW, judge=judge.verdict)


def run(trial: Trial) -> Verdict:
    larger = _larger(trial.recipe)
    if larger is None or trial.baseline.returns_number:
        return not_applicable("it takes no larger size, or returns a Python number")
    compare = _backward if trial.recipe.via == "backward" and "grad" in trial.backend.capabilities else _forward
    try:
        verdict = compare(trial, Trial(make_sample(larger, trial.sample.seed), trial.executor))
    except EarlyVerdict as raised:
        return under_transform(trial, lacking_derivative(raised.verdict))
    return replace(verdict, mismatch=verdict.mismatch.with_literal_expectation()) if verdict.mismatch else verdict


SPEC = CheckSpec("dynamic", order=130, cost=300, traces=True, compiles=True)
CHECK = Check(
    SPEC,
    run,
    budget=(1, 2, 24),
    scope=Scope(values=("normal",), layouts=("contiguous",), max_size=300),
    ways=ways,
    needs=("dynamic",),
    programs=(1, 3, 12),
)
