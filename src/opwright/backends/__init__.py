"""Where operators run. `open_backend` turns what the user typed into a `Backend`."""

import importlib
from importlib.metadata import entry_points
from typing import Any

import torch

from opwright.core.backend import Backend
from opwright.core.errors import UsageError, describe, unknown
from opwright.core.loading import load_attribute
from opwright.core.names import BACKENDS, device_in

__all__: list[str] = []

_DEVICES = ("cpu", "cuda", "mps", "xpu")


def _is_device(spelling: str) -> bool:
    try:
        torch.device(spelling)
    except (RuntimeError, ValueError):
        return False
    return True


def _find(spelling: str) -> tuple[object, tuple[str, ...]]:
    """A backend's class, and its arguments: the text after the colon, if there is any."""
    # Only Inductor's own adapter sees what it leaves to eager.
    name, _, argument = spelling.replace("compile:inductor", "inductor").partition(":")
    arguments = (argument,) if argument else ()
    if name.lower() in BACKENDS:
        module, _, attribute = BACKENDS[name.lower()].partition(":")
        return getattr(importlib.import_module(f"{__name__}.{module}"), attribute), arguments
    plugins = entry_points(group="opwright.backends")
    if name in plugins.names:
        return plugins[name].load(), arguments
    if _is_device(spelling.lower()):
        return importlib.import_module(f"{__name__}.eager").Eager, (spelling.lower(),)
    if argument and not argument.isdigit():
        source, _, index = spelling.rpartition(":")
        return (
            (load_attribute(source, "--backend"), (index,))
            if index.isdigit()
            else (load_attribute(spelling, "--backend"), ())
        )
    raise unknown("backend", spelling, [*_DEVICES, *BACKENDS, *plugins.names])


def _choose_device(spelling: str, slot: int) -> None:
    """Spread workers over the visible devices. This comes before any tensor, or each would also open the first one."""
    kind = device_in(spelling)
    module: Any = (
        getattr(torch, kind, None) if kind and _is_device(kind) and not spelling.rpartition(":")[2].isdigit() else None
    )
    if hasattr(module, "set_device") and hasattr(module, "device_count") and (count := module.device_count()) > 1:
        module.set_device(slot % count)


def open_backend(spelling: str, slot: int = 0) -> Backend:
    """`slot` is the number of the worker that will use it."""
    try:
        _choose_device(spelling, slot)
        factory, arguments = _find(spelling)
        backend = factory(*arguments) if callable(factory) else factory
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"the backend {spelling!r} could not start: {describe(error)}") from error
    if not isinstance(backend, Backend):
        raise UsageError(f"the backend {spelling!r} is not a subclass of opwright.Backend")
    return backend
