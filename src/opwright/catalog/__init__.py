"""What to test: the built-in declarations, one file a family, or a user's own."""

import importlib
import importlib.util
import pkgutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from operator import attrgetter
from types import ModuleType

import torch

from opwright.core.aliases import CANONICAL
from opwright.core.errors import UsageError, install_line
from opwright.core.loading import load_module
from opwright.core.names import OP_DB, RECORDING_SUFFIX
from opwright.core.opinfo import OpInfo
from opwright.execution.process_state import undoing_changes

__all__: list[str] = []

_ENTRY_POINTS = "opwright.catalogs"


def declared_in(module: ModuleType) -> Iterator[OpInfo]:
    """A module's OpInfos: its attributes, and the items of its lists and tuples."""
    for value in vars(module).values():
        items = value if isinstance(value, (list, tuple)) else (value,)
        yield from (item for item in items if isinstance(item, OpInfo))


def declared_under(package: ModuleType) -> Iterator[OpInfo]:
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        yield from declared_in(importlib.import_module(module.name))


def by_name(ops: Iterable[OpInfo]) -> dict[str, OpInfo]:
    found: dict[str, OpInfo] = {}
    for op in ops:
        if found.setdefault(op.name, op) is not op:
            raise UsageError(f"two OpInfos are called {op.name!r}. Give one of them another `name=`")
    return found


def _from_source(source: str) -> list[OpInfo]:
    if source.endswith(RECORDING_SUFFIX):
        return importlib.import_module(f"{__name__}.models").load_recording(source)
    if source == OP_DB and not importlib.util.find_spec("expecttest"):
        raise UsageError(f"--catalog op_db needs `{install_line('opdb')}`")
    with undoing_changes():
        ops = list(declared_in(load_module(f"{__name__}.op_db" if source == OP_DB else source, "--catalog")))
    if not ops:
        raise UsageError(f"--catalog: {source} declares no OpInfo at its top level")
    return ops


@cache
def installed() -> tuple[OpInfo, ...]:
    """The operators that packages add by entry point, our own libraries among them."""
    modules = sorted(point.module for point in entry_points(group=_ENTRY_POINTS))
    with undoing_changes():
        return tuple(op for module in modules for op in declared_in(load_module(module, _ENTRY_POINTS)))


def load(sources: Sequence[str] = ()) -> dict[str, OpInfo]:
    """The operators of the named files and modules, or with none named, the built-in and the installed ones."""
    if not sources:
        return by_name([*importlib.import_module(f"{__name__}.builtin").OPS, *installed()])
    return by_name(op for source in sources for op in _from_source(source))


def aliases(ops: Mapping[str, OpInfo]) -> dict[str, OpInfo]:
    """The built-in operators under their other names. Each calls the function that has that name."""
    return {
        alias: replace(ops[name], fn=attrgetter(alias)(torch), name=alias, aliases=())
        for alias, name in CANONICAL.items()
        if name in ops and alias not in ops
    }
