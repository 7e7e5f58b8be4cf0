"""What an error means when a call that works plainly is run under vmap, fake tensors or graph capture."""

from dataclasses import replace

from opwright._torch import is_custom_op, is_plain_function
from opwright.checks._torch_errors import (
    needs_values,
    touches_memory,
)
from opwright.checks._trial import Trial
from opwright.core.verdict import Verdict


def under_transform(trial: Trial, verdict: Verdict, *, traced: bool = True) -> Verdict:
    """A plain function never promised to work under a transform, and no operator can read values that are absent."""
    if is_custom_op(trial.subject) and traced and touches_memory(verdict.error):
        # Its fake kernel and its backward are traced whenever it is compiled.
        return replace(verdict, status="error")
    if verdict.status == "error" and (is_plain_function(trial.subject) or needs_values(verdict.error)):
        return replace(verdict, status="unsupported")
    return verdict
