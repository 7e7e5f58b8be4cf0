"""What ends a launch early. None is an `Exception`, so the `except` of the code under test does not hide it."""

from typing import NamedTuple


class Kind(NamedTuple):
    code: str
    #: A `str.format` template. Stored expectations match its text, so a released one must not be reworded.
    template: str


DEVICE_ASSERT = Kind("device_assert", "{kernel} breaks its own assumption at {place}")
UNDEFINED_VALUE = Kind("undefined_value", "{kernel} uses the undefined result of {what} at {place}")


class Stopped(BaseException):
    """Its `fields` are the same for every launch that goes wrong in this way, and its `detail` has the particulars."""

    def __init__(self, kind: Kind, detail: str = "", /, **fields: object) -> None:
        summary = kind.template.format_map(fields)
        super().__init__(f"{summary}: {detail}" if detail else summary)
        self.kind, self.detail, self.fields = kind, detail, fields


class KernelFault(Stopped):
    """The kernel is wrong."""


class Unjudged(Stopped):
    """Nothing is known of the kernel."""


class CannotSimulate(Unjudged):
    def __init__(self, reason: str) -> None:
        super().__init__(Kind("not_simulated", "it cannot be run without a GPU: {reason}"), reason=reason)


class TooMuchWork(Unjudged):
    def __init__(self, seconds: float) -> None:
        detail = f"it takes more than {seconds:g} s of CPU time to simulate. --timeout raises that"
        super().__init__(Kind("too_much_to_simulate", "the case is too large to simulate"), detail)
