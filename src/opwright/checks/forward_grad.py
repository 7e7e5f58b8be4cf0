"""`forward_grad`: forward-mode derivatives are right."""

from opwright.checks._check import Check
from opwright.checks._derivatives import DERIVATIVE_VARIATIONS, FORWARD_SCOPE, Differentiable, if_differentiable
from opwright.checks._judge_derivative import check_derivative
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict


def run(trial: Trial) -> Verdict:
    return check_derivative(lambda: Differentiable.of(trial).derivative("dual"))


SPEC = CheckSpec("forward_grad", order=90, cost=5, uses_transforms=True)
CHECK = Check(
    SPEC,
    run,
    budget=(3, 30, 800),
    scope=FORWARD_SCOPE,
    ways=if_differentiable,
    crosses=(("dtype", "values"),),
    varied=DERIVATIVE_VARIATIONS,
    varied_budget=(1, 14, 300),
    needs=("grad", "eager"),
)
