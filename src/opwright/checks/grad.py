"""`grad`: reverse-mode gradients are right, for random cotangents in any layout."""

from opwright._torch import (
    HAS_KERNEL_SOURCE,
    has_autograd_kernel,
    is_custom_op,
    schema_of,
)
from opwright.checks._check import Check
from opwright.checks._derivatives import DERIVATIVE_VARIATIONS, REVERSE_SCOPE, Differentiable, differentiable_inputs
from opwright.checks._judge_derivative import check_derivative
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Mismatch, Verdict
from opwright.inputs.recipe import Recipe


def _unregistered_autograd(trial: Trial) -> Verdict | None:
    """A kernel that autograd merely sees through works in eager mode by accident, and not once it is compiled."""
    if not is_custom_op(trial.subject) or schema_of(trial.subject) is None or has_autograd_kernel(trial.subject):
        return None
    base = Differentiable.of(trial)
    if not any(out.requires_grad for out in base.eager):
        return None
    trial.run_plain()
    probe = f"{HAS_KERNEL_SOURCE}({schema_of(trial.subject).name!r}, 'Autograd')"
    cause = Cause("no_autograd_kernel", "its output requires grad, but it has no autograd kernel")
    return Verdict("fail", cause, "use torch.library.register_autograd", Mismatch(probe, False, True))


def ways(recipe: Recipe) -> list[str]:
    return [""] if differentiable_inputs(recipe, with_scaled=True) else []


def run(trial: Trial) -> Verdict:
    return _unregistered_autograd(trial) or check_derivative(
        lambda: Differentiable.of(trial, with_scaled=True).derivative("reverse")
    )


SPEC = CheckSpec("grad", order=50, cost=5, uses_transforms=True, item_per_dtype=True)
CHECK = Check(
    SPEC,
    run,
    budget=(9, 100, 2000),
    scope=REVERSE_SCOPE,
    ways=ways,
    crosses=(("dtype", "edge"), ("dtype", "values")),
    varied=(*DERIVATIVE_VARIATIONS, "skewed", "mixed"),
    varied_budget=(3, 36, 600),
    needs=("grad",),
    programs=(4, 24, 96),
)
