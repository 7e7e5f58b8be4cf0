"""What PyTorch's errors mean. Most have no type of their own, so they are told apart by PyTorch's own words."""

import re
import traceback

from opwright.core.errors import describe

_NO_DERIVATIVE = re.compile(
    r"does not require grad|numpy\(\) on Tensor that requires grad|no autograd formula|must implement (the|either)"
    r"|must override the setup_context|differentiate twice|data pointer|doesn't have storage|forward (mode )?AD"
    r"|not differentiable|can't export tensors that require",
    re.IGNORECASE,
)
_NEEDS_VALUES = re.compile(
    r"data[- _]?dependent|dynamic[ _]?(output[ _]?)?shape|\.item\(\)|_local_scalar_dense|batching rule not implemented"
    r"|vmap: (we do not|it is not possible|called random)|When vmap-ing|Cannot access data pointer",
    re.IGNORECASE,
)
_TOUCHES_MEMORY = re.compile(r"tensor subclasses|data pointer")
_NO_FAKE_KERNEL = re.compile(r"UnsupportedOperatorException")
#: A complaint about a dtype, from torch's dispatch on it or from a user's own guard.
_ABOUT_DTYPE = re.compile(
    r"\b(double|complexdouble|c?float(16|32|64)?|bfloat16|fp(16|32|64)|half|complex(64|128)|(double|float)tensor)\b"
    r"|dtype|scalar.?type|same type",
    re.IGNORECASE,
)
_REFUSING_TYPES = (RuntimeError, TypeError, ValueError, AssertionError, KeyError)
_VMAP_FALLBACK = re.compile(r"(\S+) hit the vmap fallback")


def _says(pattern: re.Pattern[str], error: BaseException | None) -> bool:
    return error is not None and bool(pattern.search(describe(error)))


def lacks_derivative(error: BaseException | None) -> bool:
    return _says(_NO_DERIVATIVE, error)


def needs_values(error: BaseException | None) -> bool:
    """Whether the call depends on its tensors' values, which a transform does not have."""
    return _says(_NEEDS_VALUES, error)


def touches_memory(error: BaseException | None) -> bool:
    """Whether the call asked for the memory of a tensor that has none."""
    return _says(_TOUCHES_MEMORY, error)


def lacks_float64(error: BaseException) -> bool:
    """Whether a call that works in a narrower dtype was refused in float64, and did not fail for some other reason."""
    if isinstance(error, NotImplementedError):
        return True
    # A bare `assert x.dtype == ...` says what it is about only in its source.
    is_bare = isinstance(error, AssertionError) and not error.args
    text = traceback.extract_tb(error.__traceback__)[-1].line or "" if is_bare else str(error)
    return isinstance(error, _REFUSING_TYPES) and bool(_ABOUT_DTYPE.search(text))


def lacks_fake_kernel(error: BaseException | None) -> bool:
    return _says(_NO_FAKE_KERNEL, error)


def op_without_batching_rule(error: BaseException | None) -> str | None:
    found = _VMAP_FALLBACK.search(str(error))
    return found[1] if found else None
