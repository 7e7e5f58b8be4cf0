"""What the results of one operator or pair showed, in memory that grows only with the number of distinct causes."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from opwright.core.case import Case
from opwright.core.cause import (
    AGREEING,
    AT_FULL_SIZE,
    BROKEN_DECLARATION,
    FORWARD_WRONG,
    INTERNAL_ERROR,
    LEFT_TO_TORCH,
    MEMORY_FAULTS,
    NOT_APPLICABLE,
    NOT_LOADED,
    NOT_RUN,
    NOT_SIMULATED,
    OUT_OF_MEMORY,
    TOO_MUCH_TO_SIMULATE,
)
from opwright.core.result import DOUBTS, FAILURES, FATAL, Result, RunInfo

Ruling = Literal["right", "wrong", "fallback", "unproven", "error"]
Outcome = Literal[
    "proven",  # A pass that could have been a failure.
    "agreed",  # Nothing was amiss, but nothing could have been.
    "failed",
    "refused",
    "unexplained",  # The answers differ, or one is missing, and whose fault that is cannot be told.
    "unjudged",  # The case was valid, and we could not judge it.
    "dropped",
]
EXAMPLES = "examples"
_EXTENT = re.compile(r"x\d+\.(dim\d+|sequences)|init\d+")

_SPECIAL_INPUTS = {"nan": "NaN", "stale_nan": "NaN in elements that the reference never reads"}
_BROKEN = frozenset({BROKEN_DECLARATION.code, INTERNAL_ERROR.code})
#: A doubt whose code is neither here nor in `AGREEING` counts as unexplained, so no new excuse is green.
_UNJUDGED = frozenset(
    {OUT_OF_MEMORY.code, TOO_MUCH_TO_SIMULATE.code, "reference_refuses", "no_kernel", "oracle_lost", "after_hangs"}
)


@dataclass(frozen=True)
class Rules:
    """What a run was told to make of its results."""

    strict: bool = False
    allow_fallback: bool = False

    @staticmethod
    def of(info: RunInfo) -> "Rules":
        return Rules(info.strict, info.allow_fallback)

    def is_failure(self, result: Result) -> bool:
        return result.status in FAILURES and not (result.status == "fallback" and self.allow_fallback)

    def is_red(self, result: Result) -> bool:
        return not result.is_excused and (self.is_failure(result) or (self.strict and result.status in DOUBTS))

    def outcome(self, result: Result) -> Outcome:
        if self.is_failure(result):
            return "failed"
        if result.status in ("pass", "fallback"):
            return "agreed" if result.inputs.empty else "proven"
        if result.status == "unsupported":
            return "refused"
        if result.code in AGREEING:
            return "agreed"
        if result.code in _UNJUDGED:
            return "unjudged"
        return "unexplained" if result.status == "inconclusive" else "dropped"


class Finding(NamedTuple):
    """One reason why a verdict is not `right`."""

    ruling: Ruling
    cause: str
    #: The reason of the expectation that covers it, if one does.
    known: str = ""


@dataclass
class AxisCoverage:
    binds: bool = True
    statuses: Counter[str] = field(default_factory=Counter)
    #: For each outcome, the causes of its cases and the names of their inputs.
    causes: defaultdict[Outcome, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    inputs: defaultdict[Outcome, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))

    def has(self, *outcomes: Outcome) -> bool:
        return any(self.causes.get(outcome) for outcome in outcomes)


@dataclass
class Coverage:
    rules: Rules = field(default_factory=Rules)
    #: A pair owes a pass on each axis. An operator owes only that nothing fails.
    is_pair: bool = False
    statuses: Counter[str] = field(default_factory=Counter)
    findings: Counter[Finding] = field(default_factory=Counter)
    #: For a bad access or an exception: one whole message of its cause, which has the particulars.
    particulars: dict[str, str] = field(default_factory=dict)
    #: Passes that could have been failures, and why the other results that bind were none.
    proven: int = 0
    doubts: Counter[str] = field(default_factory=Counter)
    is_broken: bool = False
    #: The rest is for pairs alone.
    axes: defaultdict[str, AxisCoverage] = field(default_factory=lambda: defaultdict(AxisCoverage))
    #: For each check that has a pass, the outputs that no pass of it proved.
    vacuous: dict[str, set[str]] = field(default_factory=dict)
    #: A check met a wrong plain call, and left it for another to report.
    has_deferred_failure: bool = False
    limits: dict[str, None] = field(default_factory=dict)
    dtypes: set[str] = field(default_factory=set)
    #: By dtype.
    lost_bits: dict[str, int] = field(default_factory=dict)

    def add(self, result: Result) -> None:
        outcome = self.rules.outcome(result)
        self.statuses[result.status] += 1
        if result.binding and outcome == "proven":
            self.proven += 1
        elif result.binding and outcome != "failed":
            self.doubts[result.excuse or result.cause or "every input is empty"] += 1
        self.is_broken |= result.code in _BROKEN
        if result.status != "pass" and (ruling := self._ruling(result, outcome)):
            self._add_finding(result, ruling)
        if self.is_pair and result.code != NOT_RUN.code:
            self._add_to_pair(result, outcome)

    def _ruling(self, result: Result, outcome: Outcome) -> Ruling | None:
        if result.code in _BROKEN:
            return "error"
        # The case might have shown a bad access, which binds on every axis.
        if result.code == TOO_MUCH_TO_SIMULATE.code:
            return "unproven"
        if not result.binding:
            return None
        if outcome == "failed":
            if result.status == "fallback":
                return "fallback"
            return "error" if not result.axis and result.status in ("error", *FATAL) else "wrong"
        if self.rules.is_red(result) or result.is_known or result.code == NOT_SIMULATED.code:
            is_excused = result.is_known and self.is_pair and not self._leaves_open(result, outcome)
            return None if is_excused or result.status == "fallback" else "unproven"
        return "unproven" if self.is_pair and self._leaves_open(result, outcome) else None

    @staticmethod
    def _leaves_open(result: Result, outcome: Outcome) -> bool:
        """Whether this one result keeps a pair from being right, however many others pass."""
        if not result.axis:
            return outcome in ("refused", "unexplained", "unjudged")
        return outcome == "unexplained" or (outcome == "refused" and result.axis == "values")

    def _add_finding(self, result: Result, ruling: Ruling) -> None:
        cause = result.message if result.code in (NOT_LOADED.code, *_BROKEN) else result.cause
        if self.is_pair and result.status == "unsupported":
            cause = f"it refuses {f'some other {result.axis}' if result.axis else 'the example'}: {cause}"
        culprit = result.explanation.culprit
        blame = culprit.origin if culprit and result.status != "fallback" else ""
        cause += blame
        if result.judging.diagnosis:
            self.particulars.setdefault(cause, f"{cause}: {result.judging.diagnosis}")
        elif (
            result.code in (*MEMORY_FAULTS, AT_FULL_SIZE.code, "launch_refused")
            or result.status == "error"
            or (result.status in DOUBTS and not result.stage)
        ):
            self.particulars.setdefault(cause, (result.message or result.cause) + blame)
        known = f"{result.excuse} {result.issue}".rstrip() if result.is_known else ""
        self.findings[Finding(ruling, cause, known)] += 1

    def _add_to_pair(self, result: Result, outcome: Outcome) -> None:
        axis = self.axes[result.axis or EXAMPLES]
        axis.binds &= result.binding
        if outcome != "dropped":
            self.dtypes.add(result.dtype)
        axis.statuses[result.status] += 1
        axis.causes[outcome][result.cause] += 1
        name = _input_of(result)
        if result.code == LEFT_TO_TORCH.code:
            name += ", where it used PyTorch and not its kernel"
        if result.status == "error":
            name += " (it raises)"
        axis.inputs[outcome][name] = None
        if result.status == "pass" and not result.inputs.empty:
            self.vacuous[result.check] = self.vacuous.get(result.check, set(result.judging.vacuous)) & set(
                result.judging.vacuous
            )
        self.has_deferred_failure |= result.binding and result.code == FORWARD_WRONG.code
        self.limits.update(dict.fromkeys(result.judging.limits))
        if result.judging.lost_bits and outcome == "proven":
            self.lost_bits[result.dtype] = max(result.judging.lost_bits, self.lost_bits.get(result.dtype, 0))
        if result.status == "fallback" and outcome != "failed":
            self.limits[f"{result.cause}, which --allow-fallback allows"] = None
        if outcome == "dropped" and result.code not in (NOT_APPLICABLE.code, FORWARD_WRONG.code, *_BROKEN):
            self.limits[f"`{result.check}` was skipped: {result.excuse if result.is_known else result.cause}"] = None


def sizes_in(case: str) -> dict[str, int]:
    """The extents that a case of `verify` sets."""
    params = Case.parse(case).params
    return {name: int(label) for name, label in params.items() if _EXTENT.fullmatch(name)}


def _input_of(result: Result) -> str:
    """What sets a case apart on its axis, such as "transposed input"."""
    params = Case.parse(result.case).params
    if result.axis == "sizes":
        usual = ("dtype", "draw", "declared", "state")
        sized = (name for name in params if name not in usual and not name.endswith((".values", ".layout")))
        return " with ".join(f"{name}={params[name]}" for name in sized)
    # A declared input has draws of its own, such as `x.values`.
    params = {f"inputs.{name.rpartition('.')[2]}" if "." in name else name: label for name, label in params.items()}
    names = {
        "values": f"{params.get('inputs.values', 'other')} values",
        "layouts": f"{params.get('inputs.layout')} input",
        "modes": f"{params.get('mode')} mode",
        "special": _SPECIAL_INPUTS.get(params.get("inputs.values", ""), "infinities"),
        "empty": "empty input",
    }
    return names.get(result.axis, result.dtype)
