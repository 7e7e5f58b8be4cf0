"""What the backend tells its user: that a call runs on the CPU, or that a program keeps being compiled."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

#: After so many compiles in a row, the shapes are taken to be changing for good.
MOST_COMPILES = 8
_WARNED: set[str] = set()
#: Not local to a thread, because autograd has one of its own for a device.
_POLICIES = ["warn"]


@contextmanager
def fallback_policy(policy: Literal["warn", "error"]) -> Iterator[None]:
    """Within this, a call that would run on the CPU warns once, or raises `NotImplementedError`."""
    if policy not in ("warn", "error"):
        raise ValueError(f"the fallback policy is 'warn' or 'error', not {policy!r}")
    _POLICIES.append(policy)
    try:
        yield
    finally:
        _POLICIES.pop()


def announce_fallback(name: str, details: str, *, is_forbidden: bool = False) -> None:
    if is_forbidden or _POLICIES[-1] == "error":
        raise NotImplementedError(f"opwright_xla cannot lower {name}{details}")
    if name not in _WARNED:
        _WARNED.add(name)
        warnings.warn(f"opwright_xla runs {name} on the CPU{details}", stacklevel=3)


def announce_recompiles(what: str, cause: str) -> None:
    warnings.warn(
        f"opwright_xla has compiled {what} {MOST_COMPILES} times in a row, most recently because {cause}. XLA compiles"
        " for each set of shapes, so pad the inputs to a few sizes, and generate with a static cache.",
        stacklevel=3,
    )
