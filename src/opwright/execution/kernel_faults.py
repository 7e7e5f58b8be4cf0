"""The verdict on a run that the GPU's checks have stopped."""

from opwright.core.cause import Cause
from opwright.core.verdict import Verdict
from opwright.gpu.faults import KernelFault, Stopped


def verdict_on(stopped: Stopped) -> Verdict:
    cause = Cause(*stopped.kind).of(**stopped.fields)
    return Verdict("fail" if isinstance(stopped, KernelFault) else "inconclusive", cause, stopped.detail)
