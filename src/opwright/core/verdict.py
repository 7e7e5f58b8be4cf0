"""What a judge or a check concludes about one case."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from opwright.core.cause import NO_CAUSE, NOT_APPLICABLE, Cause
from opwright.core.result import Stage, Status, Timing


@dataclass(frozen=True)
class Mismatch:
    """An observation that differs from what it should be, in terms that a script can repeat."""

    #: Python source for the observation, over the program's inputs and its outputs `out`.
    probe: str
    #: NumPy arrays of one shape, or plain values that are compared with `==`.
    actual: Any
    expected: Any
    #: For arrays: the largest acceptable error of each element, and the element that is worst.
    allowed: Any = None
    index: tuple[int, ...] = ()
    #: Source for the expected value, where it depends on the outputs and so cannot be a literal.
    expected_probe: str | None = None
    #: Definitions that the probes need.
    helpers: str = ""
    #: For arrays: which elements are wrong.
    wrong: Any = None
    #: `expected_probe` reads `plain`, the outputs of the run before the last.
    uses_plain_run: bool = False
    #: Statements that a script runs before the call.
    setup: str = ""

    def with_literal_expectation(self) -> Mismatch:
        """For a script that cannot repeat the plain run, and so quotes what it gave."""
        return replace(self, expected_probe=None, uses_plain_run=False) if self.uses_plain_run else self


@dataclass(frozen=True)
class Verdict:
    status: Status
    cause: Cause = NO_CAUSE
    #: This case's particulars.
    detail: str = ""
    mismatch: Mismatch | None = None
    stage: Stage | None = None
    #: The exception behind this verdict, if there was one.
    error: BaseException | None = None
    #: The fault is that the call returned.
    should_have_raised: bool = False
    #: The share of its bound that the answer used, where that was measured.
    nearness: float | None = None
    #: Remarks on how the case was judged.
    notes: tuple[str, ...] = ()
    #: As in `Result`.
    limits: tuple[str, ...] = ()
    diagnosis: str = ""
    lost_bits: int = 0
    vacuous: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    left_to_torch: tuple[str, ...] = ()
    timing: Timing | None = None
    #: The sample that was run, where that is not the case's own, and the tensors beside it, such as cotangents.
    sample: Any = None
    other_inputs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return self.status == "fail"

    @property
    def applies(self) -> bool:
        return self.cause.code != NOT_APPLICABLE.code

    @property
    def message(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else str(self.cause)


class EarlyVerdict(Exception):
    """Ends a check early with a verdict, such as when the code under test raises."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.message)
        self.verdict = verdict


PASS = Verdict("pass")


def not_applicable(reason: str) -> Verdict:
    """The check turns out to have nothing to say about this case. It is stored as skipped, with the reason."""
    return Verdict("skipped", NOT_APPLICABLE.of(reason=reason))


def differs(cause: Cause, probe: str, actual: Any, expected: Any) -> Verdict:
    """A failure over plain values such as shapes, dtypes and flags."""
    return Verdict("fail", cause, f"expected {expected}, got {actual}", Mismatch(probe, actual, expected))


def first_problem(verdicts: Iterable[Verdict]) -> Verdict:
    """The first failure, else the first verdict that is not a pass, else a pass."""
    doubt = PASS
    for verdict in verdicts:
        if verdict.failed:
            return verdict
        if doubt.status == "pass":
            doubt = verdict
    return doubt
