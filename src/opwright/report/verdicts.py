"""What a run of `verify` says of each pair: a verdict, and the contract that was observed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rich.text import Text

from opwright.core.case import Case
from opwright.core.cause import (
    BROKEN_DECLARATION,
    INTERNAL_ERROR,
    LEFT_TO_TORCH,
    MEMORY_FAULTS,
    NOT_LOADED,
    NOT_SIMULATED,
    RANDOM_REFERENCE,
)
from opwright.core.names import DTYPES
from opwright.core.result import FATAL, WRONG, Result, Timing
from opwright.core.store import read_results
from opwright.report.summary import Summary, counted
from opwright.report.terminal import group_lines, notices, plain, summary_lines, verdict_line

PairVerdict = Literal["right", "wrong", "fallback", "unproven", "error"]

_STYLES = {"right": "bold green", "unproven": "bold yellow", "fallback": "bold yellow"}
_INPUTS = {
    "special": "NaN and infinities",
    "empty": "empty input",
    "layouts": "{inputs.layout} input",
    "dtypes": "{dtype}",
}


@dataclass
class PairReport:
    """The results of one pair, boiled down."""

    name: str
    statuses: Counter[str] = field(default_factory=Counter)
    #: The causes of its red results by the verdict that each leads to, and of those that proved nothing.
    causes: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    #: For a bad access or an exception: one whole message of its cause, which has the particulars.
    particulars: dict[str, str] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    kernels: dict[str, None] = field(default_factory=dict)
    left_to_torch: dict[str, None] = field(default_factory=dict)
    #: By dtype.
    timings: dict[str, Timing] = field(default_factory=dict)
    proven: int = 0
    #: The evidence of where the examples ran, and of any other case that did not run natively.
    natives: set[bool | None] = field(default_factory=set)
    nearness: float = 0.0
    checks: dict[str, None] = field(default_factory=dict)
    dtypes: dict[str, None] = field(default_factory=dict)
    #: For each extent, the sizes at which the candidate was right.
    sizes: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    kinds: dict[str, None] = field(default_factory=dict)
    #: For each other kind of input, what the candidate did with it.
    outcomes: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    #: For each axis, and "examples": how many cases had each status, and whether a wrong answer there is a failure.
    axes: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    binding: set[str] = field(default_factory=set)

    def add(self, result: Result, is_red: bool) -> None:
        self.statuses[result.status] += 1
        self.axes[result.axis or "examples"][result.status] += 1
        self.binding.update([result.axis or "examples"] * result.binding)
        self.notes.update(dict.fromkeys(result.notes))
        self.kernels.update(dict.fromkeys(result.kernels))
        if not result.axis:
            self.left_to_torch.update(dict.fromkeys(result.left_to_torch))
        self.natives.update([result.native] if not result.axis or result.native is False else [])
        if result.timing:
            self.timings[result.dtype] = result.timing
        if is_red or result.code in (BROKEN_DECLARATION.code, INTERNAL_ERROR.code):
            is_loading = result.code in (NOT_LOADED.code, BROKEN_DECLARATION.code, INTERNAL_ERROR.code)
            cause = result.message if is_loading else result.cause
            blame = f", from {result.culprit.names}" if result.culprit and result.status != "fallback" else ""
            cause += blame
            self.causes[_verdict_of(result)][cause] += 1
            if result.code in MEMORY_FAULTS or result.status == "error":
                self.particulars.setdefault(cause, result.message + blame)
        elif result.code == NOT_SIMULATED.code and result.binding:
            self.causes["unproven"][result.cause] += 1
        elif result.status in ("inconclusive", "skipped", "unsupported") and result.binding:
            self.causes["doubt"][result.cause] += 1
        if result.status == "inconclusive" and not result.axis and result.check == "outputs":
            self.notes[f"an example in {result.dtype} is inconclusive: {result.cause}"] = None
        if result.code == RANDOM_REFERENCE.code and result.binding:
            self.notes["some cases differ, and prove nothing because the reference is random. Try eval mode"] = None
        params = Case.parse(result.case).params
        is_right = result.status == "pass" or (result.status == "fallback" and not is_red)
        if result.axis in _INPUTS:
            outcome = "right" if is_right else "wrong" if result.status in WRONG else _refusal(result)
            self.outcomes[
                _INPUTS[result.axis]
                .replace("{inputs.layout}", params.get("inputs.layout", ""))
                .format(dtype=result.dtype)
            ].add(outcome)
        elif result.status == "unsupported":
            self.outcomes[f"some other {result.axis}" if result.axis else "the scaled-down example"].add(
                _refusal(result)
            )
        elif is_right and not result.empty:
            self.proven += 1
            self.nearness = max(self.nearness, result.nearness or 0)
            self.checks[result.check] = self.dtypes[result.dtype] = None
            self.kinds.update(
                dict.fromkeys(filter(None, [params.get("inputs.values"), params.get("state") and "random parameters"]))
            )
            for name, label in params.items():
                if ".dim" in name or name.startswith("init"):
                    self.sizes[name].add(int(label))

    @property
    def verdict(self) -> PairVerdict:
        red: tuple[PairVerdict, ...] = ("error", "wrong", "fallback", "unproven")
        return next((each for each in red if self.causes.get(each)), "right" if self.proven else "unproven")

    @property
    def reasons(self) -> list[str]:
        keys = ["doubt"] * (self.verdict == "unproven") + ["error", "wrong", "fallback", "unproven"]
        causes = (cause for key in keys for cause, _ in self.causes.get(key, Counter()).most_common())
        return [self.particulars.get(cause, cause) for cause in causes]

    @property
    def _ranges(self) -> list[str]:
        return [
            f"{name} {min(sizes):,} to {max(sizes):,}" if len(sizes) > 1 else f"{name} {min(sizes):,}"
            for name, sizes in self.sizes.items()
        ]

    @property
    def axis_rows(self) -> list[tuple[str, str, str, str]]:
        """The contract as a table: each axis, whether it binds, its results, and where the candidate was right."""
        others = {name for name, seen in self.outcomes.items() if seen - {"inconclusive"} == {"right"}}
        right = {
            "examples": list(self.dtypes),
            "values": list(self.kinds),
            "sizes": sorted(self._ranges),
            "special": others & {_INPUTS["special"]},
            "empty": others & {_INPUTS["empty"]},
            "layouts": {name for name in others if name.endswith(" input")} - {_INPUTS["empty"]},
            "dtypes": others & set(DTYPES),
        }
        return [
            (
                axis,
                "yes" if axis in self.binding else "no",
                ", ".join(f"{count:,} {status}" for status, count in self.axes[axis].most_common()),
                ", ".join(sorted(right.get(axis, ()))) * bool(self.axes[axis]["pass"]),
            )
            for axis in sorted(self.axes, key=lambda axis: [*right, axis].index(axis))
        ]

    @property
    def contract(self) -> str:
        """Such as "right for float32, with x0.dim1 from 1 to 4,099; wrong on transposed input; refuses empty input"."""
        ranges = self._ranges
        parts = (
            [f"right for {', '.join(self.dtypes)}" + f", with {', '.join(sorted(ranges))}" * bool(ranges)]
            if self.verdict == "right"
            else []
        )
        for words, test in (
            ("also right on", lambda seen: seen - {"inconclusive"} == {"right"}),
            ("wrong on", lambda seen: "wrong" in seen),
            ("refuses", lambda seen: "unsupported" in seen and "wrong" not in seen),
            ("leaves to PyTorch", lambda seen: "fallback" in seen),
        ):
            if inputs := [name for name, seen in self.outcomes.items() if test(seen)]:
                parts.append(f"{words} {', '.join(inputs)}")
        return "; ".join(parts) if self.verdict == "right" else ""


def _refusal(result: Result) -> str:
    return "fallback" if result.code == LEFT_TO_TORCH.code else result.status


def _duration(seconds: float) -> str:
    return (
        f"{seconds * 1e6:.3g} us"
        if seconds < 1e-3
        else f"{seconds * 1e3:.3g} ms"
        if seconds < 1
        else f"{seconds:.3g} s"
    )


def _speed(dtype: str, timing: Timing) -> str:
    ours, theirs = (
        f"{_duration(median)} ({_duration(low)} to {_duration(high)})"
        for low, median, high in (timing.candidate, timing.reference)
    )
    ratio = timing.reference[1] / timing.candidate[1]
    return f"{ratio:.2f} times as fast in {dtype}: {ours} against {theirs}, over {timing.calls} calls"


def _verdict_of(result: Result) -> PairVerdict:
    if result.status == "fallback":
        return "fallback"
    if result.status not in WRONG:
        return "error" if result.status == "skipped" else "unproven"
    return "error" if not result.axis and result.status in ("error", *FATAL) else "wrong"


def pair_reports(summary: Summary, results: Iterable[Result]) -> dict[str, PairReport]:
    reports = {name: PairReport(name) for name in summary.info.pairs}
    for result in results:
        reports[result.op].add(result, summary.is_red(result))
    return reports


def _one_pair(report: PairReport, summary: Summary) -> Iterator[Text]:
    reference, candidate = summary.info.pairs[report.name]
    subject = f"{candidate or summary.info.backend} against {reference}"
    yield Text(report.verdict.upper(), _STYLES.get(report.verdict, "bold red")) + plain(f" {subject}", "bold")
    cases = ", ".join(f"{count:,} {status}" for status, count in report.statuses.most_common())
    lines = [("cases", cases)] + [("note", note) for note in report.notes]
    if report.verdict == "right" and report.kernels:
        rest = f"PyTorch still computes {', '.join(report.left_to_torch) or 'nothing'}"
        lines.append(("kernels", f"{', '.join(report.kernels)}. {rest}"))
    if report.verdict == "right" and candidate is None and report.natives - {None} == {True}:
        lines.append(("native", "all of it, with no graph break and no fallback"))
    if report.verdict == "right":
        lines.append(("values", ", ".join(["the examples", *report.kinds])))
        lines.append(
            (
                "bound",
                f"the largest error is {report.nearness:.0%} of what rounding can explain",
            )
        )
        lines.append(("contract", report.contract))
        lines += [("speed", _speed(*each)) for each in report.timings.items()]
    lines += [("why", reason) for reason in report.reasons if report.verdict == "unproven"]
    yield from (plain(f"  {label:<9} {text}") for label, text in lines)


def verify_lines(summary: Summary, reports: dict[str, PairReport], folder: Path | None) -> Iterator[Text]:
    for group in summary.unexpected:
        yield from group_lines(group, summary.info, folder)
        yield Text()
    if len(reports) == 1:
        yield from _one_pair(next(iter(reports.values())), summary)
    else:
        shown = [report for report in reports.values() if report.statuses]
        for report in shown:
            verdict = Text(f"{report.verdict:<9}", _STYLES.get(report.verdict, "bold red"))
            yield verdict + plain(report.name, "bold") + plain(f": {'; '.join(report.reasons) or report.contract}")
        verdicts = Counter(report.verdict for report in shown)
        yield Text(
            f"{counted(len(shown), 'pair')}: "
            + ", ".join(f"{count:,} {each}" for each, count in verdicts.most_common())
        )
    yield from notices(summary)
    yield verdict_line(summary, folder)


def run_lines(summary: Summary, folder: Path) -> Iterable[Text]:
    """The summary of the run in a folder, whichever command made it."""
    if summary.info.pairs:
        return verify_lines(summary, pair_reports(summary, read_results(folder)), folder)
    return summary_lines(summary, folder)


def load_failure(summary: Summary) -> str | None:
    """Why a run's only pair did not load. That is bad usage, and no verdict on the candidate."""
    examples = [group.example for group in summary.unexpected] if len(summary.info.pairs) == 1 else []
    return next((each.message for each in examples if each.code == NOT_LOADED.code), None)
