"""A result as one flat line of results.jsonl. docs/formats.md describes each field."""

import msgspec
from msgspec.structs import asdict

from opwright.core.cause import CODES_BY_STORED_TEXT
from opwright.core.result import (
    Culprit,
    ErrorMap,
    Expectation,
    Explanation,
    InputSizes,
    Judging,
    Probes,
    Result,
    Stage,
    Status,
    Support,
    Timing,
    Work,
    not_binding,
)


class Row(msgspec.Struct, frozen=True, kw_only=True):
    op: str
    case: str
    check: str
    backend: str
    dtype: str
    status: Status
    message: str = ""
    expected: bool = False
    native: bool | None = None
    repro: str | None = None
    no_repro: str = ""
    cause: str = ""
    code: str = ""
    stage: Stage | None = None
    size: int = 0
    extent: int = 0
    empty: bool = False
    narrow_truth: bool = False
    axis: str = ""
    binding: bool = True
    nearness: float | None = None
    notes: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    diagnosis: str = ""
    lost_bits: int = 0
    vacuous: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    left_to_torch: tuple[str, ...] = ()
    timing: Timing | None = None
    support: Support | None = None
    declared: bool = True
    reason: str = ""
    issue: str = ""
    details: tuple[str, ...] = ()
    smallest: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    error_map: ErrorMap | None = None
    culprit: Culprit | None = None
    reached: tuple[str, ...] = ()

    @staticmethod
    def of(result: Result) -> "Row":
        fields = asdict(result)
        for group in ("inputs", "judging", "work", "probes", "explanation"):
            fields |= asdict(fields.pop(group))
        del fields["expectation"], fields["is_unclaimed"]
        return Row(**fields, expected=result.is_excused, reason=result.excuse, issue=result.issue)

    def result(self) -> Result:
        """Fields are passed one by one, because a report reads millions of rows."""
        has_entry = self.expected and self.reason and (self.binding or self.reason != not_binding(self.axis))
        return Result(
            op=self.op,
            case=self.case,
            check=self.check,
            backend=self.backend,
            dtype=self.dtype,
            axis=self.axis,
            binding=self.binding,
            status=self.status,
            message=self.message,
            cause=self.cause,
            code=self.code or CODES_BY_STORED_TEXT.get(self.cause, ""),
            stage=self.stage,
            native=self.native,
            inputs=InputSizes(self.size, self.extent, self.empty),
            judging=Judging(
                self.nearness, self.narrow_truth, self.notes, self.limits, self.diagnosis, self.lost_bits, self.vacuous
            ),
            work=Work(self.kernels, self.left_to_torch, self.timing, self.modules, self.reached),
            probes=Probes(self.support, self.declared, self.expected and self.binding and not self.reason),
            explanation=Explanation(
                self.details, self.smallest, self.error_map, self.culprit, self.repro, self.no_repro
            ),
            expectation=Expectation(self.reason, self.issue) if has_entry else None,
        )
