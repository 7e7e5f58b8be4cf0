"""`second_grad`: derivatives of derivatives are right, in each order of modes that PyTorch supports."""

from dataclasses import replace

import torch

from opwright.checks._check import Check
from opwright.checks._derivatives import (
    DERIVATIVE_VARIATIONS,
    FORWARD_SCOPE,
    NESTABLE,
    Differentiable,
    Mode,
    differentiable_inputs,
)
from opwright.checks._judge_derivative import check_derivative
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict
from opwright.inputs.recipe import Recipe

#: The inner mode, then the outer.
_MODES: dict[str, tuple[Mode, Mode]] = {
    "reverse-over-reverse": ("reverse", "reverse"),
    "forward-over-reverse": ("reverse", "dual"),
    "forward-over-forward": ("forward", "forward"),
}


def ways(recipe: Recipe) -> list[str]:
    nestable = all(spec.layout in NESTABLE for spec in recipe.tensors)
    return [
        way for way, modes in _MODES.items() if differentiable_inputs(recipe) and (nestable or "forward" not in modes)
    ]


def run(trial: Trial) -> Verdict:
    inner, outer = _MODES[trial.recipe.via]
    return check_derivative(lambda: Differentiable.of(trial).derivative(inner, again=outer).derivative(outer))


SPEC = CheckSpec("second_grad", order=100, cost=10, uses_transforms=True)
CHECK = Check(
    SPEC,
    run,
    budget=(4, 44, 900),
    # Half types keep too few digits through two derivatives to judge them.
    scope=replace(FORWARD_SCOPE, dtypes=(torch.float32, torch.float64, torch.complex128), max_size=130),
    ways=ways,
    first=(("via", "float32", "values"),),
    crosses=(("via", "dtype", "values"),),
    varied=DERIVATIVE_VARIATIONS,
    varied_budget=(0, 10, 300),
    needs=("grad", "eager"),
)
