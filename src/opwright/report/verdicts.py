"""The verdicts of `verify` for the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.text import Text

from opwright.core.conclusion import Conclusion
from opwright.core.result import Timing
from opwright.report.pairs import PairReport
from opwright.report.summary import Summary, counted
from opwright.report.terminal import group_lines, notices, plain, summary_lines, verdict_line

_STYLES = {"right": "bold green", "unproven": "bold yellow", "fallback": "bold yellow"}


def qualifier(conclusion: Conclusion) -> str:
    """What a headline adds to the verdict."""
    if conclusion.known and not conclusion.is_red:
        return "as expected"
    if conclusion.verdict == "right" and conclusion.limits:
        return f"with {counted(len(conclusion.limits), 'limit')}"
    return ""


def in_a_line(report: PairReport, conclusion: Conclusion) -> str:
    """The causes of a verdict, or else what was right and what was not."""
    if conclusion.verdict != "right":
        return "; ".join([*conclusion.causes, *(f"known: {reason}" for reason in conclusion.known)])
    return f"{report.contract}. Limits: {'; '.join(conclusion.limits)}" if conclusion.limits else report.contract


def _duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} us"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def _speed(dtype: str, timing: Timing) -> str:
    ours, theirs = (
        f"{_duration(median)} ({_duration(low)} to {_duration(high)})"
        for low, median, high in (timing.candidate, timing.reference)
    )
    ratio = timing.reference[1] / timing.candidate[1]
    return f"{ratio:.2f} times as fast in {dtype}: {ours} against {theirs}, over {timing.calls} calls"


def _evidence(report: PairReport, *, has_candidate: bool) -> Iterator[tuple[str, str]]:
    if report.kernels:
        rest = f"PyTorch still computes {', '.join(report.left_to_torch) or 'nothing'}"
        yield "kernels", f"{', '.join(report.kernels)}. {rest}"
    if not has_candidate and report.natives - {None} == {True}:
        yield "native", "all of it, with no graph break and no fallback"
    yield "values", ", ".join(["the examples", *report.kinds])
    if not report.coverage.lost_bits:
        yield "bound", f"the largest error is {report.nearness:.0%} of what rounding can explain"
    yield "contract", report.contract
    yield from (("speed", _speed(*each)) for each in report.timings.items())


def _one_pair(report: PairReport, summary: Summary) -> Iterator[Text]:
    reference, candidate = summary.info.pairs[report.name]
    conclusion = summary.conclusion.subjects[report.name]
    subject = ", ".join(
        filter(None, [f" {candidate or summary.info.backend} against {reference}", qualifier(conclusion)])
    )
    yield Text(conclusion.verdict.upper(), _STYLES.get(conclusion.verdict, "bold red")) + plain(subject, "bold")
    lines = [("cases", ", ".join(f"{count:,} {status}" for status, count in summary.counts[report.name].most_common()))]
    lines += [("note", note) for note in report.notes if not any(note in limit for limit in conclusion.limits)]
    if conclusion.verdict == "right":
        lines += _evidence(report, has_candidate=candidate is not None)
    elif not summary.unexpected or conclusion.verdict == "unproven":
        lines += [("why", cause) for cause in conclusion.causes]
    lines += [("known", reason) for reason in conclusion.known]
    lines += [("limit", limit) for limit in conclusion.limits]
    yield from (plain(f"  {label:<9} {text}") for label, text in lines)


def _many_pairs(summary: Summary) -> Iterator[Text]:
    conclusions = summary.conclusion.subjects
    for name, report in summary.pairs.items():
        conclusion = conclusions[name]
        mark = Text(f"{conclusion.verdict:<9}", _STYLES.get(conclusion.verdict, "bold red"))
        yield mark + plain(name, "bold") + plain(f": {in_a_line(report, conclusion)}")
    counts = []
    for verdict, count in Counter(each.verdict for each in conclusions.values()).most_common():
        limited = sum(bool(each.limits) for each in conclusions.values() if each.verdict == verdict == "right")
        counts.append(f"{count:,} {verdict} ({limited:,} with limits)" if limited else f"{count:,} {verdict}")
    yield Text(f"{counted(len(conclusions), 'pair')}: {', '.join(counts)}")


def _verify_lines(summary: Summary, folder: Path | None) -> Iterator[Text]:
    for group in summary.unexpected:
        yield from group_lines(group, summary.info, folder)
        yield Text()
    if len(summary.info.pairs) == len(summary.pairs) == 1:
        yield from _one_pair(next(iter(summary.pairs.values())), summary)
    else:
        yield from _many_pairs(summary)
    yield from notices(summary)
    yield verdict_line(summary, folder)


def run_lines(summary: Summary, folder: Path | None) -> Iterable[Text]:
    """The summary of a run, whichever command made it."""
    return _verify_lines(summary, folder) if summary.source.gives_verdicts else summary_lines(summary, folder)
