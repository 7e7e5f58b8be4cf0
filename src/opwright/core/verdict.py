"""What a judge or a check concludes about one case."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from opwright.core.result import Stage, Status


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


@dataclass(frozen=True)
class Verdict:
    status: Status
    #: What went wrong, in the same words for every case that goes wrong this way.
    cause: str = ""
    #: This case's particulars.
    detail: str = ""
    mismatch: Mismatch | None = None
    stage: Stage | None = None

    @property
    def failed(self) -> bool:
        return self.status == "fail"

    @property
    def message(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


PASS = Verdict("pass")
#: The check turns out to have nothing to say about this case. No result is recorded.
NOT_APPLICABLE = Verdict("skipped", "not applicable")


def differs(cause: str, probe: str, actual: Any, expected: Any) -> Verdict:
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
