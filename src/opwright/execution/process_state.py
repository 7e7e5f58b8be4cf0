"""Keeping the process's state, such as grad mode and the default dtype, the same for every case."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from opwright._torch.process_state import AS_FOUND, SETTINGS, Setting
from opwright.core.cause import Cause
from opwright.core.verdict import Mismatch, Verdict

#: A value for each of `SETTINGS`.
State = tuple[Any, ...]

_STATE_LEAK = Cause("state_leak", "it changes the state of the process: {settings}")
_NAMES = {"torch": torch, "np": np, "os": os, "sys": sys}
# The state is read several times for each case, so all of it is read by one function.
_read_all = eval(f"lambda: ({', '.join(setting.source for setting in SETTINGS)})", _NAMES)


class Change(NamedTuple):
    setting: Setting
    before: Any
    after: Any


def _read(setting: Setting) -> Any:
    """Reading can fail, as when the working folder has been deleted."""
    try:
        return eval(setting.source, _NAMES)
    except Exception as error:
        return type(error).__name__


def read_state() -> State:
    try:
        return _read_all()
    except Exception:
        return tuple(map(_read, SETTINGS))


def standard_state() -> State:
    """The state that cases run in. Take it before any of the user's code has been imported."""
    pairs = zip(SETTINGS, read_state(), strict=True)
    return tuple(found if setting.standard is AS_FOUND else setting.standard for setting, found in pairs)


def set_state(state: State) -> list[Change]:
    """Put the process into a state, and return what that undid."""
    if read_state() == state:
        return []
    changes = []
    for setting, wanted in zip(SETTINGS, state, strict=True):
        # It is read only now, because an earlier setting may have put this one right too.
        if (found := _read(setting)) != wanted:
            changes.append(Change(setting, wanted, found))
            with suppress(OSError):
                setting.write(wanted)
    return changes


def ignore_warnings() -> None:
    """Otherwise code that turns warnings into errors would make a later case raise."""
    if warnings.filters[:1] != [("ignore", None, Warning, None, 0)]:
        warnings.simplefilter("ignore")


@contextmanager
def undoing_changes(changes: list[Change] | None = None) -> Iterator[None]:
    """Restore the state afterwards, and add to `changes` whatever had changed."""
    before = read_state()
    try:
        yield
    finally:
        undone = set_state(before)
        if changes is not None:
            changes += undone


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def leak_verdict(changes: list[Change]) -> Verdict:
    distinct = list({change.setting.name: change for change in changes}.values())
    cause = _STATE_LEAK.of(settings=", ".join(change.setting.name for change in distinct))
    detail = "; ".join(f"{each.setting.name} was {each.before}, and is left as {each.after}" for each in distinct)
    source = distinct[0].setting.source
    imports = [line for name, line in (("os.", "import os"), ("np.", "import numpy as np")) if source.startswith(name)]
    setup = [*imports, "torch.set_num_threads(1)", f"before = {source}"]
    mismatch = Mismatch(source, distinct[0].after, distinct[0].before, expected_probe="before", setup="\n".join(setup))
    return Verdict("fail", cause, detail, mismatch)
