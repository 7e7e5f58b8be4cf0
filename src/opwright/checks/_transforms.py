"""What an error means when a call that works plainly is run under vmap, fake tensors or graph capture."""

import re
from dataclasses import replace

from opwright._torch import is_custom_op
from opwright.checks._trial import Trial
from opwright.core.verdict import Verdict

_NEEDS_DATA = re.compile(
    r"data[- _]?dependent|dynamic[ _]?(output[ _]?)?shape|\.item\(\)|_local_scalar_dense|batching rule not implemented"
    r"|vmap: (we do not|it is not possible|called random)|When vmap-ing|Cannot access data pointer",
    re.IGNORECASE,
)
_TOUCHES_DATA = re.compile(r"tensor subclasses|data pointer")


def under_transform(trial: Trial, verdict: Verdict, *, traced: bool = True) -> Verdict:
    """A plain function never promised to work under a transform, and no operator can read values that are absent."""
    if is_custom_op(trial.subject) and traced and _TOUCHES_DATA.search(verdict.message):
        # Its fake kernel and its backward are traced whenever it is compiled.
        return replace(verdict, status="error")
    if verdict.status == "error" and (trial.users_own or _NEEDS_DATA.search(verdict.message)):
        return replace(verdict, status="unsupported")
    return verdict
