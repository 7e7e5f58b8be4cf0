"""Errors that are the user's to fix, and are never blamed on an operator."""

import difflib
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

NOT_ON_WINDOWS = "opwright does not support Windows, because its workers need fork. Run it under WSL 2, or on Linux"


class UsageError(Exception):
    """Bad usage or a broken set-up. The command prints it once and exits 2."""


class DeclarationError(UsageError):
    """An OpInfo's own code is at fault: its draws, its reference or its judge."""


class NotLoaded(UsageError):
    """The only pair of a `verify` does not load, so there is no run."""


class DeviceSpoilt(Exception):
    """A worker's device can no longer be used, so the worker has to be replaced before it runs anything more."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """An error for a misspelt name that suggests the nearest valid ones."""
    names, name = sorted(set(known)), name if len(name) <= 200 else f"{name[:200]}..."
    by_lower = {candidate.lower(): candidate for candidate in names}
    near = [by_lower[match] for match in difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.6)]
    near = near or [candidate for candidate in names if name and name.lower() in candidate.lower()][:3]
    if near:
        hint = f"Did you mean {' or '.join(map(repr, near))}?"
    elif len(names) <= 24:
        hint = f"Choose from: {', '.join(names)}."
    else:
        hint = "`opwright list` shows what there is."
    return UsageError(f"unknown {kind} {name!r}. {hint}")


def install_line(extra: str) -> str:
    """The command that installs what one of opwright's extras needs, wherever opwright itself came from."""
    # Both are slow to import, and every command imports this module.
    import importlib.metadata

    from packaging.requirements import Requirement

    needs = map(Requirement, importlib.metadata.requires("opwright") or ())
    wanted = (each for each in needs if each.marker and each.marker.evaluate({"extra": extra}))
    return shlex.join(["pip", "install", *(f"{each.name}{each.specifier}" for each in wanted)])


def shortened(text: str, limit: int) -> str:
    """At most `limit` characters. It is cut between words, unless that would lose half of it."""
    if len(text) <= limit:
        return text
    start = text[: limit - 3]
    return (start[: start.rfind(" ") + 1] if " " in start[limit // 2 :] else start) + "..."


def describe(error: BaseException, limit: int = 300) -> str:
    """An exception's type and the start of its message, on one line."""
    text = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split())
    text = text.encode(errors="replace").decode()
    text = shortened(text, limit)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write to {path}: {error.strerror}") from error


def some_of(names: Sequence[str], most: int = 6) -> str:
    """Such as "a, b and 3 more"."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
