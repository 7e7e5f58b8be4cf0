"""Summing up the probes of one dtype: supported, unsupported, or supported on some paths only."""

from collections.abc import Collection, Iterator, Sequence

import msgspec

from opwright.core.result import BROKEN_DECLARATION, Result, Status, Support

_RAN = ("pass", "fallback", "inconclusive", "fail")
_LOST = ("crash", "timeout")


def summarise_probes(probes: Sequence[Result], declared: Collection[str]) -> Iterator[Result]:
    # A declaration need not be able to build its inputs in a dtype that it never claimed.
    probes = [probe for probe in probes if probe.dtype in declared or probe.cause != BROKEN_DECLARATION]
    for dtype in dict.fromkeys(probe.dtype for probe in probes):
        summary = _summarise([probe for probe in probes if probe.dtype == dtype], dtype in declared)
        yield msgspec.structs.replace(summary, declared=dtype in declared)


def _summarise(probes: Sequence[Result], declared: bool) -> Result:
    # An empty input or a single element often returns before any kernel is chosen, so it proves nothing.
    telling = [probe for probe in probes if not probe.empty]
    telling = [probe for probe in telling if probe.size > 1] or telling
    ran = [probe for probe in telling if probe.status in _RAN]
    raised = [probe for probe in telling if probe.status in ("error", "unsupported")]

    def summary(example: Result, support: Support | None, status: Status, cause: str, detail: str = "") -> Result:
        # Not running a dtype that the declaration never claimed is no surprise, even under --strict.
        unclaimed = not declared and support != "partial" and status in ("unsupported", "inconclusive")
        message = f"{cause}: {detail}" if detail else cause
        return msgspec.structs.replace(
            example, support=support, status=status, cause=cause, message=message, expected=unclaimed, empty=False
        )

    for probe in probes:
        if probe.status in _LOST:
            return summary(probe, "partial" if ran else "unsupported", probe.status, probe.cause)
    faults = [probe for probe in raised if probe.status == "error"] if declared else []
    status: Status = "error" if faults else "unsupported"
    if raised:
        failing = (faults or raised)[0]
        if not ran:
            return summary(failing, "unsupported", status, "the dtype is unsupported", failing.message)
        detail = f"works on {ran[0].case}, but on {failing.case} it raises {failing.message}"
        return summary(failing, "partial", status, "the dtype is partly supported", detail)
    for probe in ran:
        if probe.status in ("fail", "fallback"):
            worst = next((each for each in ran if each.status == "fail"), probe)
            return msgspec.structs.replace(worst, support="wrong" if worst.status == "fail" else "fallback")
    if not ran:
        return (
            (telling or probes)[0]
            if (telling or probes)[0].status == "skipped"
            else summary(probes[0], None, "skipped", "every probe is empty")
        )
    support: Support = "native" if all(probe.native for probe in ran) else "supported"
    proven = [probe for probe in ran if probe.status == "pass"]
    if not proven:
        return summary(ran[0], support, "inconclusive", ran[0].cause)
    return summary(proven[0], support, "pass", "the dtype is supported")
