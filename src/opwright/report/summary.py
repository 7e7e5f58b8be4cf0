"""A run boiled down to counts and groups of failures, in memory that does not grow with the number of results."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from opwright.checks import spec_of
from opwright.core.cause import BROKEN_DECLARATION, INTERNAL_ERROR, NOT_APPLICABLE
from opwright.core.conclusion import RunConclusion, conclude_run
from opwright.core.coverage import Coverage, Rules
from opwright.core.result import FAILURES, Result, RunInfo, Status
from opwright.core.source import Source
from opwright.core.store import load_results, read_run
from opwright.report.pairs import PairReport
from opwright.report.traits import ParameterCounts, shared_traits
from opwright.sources.stored import source_of


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
    #: For generated programs: the operators that each script of the group has.
    scripts: dict[str, str] = field(default_factory=dict)

    def add(self, result: Result) -> None:
        self.counts.add(result)
        if (culprit := result.explanation.culprit) and culprit.family and result.explanation.repro:
            self.scripts.setdefault(result.explanation.repro, culprit.names)
        self.modules.update(dict.fromkeys(result.work.modules))
        if result.smallness < self.example.smallness:
            self.example = result


@dataclass
class Summary:
    info: RunInfo
    #: For each operator, how many results have each status. Expected failures count as "known".
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    groups: dict[tuple[str, ...], Group] = field(default_factory=dict)
    #: What the verdicts come from, by operator or pair. And for `verify`, what else each pair showed.
    coverages: dict[str, Coverage] = field(default_factory=dict)
    pairs: dict[str, PairReport] = field(default_factory=dict)
    #: How many planned cases held nothing to judge.
    not_applicable: int = 0
    #: Why other results were skipped, unsupported or inconclusive: the status, the check and the cause.
    remarks: Counter[tuple[Status, str, str]] = field(default_factory=Counter)
    partial_dtypes: list[Result] = field(default_factory=list)
    #: One message for each operator and check whose declaration, or whose handling by opwright, is broken.
    broken: dict[tuple[str, str], str] = field(default_factory=dict)
    #: Passes on inputs that are not empty, and those of them with evidence of running natively.
    proven: int = 0
    proven_native: int = 0
    #: Operators with a pass whose truth was computed in the case's own dtype.
    narrow_truth: set[str] = field(default_factory=set)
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
    #: The results are those of all the shards that were found, and not of the one that `info` names.
    is_merged: bool = False

    @property
    def totals(self) -> Counter[str]:
        return sum(self.counts.values(), Counter())

    @cached_property
    def source(self) -> Source:
        return source_of(self.info)

    @cached_property
    def rules(self) -> Rules:
        return Rules.of(self.info)

    def is_red(self, result: Result) -> bool:
        return self.rules.is_red(result)

    @property
    def unexpected(self) -> list[Group]:
        return [group for group in self.groups.values() if self.is_red(group.example)]

    @cached_property
    def conclusion(self) -> RunConclusion:
        return conclude_run(self.info, self.coverages, self.gaps, is_merged=self.is_merged)

    @property
    def exit_code(self) -> int:
        return self.conclusion.exit_code

    @property
    def problems(self) -> list[str]:
        """Why the run is not green, in words."""
        problems = []
        failures = [group for group in self.unexpected if group.example.status in FAILURES]
        if count := sum(group.counts.count for group in failures):
            problems.append(f"{counted(count, 'unexpected result')} in {counted(len(failures), 'group')}")
        if count := sum(group.counts.count for group in self.unexpected if group.example.status not in FAILURES):
            problems.append(f"--strict refuses {counted(count, 'result')} that proved nothing")
        explained = {group.example.op for group in self.unexpected} | {op for op, _ in self.broken}
        unproven = [name for name, each in self.conclusion.subjects.items() if each.is_red and name not in explained]
        if unproven and self.source.gives_verdicts:
            problems.append(f"{counted(len(unproven), 'pair')} could not be proven")
        elif unproven:
            problems.append("some of it cannot be run without a GPU")
        return [*problems, *self.conclusion.faults]

    def _cover(self, result: Result) -> None:
        if result.op not in self.coverages:
            self.coverages[result.op] = Coverage(self.rules, is_pair=self.source.gives_verdicts)
            if self.source.gives_verdicts:
                self.pairs[result.op] = PairReport(result.op, self.coverages[result.op])
        self.pairs.get(result.op, self.coverages[result.op]).add(result)

    def _add(self, result: Result) -> None:
        self._cover(result)
        is_limit = not result.binding and result.status in FAILURES
        self.counts[result.op]["known" if result.is_known else "limit" if is_limit else result.status] += 1
        if result.code in (BROKEN_DECLARATION.code, INTERNAL_ERROR.code):
            self.broken.setdefault((result.op, result.cause), f"{result.message} [{result.check}: {result.case}]")
        elif result.status in FAILURES or self.is_red(result):
            self.groups.setdefault(result.group, Group(result)).add(result)
        elif result.code == NOT_APPLICABLE.code:
            self.not_applicable += 1
        elif result.status != "pass" and not result.is_excused and not spec_of(result.check).per_dtype:
            self.remarks[result.status, result.check, result.cause] += 1
        self.programs += bool(result.work.reached)
        self.reached.update(result.work.reached)
        if not self.source.gives_verdicts:
            self.case_notes.update(dict.fromkeys(result.judging.notes))
            self.left_to_torch.update(dict.fromkeys(result.work.left_to_torch))
        if result.probes.support == "partial" and result.status not in FAILURES:
            self.partial_dtypes.append(result)
        if result.binding and self.rules.outcome(result) == "proven":
            self.proven += 1
            self.proven_native += bool(result.native)
            if result.judging.narrow_truth:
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
    summary.pairs = {name: summary.pairs[name] for name in info.pairs if name in summary.pairs}
    summary.groups = dict(sorted(summary.groups.items()))
    for group in summary.groups.values():
        key = group.example.op, group.example.check
        group.tried = tried[key].count
        if not summary.source.is_generated:
            group.traits = shared_traits(group.counts, passed[key], tried[key])
    return summary


def summarise(folder: Path) -> Summary:
    return summarise_results(read_run(folder), lambda: load_results(folder))
