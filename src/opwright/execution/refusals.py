"""Telling a deliberate refusal from a bug, by where an exception came from and never by its words."""

import dis
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

from opwright._files import INSTALLED
from opwright.execution.kernel_watch import KernelWatch

_REFUSING = (AssertionError, ValueError, NotImplementedError)
#: What TORCH_CHECK and its variants raise.
_FROM_CPP = (RuntimeError, ValueError, NotImplementedError)
_LIBRARIES = frozenset({"torch", "triton", "numpy", "scipy", *sys.stdlib_module_names})
#: How the names of PyTorch's functions for asserting start.
_ASSERTING = ("_check", "_assert")


class Refused(ValueError):
    """A model's file says that it does not take this input."""


def _steps(error: BaseException) -> list[TracebackType]:
    steps, step = [], error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    return steps


def _package(step: TracebackType) -> str:
    return str(step.tb_frame.f_globals.get("__name__")).partition(".")[0]


def _is_own(step: TracebackType) -> bool:
    """A library of kernels is the candidate's own code too."""
    is_library = _package(step) in _LIBRARIES and step.tb_frame.f_code.co_filename.startswith((*INSTALLED, "<"))
    return not is_library and _package(step) != "opwright"


def is_raised_on_purpose(error: BaseException) -> bool:
    """Whether a `raise` or an `assert` in the user's code made it. Unpacking too many values is neither."""
    steps = _steps(error)
    if not steps or not _is_own(steps[-1]):
        return False
    return dis.opname[steps[-1].tb_frame.f_code.co_code[steps[-1].tb_lasti]] == "RAISE_VARARGS"


def _is_torch_assertion(error: BaseException) -> bool:
    steps, is_asserting = _steps(error), False
    while steps and _package(steps[-1]) == "torch" and steps[-1].tb_frame.f_code.co_name.startswith(_ASSERTING):
        steps.pop()
        is_asserting = True
    return is_asserting and bool(steps) and _is_own(steps[-1])


def _is_declined_by_triton(error: BaseException) -> bool:
    return any(kind.__name__ == "TritonError" for kind in type(error).__mro__)


def _is_from_extension(run_again: Callable[[], BaseException | None]) -> bool:
    """A traceback does not say which C++ function raised, but a profiler is told."""
    raised: dict[tuple[Any, int], Any] = {}

    def note(frame: Any, event: str, function: Any) -> None:
        if event == "c_exception":
            raised[frame.f_code, frame.f_lineno] = function

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        error = run_again()
    finally:
        sys.setprofile(before)
    if error is None or not (steps := _steps(error)):
        return False
    home = getattr(raised.get((steps[-1].tb_frame.f_code, steps[-1].tb_lineno)), "__module__", None)
    return home is not None and home.partition(".")[0] not in _LIBRARIES


def is_refusal(error: BaseException, run_again: Callable[[], BaseException | None]) -> bool:
    """The rule of `verify`. `run_again` repeats the call, and returns what it raises."""
    if is_raised_on_purpose(error):
        return isinstance(error, _REFUSING)
    if isinstance(error, Refused) or _is_torch_assertion(error) or _is_declined_by_triton(error):
        return True
    if type(error) not in _FROM_CPP or not (steps := _steps(error)):
        return False
    return steps[-1].tb_frame.f_code is KernelWatch.call_custom_kernel.__code__ or _is_from_extension(run_again)
