"""Where operators run. `open_backend` turns what the user typed into a `Backend`."""

import importlib
from importlib.metadata import entry_points

import torch

from opwright.core.backend import Backend
from opwright.core.errors import UsageError, describe, unknown
from opwright.core.loading import load_attribute
from opwright.core.names import BACKENDS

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


def open_backend(spelling: str) -> Backend:
    try:
        factory, arguments = _find(spelling)
        backend = factory(*arguments) if callable(factory) else factory
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"the backend {spelling!r} could not start: {describe(error)}") from error
    if not isinstance(backend, Backend):
        raise UsageError(f"the backend {spelling!r} is not a subclass of opwright.Backend")
    return backend
