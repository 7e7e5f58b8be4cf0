"""Summing up the probes of one dtype: supported, unsupported, or supported on some paths only."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from opwright.core.cause import BROKEN_DECLARATION, NOT_APPLICABLE, OUT_OF_MEMORY, Cause
from opwright.core.result import FATAL, Probes, Result, Status, Support

_RAN = ("pass", "fallback", "inconclusive", "fail")
_SUPPORTED = Cause("dtype_supported", "the dtype is supported")
_PARTLY_SUPPORTED = Cause("dtype_partly_supported", "the dtype is partly supported")
_UNSUPPORTED = Cause("dtype_unsupported", "the dtype is unsupported")
_ALL_EMPTY = Cause("all_probes_empty", "every probe is empty")


def summarise_probes(probes: Sequence[Result], declared: Collection[str]) -> Iterator[Result]:
    # A declaration need not be able to build its inputs in a dtype that it never claimed.
    probes = [probe for probe in probes if probe.dtype in declared or probe.code != BROKEN_DECLARATION.code]
    for dtype in dict.fromkeys(probe.dtype for probe in probes):
        own = [probe for probe in probes if probe.dtype == dtype]
        summary = _summarise([probe for probe in own if probe.code != NOT_APPLICABLE.code] or own, dtype in declared)
        yield replace(summary, probes=replace(summary.probes, declared=dtype in declared))


def _cause_of(probe: Result) -> Cause:
    return Cause(probe.code, "{text}").of(text=probe.cause)


def _summarise(probes: Sequence[Result], declared: bool) -> Result:
    # An empty input or a single element often returns before any kernel is chosen, so it proves nothing.
    informative = [probe for probe in probes if not probe.inputs.empty]
    informative = [probe for probe in informative if probe.inputs.size > 1] or informative
    ran = [probe for probe in informative if probe.status in _RAN]
    raised = [probe for probe in informative if probe.status in ("error", "unsupported")]

    def summary(example: Result, support: Support | None, status: Status, cause: Cause, detail: str = "") -> Result:
        unclaimed = not declared and support != "partial" and status in ("unsupported", "inconclusive")
        found, inputs = Probes(support, is_unclaimed=unclaimed), replace(example.inputs, empty=False)
        return example.concluding(status, cause, detail, probes=found, inputs=inputs)

    for probe in probes:
        if probe.status in FATAL:
            return summary(probe, "partial" if ran else "unsupported", probe.status, _cause_of(probe))
    # Without all of its probes, a dtype could be called supported on every path.
    if exhausted := next((probe for probe in probes if probe.code == OUT_OF_MEMORY.code), None):
        return exhausted
    faults = [probe for probe in raised if probe.status == "error"] if declared else []
    status: Status = "error" if faults else "unsupported"
    if raised:
        failing = (faults or raised)[0]
        if not ran:
            return summary(failing, "unsupported", status, _UNSUPPORTED, failing.message)
        detail = f"works on {ran[0].case}, but on {failing.case} it raises {failing.message}"
        return summary(failing, "partial", status, _PARTLY_SUPPORTED, detail)
    for probe in ran:
        if probe.status in ("fail", "fallback"):
            worst = next((each for each in ran if each.status == "fail"), probe)
            return replace(worst, probes=Probes("wrong" if worst.status == "fail" else "fallback"))
    if not ran:
        return (
            (informative or probes)[0]
            if (informative or probes)[0].status == "skipped"
            else summary(probes[0], None, "skipped", _ALL_EMPTY)
        )
    support: Support = "native" if all(probe.native for probe in ran) else "supported"
    proven = [probe for probe in ran if probe.status == "pass"]
    if not proven:
        return summary(ran[0], support, "inconclusive", _cause_of(ran[0]))
    return summary(proven[0], support, "pass", _SUPPORTED)
