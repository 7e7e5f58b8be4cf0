"""What ends a watched run early. Neither is an `Exception`, so a candidate's own `except` does not hide it."""

from opwright.core.cause import NOT_SIMULATED, Cause
from opwright.core.verdict import Verdict

_OUTSIDE = "{kernel} {verb} out of bounds of {argument} at {place}"
OUT_OF_BOUNDS = Cause("out_of_bounds", _OUTSIDE)
#: A read between the elements of a strided tensor stays inside its memory, and spoils only the answer.
GAP_READ = Cause("gap_read", _OUTSIDE)
UNWRITTEN_READ = Cause("unwritten_read", "{kernel} reads memory that nothing wrote through {argument} at {place}")
RACE = Cause("race", "{kernel} has a race between programs on {argument} at {place}")
DEVICE_ASSERT = Cause("device_assert", "{kernel} breaks its own assumption at {place}")
UNWRITTEN_OUTPUT = Cause("unwritten_output", "an output is partly unwritten{writer}")
STRAY_WRITE = Cause("stray_write", "it writes {side} {tensor}")
NEVER_ENDS = Cause("never_ends", "{kernel} never leaves its loop at {place}")
MAY_NEVER_END = Cause("may_never_end", "{kernel} had not left its loop at {place} when the simulation ran out of time")
TOO_MUCH_WORK = Cause("too_much_to_simulate", "the case is too large to simulate")


class KernelFault(BaseException):
    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(f"{cause}: {detail}")
        self.verdict = Verdict("fail", cause, detail)


class CannotSimulate(BaseException):
    def __init__(self, reason: str | Cause) -> None:
        cause = NOT_SIMULATED.of(reason=reason) if isinstance(reason, str) else reason
        super().__init__(str(cause))
        self.verdict = Verdict("inconclusive", cause)
