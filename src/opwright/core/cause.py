"""Why a case did not pass, as a code with fields. Programs decide by the code, and people read the rendered text."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Cause:
    """`str(cause)` is the same for every case that goes wrong in this way, so failures are grouped by it.

    Stored expectations match that text, so a released template must not be reworded.
    """

    code: str
    #: A `str.format` template over `fields`.
    template: str
    fields: Mapping[str, object] = field(default_factory=dict)
    #: The output that is affected, where there are several.
    output: str = ""
    #: When it goes wrong, such as "under vmap".
    circumstance: str = ""

    def of(self, **fields: object) -> "Cause":
        return replace(self, fields=fields)

    def in_output(self, label: str) -> "Cause":
        return replace(self, output=label)

    def under(self, circumstance: str) -> "Cause":
        return replace(self, circumstance=f"{self.circumstance} {circumstance}".lstrip())

    def __str__(self) -> str:
        parts = (self.template.format_map(self.fields), self.output and f"in {self.output}", self.circumstance)
        return " ".join(filter(None, parts))


# These are shared between packages. Any other cause is declared in the file that finds it.

NO_CAUSE = Cause("", "")
#: The OpInfo is at fault, and not the operator.
BROKEN_DECLARATION = Cause("broken_declaration", "broken declaration")
INTERNAL_ERROR = Cause("internal_error", "internal error in opwright")
SKIPPED_BY_EXPECTATION = Cause("skipped_by_expectation", "an expectation skips it")
DELAYED_CRASH = Cause("delayed_crash", "the process died after the call had returned, as when memory is corrupted")
NOT_LOADED = Cause("not_loaded", "it does not load")
DEVICE_SPOILT = Cause("device_spoilt", "the device can no longer be used")
OUT_OF_MEMORY = Cause("out_of_memory", "the device ran out of memory, even with no other worker on it")
MEMORY_LIMIT = Cause("memory_limit", "memory grew past the limit")

#: Results that were stored without a code get one from their text, where a decision depends on it.
CODES_BY_STORED_TEXT = {
    str(cause): cause.code for cause in (BROKEN_DECLARATION, INTERNAL_ERROR, SKIPPED_BY_EXPECTATION, MEMORY_LIMIT)
}
RANDOM_REFERENCE = Cause(
    "random_reference", "the reference is random, and the candidate does not draw the same numbers"
)
TOO_MUCH_TO_SIMULATE = Cause("too_much_to_simulate", "the case is too large to simulate")
NOT_SIMULATED = Cause("not_simulated", "it cannot be run without a GPU: {reason}")
#: The codes of bad accesses to memory. Their details say exactly where each was.
MEMORY_FAULTS = frozenset(
    {"out_of_bounds", "gap_read", "unwritten_read", "race", "unwritten_output", "stray_write", "use_after_free"}
    | {"misaligned", "divergence"}
)
#: Those of them that touch memory which is not theirs. An output that is left unwritten is only a wrong answer.
BAD_ACCESSES = MEMORY_FAULTS - {"unwritten_output", "gap_read", "misaligned"}
_OF_NON_FINITE = frozenset({"unexpected_nan", "nan_lost", "unexpected_infinity", "infinity_lost"})


def kind_of_fault(code: str) -> str:
    """Whether a wrong element is a number, NaN or infinite depends on the data more than on the fault."""
    return "wrong_values" if code in _OF_NON_FINITE else code


KILLED = Cause("killed", "the process was killed by {signal}")
#: A planned case turned out to hold nothing to judge.
NOT_APPLICABLE = Cause("not_applicable", "{reason}")
#: A planned case was left out, because its run had failed already.
NOT_RUN = Cause("not_run", "it was not run, because {reason}")
RESULT_OVERWRITTEN = Cause("result_overwritten", "a later call changes an earlier result")
INSENSITIVE = Cause("insensitive", "the reference's output does not depend on its inputs, so agreeing proves nothing")
#: The codes of doubts in which the answer is as near as rounding explains, though that proves little.
AGREEING = frozenset({INSENSITIVE.code, "ill_conditioned", "running_sum", "eager_wrong_too"})
ANOTHER_FUNCTION = Cause("another_function", "it is another function, though {dtype} hides the difference")
AT_FULL_SIZE = Cause("at_full_size", "at the size of its own example, {fault}")
FORWARD_WRONG = Cause("forward_wrong", "its plain call gives a wrong answer on this input")
FELL_BACK = Cause("fell_back", "fell back: {operators}")
LEFT_TO_TORCH = Cause("left_to_torch", "it leaves this input to PyTorch")

#: A cause that quotes an error keeps so many characters of it. Expectations match that text, so it must not change.
LONGEST_CAUSE = 110
