"""A run boiled down to counts and groups of failures, in memory that does not grow with the number of results."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opwright.checks import spec_of
from opwright.core.cause import BROKEN_DECLARATION, INTERNAL_ERROR, NOT_SIMULATED
from opwright.core.result import DOUBTS, FAILURES, Result, RunInfo, Status
from opwright.core.store import read_results, read_run
from opwright.report.traits import ParameterCounts, shared_traits


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass
class Group:
    """Results with one cause."""

    example: Result
    counts: ParameterCounts = field(default_factory=ParameterCounts)
    #: How many cases the same check ran on the same operator, and what only the failing ones share.
    tried: int = 0
    traits: list[str] = field(default_factory=list)

    #: The parts of a model that make the failing calls.
    modules: dict[str, None] = field(default_factory=dict)

    def add(self, result: Result) -> None:
        self.counts.add(result)
        self.modules.update(dict.fromkeys(result.modules))
        if result.smallness < self.example.smallness:
            self.example = result


@dataclass
class Summary:
    info: RunInfo
    #: For each operator, how many results have each status. Expected failures count as "known".
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    groups: dict[tuple[str, ...], Group] = field(default_factory=dict)
    #: Why results were skipped, unsupported or inconclusive: the status, the check and the cause.
    remarks: Counter[tuple[Status, str, str]] = field(default_factory=Counter)
    partial_dtypes: list[Result] = field(default_factory=list)
    #: One message for each operator and check whose declaration, or whose handling by opwright, is broken.
    broken: dict[tuple[str, str], str] = field(default_factory=dict)
    #: Passes on inputs that are not empty, and those of them with evidence of running natively.
    proven: int = 0
    proven_native: int = 0
    #: Operators with a pass whose truth was computed in the case's own dtype.
    narrow_truth: set[str] = field(default_factory=set)
    #: The operators that have such a pass.
    proven_ops: set[str] = field(default_factory=set)
    #: A case that binds could not be simulated.
    needs_gpu: bool = False
    #: What results remark on how they were judged.
    case_notes: dict[str, None] = field(default_factory=dict)
    #: The operators with which PyTorch computed beside the kernels of an --impl.
    left_to_torch: dict[str, None] = field(default_factory=dict)
    #: For `fuzz`: how many programs were run, and the pairs that they reached.
    programs: int = 0
    reached: set[str] = field(default_factory=set)
    #: Shards that are missing or unfinished, and remarks on the files that decide nothing.
    gaps: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def totals(self) -> Counter[str]:
        return sum(self.counts.values(), Counter())

    def is_red(self, result: Result) -> bool:
        if result.expected or (result.status == "fallback" and self.info.allow_fallback):
            return False
        return result.status in FAILURES or (self.info.strict and result.status in DOUBTS)

    @property
    def unexpected(self) -> list[Group]:
        return [group for group in self.groups.values() if self.is_red(group.example)]

    @property
    def problems(self) -> list[str]:
        """Why the run is not green."""
        count = sum(group.counts.count for group in self.unexpected)
        results = f"{counted(count, 'unexpected result')} in {counted(len(self.unexpected), 'group')}"
        return [results] * bool(count) + self.faults

    @property
    def faults(self) -> list[str]:
        """The problems that belong to no one result."""
        info = self.info
        problems = {
            counted(len(info.stale), "stale expectation"): info.stale,
            "--strict refuses untriaged expectations": info.strict and info.untriaged,
            "the selection holds no case" if not self.counts else "nothing passed": not self.proven,
            "nothing was proven of some pairs": self.proven
            and not info.shard
            and self.counts.keys()
            & info.pairs.keys() - self.proven_ops - {group.example.op for group in self.unexpected},
            "some of it cannot be run without a GPU": self.proven and self.needs_gpu,
            "the run did not finish": not info.finished,
            "some cases could not be checked": self.broken,
        }
        return [problem for problem, present in problems.items() if present] + list(self.gaps)

    @property
    def exit_code(self) -> int:
        return 2 if self.broken else 1 if self.problems else 0

    def _add(self, result: Result) -> None:
        known = (
            result.expected
            and bool(result.reason)
            and result.status != "skipped"
            and (result.binding or result.status in FAILURES)
        )
        self.counts[result.op]["known" if known else result.status] += 1
        if result.code in (BROKEN_DECLARATION.code, INTERNAL_ERROR.code):
            self.broken.setdefault((result.op, result.cause), f"{result.message} [{result.check}: {result.case}]")
        elif result.status in FAILURES or self.is_red(result):
            self.groups.setdefault(result.group, Group(result)).add(result)
        elif result.status != "pass" and not result.expected and not spec_of(result.check).per_dtype:
            self.remarks[result.status, result.check, result.cause] += 1
        self.programs += bool(result.reached)
        self.reached.update(result.reached)
        self.needs_gpu |= result.code == NOT_SIMULATED.code and not result.expected
        self.case_notes.update(dict.fromkeys(() if self.info.pairs else result.notes))
        self.left_to_torch.update(dict.fromkeys(() if self.info.pairs else result.left_to_torch))
        if result.support == "partial" and result.status not in FAILURES:
            self.partial_dtypes.append(result)
        right = result.status == "pass" or (result.status == "fallback" and not self.is_red(result))
        if right and result.binding and not result.empty:
            self.proven += 1
            self.proven_ops.add(result.op)
            self.proven_native += bool(result.native)
            if result.narrow_truth:
                self.narrow_truth.add(result.op)


def summarise_results(info: RunInfo, results: Callable[[], Iterable[Result]]) -> Summary:
    """`results` is called twice: once to find the groups, and once to see what sets each apart."""
    summary = Summary(info, notes=info.warnings)
    for result in results():
        summary._add(result)
    tried = {(group.example.op, group.example.check): ParameterCounts() for group in summary.groups.values()}
    passed = {key: ParameterCounts() for key in tried}
    for result in results() if tried else ():
        if (result.op, result.check) in tried and result.status != "skipped":
            tried[result.op, result.check].add(result)
            if result.status == "pass":
                passed[result.op, result.check].add(result)
    summary.groups = dict(sorted(summary.groups.items()))
    for group in summary.groups.values():
        key = group.example.op, group.example.check
        group.tried = tried[key].count
        group.traits = [] if info.fuzzes else shared_traits(group.counts, passed[key], tried[key])
    return summary


def summarise(folder: Path) -> Summary:
    return summarise_results(read_run(folder), lambda: read_results(folder))
