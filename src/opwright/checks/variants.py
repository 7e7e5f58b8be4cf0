"""`variants`: the method, operator, in-place form and aliases agree with the function, gradients too."""

from dataclasses import replace

import torch

from opwright.checks._agreement import agree
from opwright.checks._check import ORDINARY, Check
from opwright.checks._derivatives import Differentiable, differentiable_inputs
from opwright.checks._judge_derivative import DerivativeJudge, lacking_derivative
from opwright.checks._spellings import Spelling, spellings
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import EarlyVerdict, Verdict, not_applicable
from opwright.execution.program import Program, returning, tuple_of
from opwright.inputs.choices import Scope
from opwright.inputs.recipe import Recipe

_GRAD = "+grad"


def ways(recipe: Recipe) -> list[str]:
    names = list(spellings(recipe))
    return names + [name + _GRAD for name in names if differentiable_inputs(recipe)]


def _program(trial: Trial, spelling: Spelling, with_grad: bool) -> Program:
    expression = spelling.spell(trial.programs.arguments)
    if not spelling.in_place:
        return trial.programs.with_body(
            returning(expression, trial.baseline.result, trial.recipe.mutated), **spelling.names
        )
    # What matters is what the input holds afterwards. Autograd forbids writing to a leaf.
    target = trial.programs.arguments[0]
    copy = [f"{target} = {target}.clone()"] if with_grad else []
    return trial.programs.with_body([*copy, expression, f"return {tuple_of([target, *trial.recipe.mutated])}"])


def _fits_in_place(trial: Trial) -> bool:
    first, result = trial.recipe.call.args[0], trial.baseline.result
    fits = isinstance(result, torch.Tensor) and (tuple(result.shape), result.dtype) == (first.shape, first.dtype)
    return fits and "mutation" in trial.backend.capabilities


def _gradients_agree(trial: Trial, program: Program, how: str) -> Verdict:
    if "grad" not in trial.backend.capabilities:
        return not_applicable("this backend has no gradients")
    try:
        plain = Differentiable.of(trial).derivative("reverse")
        expected = trial.run(plain.program, plain.fresh()).outputs
    except EarlyVerdict:
        return not_applicable("the function itself has no gradient here, which `grad` reports")
    variant = replace(plain.program, body=program.body, names={**plain.program.names, **program.names})
    actual = trial.run(variant, plain.fresh()).outputs
    return agree(trial, expected, actual, how, judge=DerivativeJudge(plain).verdict)


def run(trial: Trial) -> Verdict:
    name, with_grad = trial.recipe.via.removesuffix(_GRAD), trial.recipe.via.endswith(_GRAD)
    spelling = spellings(trial.recipe)[name]
    if spelling.in_place and not _fits_in_place(trial):
        return not_applicable("the result does not fit in place")
    program, how = _program(trial, spelling, with_grad), f"from the {name.replace('_', '-')} form"
    try:
        if with_grad:
            return _gradients_agree(trial, program, how)
        plain = trial.run_plain()
        return agree(trial, plain, trial.run(program, trial.sample.fresh()).outputs, how)
    except EarlyVerdict as raised:
        if isinstance(raised.verdict.error, TypeError) and not spelling.names:
            return not_applicable("PyTorch's other spelling does not take these arguments")
        return lacking_derivative(raised.verdict)


SPEC = CheckSpec("variants", order=80, uses_transforms=True)
CHECK = Check(
    SPEC,
    run,
    budget=(8, 40, 800),
    scope=Scope(values=(*ORDINARY, "nan", "zeros"), max_size=1100),
    ways=ways,
    about_torch_itself=True,
)
