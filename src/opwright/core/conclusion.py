"""From what a run covered to a verdict, and from verdicts to an exit code. Every report and way in reads these.

docs/verify.md says what `right` promises.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from opwright.core.coverage import AxisCoverage, Coverage, Finding, Outcome, Ruling
from opwright.core.errors import some_of
from opwright.core.names import AXES, SIGNIFICANT_BITS
from opwright.core.result import Judging, Result, RunInfo
from opwright.core.verdict import Verdict

#: Whether the results are all of a run, one shard of it, or what a run that was stopped has left.
Scope = Literal["whole", "shard", "cut"]
TestOutcome = Literal["passed", "failed", "known", "skipped"]

_WORST_FIRST: tuple[Ruling, ...] = ("error", "wrong", "fallback", "unproven")
_LIMITS: dict[Outcome, str] = {
    "failed": "wrong on",
    "refused": "refuses",
    "unexplained": "not judged on",
    "unjudged": "not judged on",
}
#: `modes` is not among them, because most references are the same in both, and so there is nothing to try.
_UNTRIED = {
    "values": "other values",
    "sizes": "other sizes",
    "layouts": "other layouts",
    "special": "NaN and infinities",
    "empty": "empty input",
    "dtypes": "other dtypes",
}
_MOST_NAMED = 8


@dataclass(frozen=True)
class Conclusion:
    verdict: Ruling
    #: Why it is not `right`, and what it leaves open whether or not it is.
    causes: tuple[str, ...]
    limits: tuple[str, ...]
    #: The reasons of the expectations that cover some of the causes.
    known: tuple[str, ...]
    is_red: bool

    @property
    def as_test(self) -> TestOutcome:
        if self.is_red:
            return "failed"
        if self.known:
            return "known"
        return "passed" if self.verdict == "right" else "skipped"


def conclude(coverage: Coverage, scope: Scope = "whole") -> Conclusion:
    findings = [finding for finding, _ in coverage.findings.most_common()]
    has_failed = any(finding.ruling != "unproven" and not finding.known for finding in findings)
    if coverage.is_pair and scope != "shard" and not has_failed:
        findings += (Finding("unproven", gap) for gap in _gaps(coverage, scope))
    findings.sort(key=lambda finding: _WORST_FIRST.index(finding.ruling))
    # An operator of which nothing could be judged is no fault in a run that judged others.
    is_idle = not (coverage.is_pair or coverage.proven or coverage.rules.strict or has_failed)
    causes = [coverage.particulars.get(finding.cause, finding.cause) for finding in findings]
    return Conclusion(
        verdict=findings[0].ruling if findings else "right" if coverage.proven else "unproven",
        causes=tuple(dict.fromkeys(causes if findings or coverage.proven else _why_nothing_passed(coverage))),
        limits=tuple(_limits(coverage, scope, is_stopped=has_failed)) if coverage.is_pair else (),
        known=tuple(dict.fromkeys(finding.known for finding in findings if finding.known)),
        is_red=not is_idle and any(not finding.known for finding in findings),
    )


def conclude_example(verdict: Verdict) -> Conclusion:
    """For a pair whose only case is one example."""
    judging = Judging(vacuous=verdict.vacuous)
    blank = Result(op="", case="", check="", backend="cpu", dtype="", status=verdict.status, judging=judging)
    coverage = Coverage(is_pair=True)
    coverage.add(blank.concluding(verdict.status, verdict.cause, verdict.detail))
    return conclude(coverage)


def _why_nothing_passed(coverage: Coverage) -> list[str]:
    return [doubt for doubt, _ in coverage.doubts.most_common()] or [
        "no case passed" if coverage.statuses else "no case applies"
    ]


def _gaps(coverage: Coverage, scope: Scope) -> Iterator[str]:
    """What a pair with no unexpected failure still lacks."""
    if scope == "cut":
        yield "the run was stopped before all of its cases had run"
        return
    if coverage.has_deferred_failure and not any(axis.binds and axis.has("failed") for axis in coverage.axes.values()):
        yield "its plain call was wrong on a further input, or on one where it had been right before"
    if not coverage.proven:
        # An open finding has named the cause already.
        if all(finding.known for finding in coverage.findings):
            yield from _why_nothing_passed(coverage)
        return
    for name in AXES:
        axis = coverage.axes.get(name)
        if axis is None or not axis.binds or axis.has("proven", "failed", "refused", "unexplained"):
            continue
        # No output has elements on `empty`, and a size or a layout that the reference refuses is no case.
        if name == "values" or axis.has("unjudged") or (axis.has("agreed") and name != "empty"):
            causes = (cause for causes in axis.causes.values() for cause in causes if cause)
            yield f"no case of `{name}` could have failed: {next(causes, 'every input is empty')}"
    for labels in coverage.vacuous.values():
        for label in sorted(labels):
            yield f"no case could have failed in {label}: the answer to other inputs would have passed too"


def _limits_of_axis(axis: AxisCoverage) -> Iterator[str]:
    for outcome, words in _LIMITS.items():
        is_finding = axis.binds and outcome in ("failed", "unexplained")
        if axis.inputs.get(outcome) and not is_finding:
            yield f"{words} {some_of(list(axis.inputs[outcome]), _MOST_NAMED)}"


def _limits(coverage: Coverage, scope: Scope, *, is_stopped: bool) -> Iterator[str]:
    yield from coverage.limits
    for dtype, bits in coverage.lost_bits.items():
        whole = f" of {SIGNIFICANT_BITS[dtype]}" if dtype in SIGNIFICANT_BITS else ""
        yield f"it is the same function, but loses up to {bits}{whole} bits in {dtype}"
    tried = {name: axis for name, axis in coverage.axes.items() if set(axis.causes) != {"dropped"}}
    for name in AXES:
        if name in tried:
            yield from _limits_of_axis(tried[name])
    if scope == "shard":
        yield "these are the cases of one shard only"
    untried = [name for name in _UNTRIED if name not in tried]
    if len(coverage.dtypes) > 1 and "dtypes" in untried:
        # The examples themselves were run in several.
        untried.remove("dtypes")
    if untried and scope == "whole" and not is_stopped:
        yield f"never tried on {', '.join(_UNTRIED[name] for name in untried)}"


@dataclass(frozen=True)
class RunConclusion:
    #: By operator or pair.
    subjects: Mapping[str, Conclusion]
    #: What turns the run red and belongs to no one operator or pair.
    faults: Sequence[str]
    exit_code: int


def scope_of(info: RunInfo, name: str, *, is_merged: bool = False) -> Scope:
    """With `is_merged`, the results are those of every shard."""
    if not (info.finished or name in info.pair_seconds):
        return "cut"
    return "shard" if info.shard and not is_merged else "whole"


def conclude_run(
    info: RunInfo, coverages: Mapping[str, Coverage], gaps: Sequence[str] = (), *, is_merged: bool = False
) -> RunConclusion:
    """`gaps` names the shards or results that are missing."""
    subjects = {
        name: conclude(coverage, "cut" if gaps else scope_of(info, name, is_merged=is_merged))
        for name, coverage in coverages.items()
    }
    is_broken = any(coverage.is_broken for coverage in coverages.values())
    faults = []
    if info.stale:
        faults.append(f"{len(info.stale):,} stale expectation{'' if len(info.stale) == 1 else 's'}")
    if info.strict and info.untriaged:
        faults.append("--strict refuses untriaged expectations")
    if not any(coverage.proven for coverage in coverages.values()):
        has_results = any(coverage.statuses for coverage in coverages.values())
        faults.append("nothing passed" if has_results else "the selection holds no case")
    if not info.finished:
        faults.append("the run did not finish")
    if is_broken:
        faults.append("some cases could not be checked")
    faults += gaps
    is_red = bool(faults) or any(conclusion.is_red for conclusion in subjects.values())
    return RunConclusion(subjects, faults, 2 if is_broken else int(is_red))
