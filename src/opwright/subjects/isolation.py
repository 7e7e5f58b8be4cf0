"""Keeping a reference beyond its candidate's reach, though both run in one process.

What the candidate patches or imports is in force during its own turns alone. This stops a file that meddles. It is no
sandbox against one that attacks.
"""

import operator
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import torch

from opwright._files import is_users_file
from opwright._torch import FUNCTION_MODULES, replaced_aten_kernels

_DELETED = object()
_MODULES = (*FUNCTION_MODULES, "builtins", "copy", "math", "numpy", "torch.nn")
_PACKAGES = ("torch.nn.", *(f"opwright.{name}." for name in ("checks", "core", "graph", "judge", "subjects", "worker")))


def _contents(namespace: Any) -> dict[Any, Any]:
    """A namespace is a module, a class, or a dict such as that of the hooks on every module."""
    return (namespace if isinstance(namespace, dict) else vars(namespace)).copy()


def _put(namespace: Any, name: Any, value: Any) -> None:
    if isinstance(namespace, type):
        with suppress(AttributeError, TypeError):
            if value is _DELETED:
                delattr(namespace, name)
            else:
                setattr(namespace, name, value)
        return
    contents = namespace if isinstance(namespace, dict) else vars(namespace)
    if value is _DELETED:
        contents.pop(name, None)
    else:
        contents[name] = value


def _changes(namespace: Any, before: dict[Any, Any]) -> dict[Any, Any]:
    now = namespace if isinstance(namespace, dict) else vars(namespace)
    if len(now) == len(before) and all(map(operator.is_, now.values(), before.values())):
        return {}
    # A library's module gains names as its parts are imported, and those hide nothing.
    is_library = isinstance(namespace, ModuleType) and not _is_users(namespace)
    names = before.keys() if is_library else before.keys() | now.keys()
    return {name: new for name in names if (new := now.get(name, _DELETED)) is not before.get(name, _DELETED)}


def _is_users(module: ModuleType) -> bool:
    return is_users_file(vars(module).get("__file__")) and not module.__name__.startswith("opwright.")


def _top(name: str) -> str:
    return name.partition(".")[0]


class Isolation:
    """Make it after the reference has been imported, and before the candidate is."""

    def __init__(self, reference: ModuleType | None = None, candidate_file: Path | None = None) -> None:
        self._reference, self._file = reference, candidate_file
        self._patches: dict[int, dict[Any, Any]] = {}
        #: The candidate's entries of `sys.path`, and its modules whose names mean something else to the reference.
        self._path: list[str] = []
        self._modules: dict[str, ModuleType] = {}
        self._kernels = replaced_aten_kernels()
        self._is_active = False

    @property
    def replaced_kernels(self) -> list[str]:
        """The dispatcher has one table for the whole process, so these reach the reference too."""
        return sorted(replaced_aten_kernels() - self._kernels)

    @cached_property
    def _namespaces(self) -> list[Any]:
        loaded = {name: each for name, each in list(sys.modules.items()) if isinstance(each, ModuleType)}
        modules = [each for name, each in loaded.items() if name in _MODULES or name.startswith(_PACKAGES)]
        if self._reference is not None:
            used = (*vars(self._reference).values(), self._reference)
            homes = (each if isinstance(each, ModuleType) else loaded.get(_home_of(each)) for each in used)
            modules += (each for each in homes if each is not None and each is not sys)
        classes = [
            each
            for module in modules
            for each in list(vars(module).values())
            if issubclass(type(each), type) and each.__module__ == module.__name__ != "builtins"
        ]
        hooks = [each for each in vars(torch.nn.modules.module).values() if type(each).__name__ == "OrderedDict"]
        return list({id(each): each for each in (*modules, *classes, *hooks, torch.Tensor)}.values())

    @cached_property
    def shadowed(self) -> list[str]:
        """The reference's own modules of which the candidate has others beside it."""
        if self._file is None:
            return []
        folder = str(self._file.parent)
        own = {name for name, each in list(sys.modules.items()) if isinstance(each, ModuleType) and _is_users(each)}
        clashing = set()
        for name in {_top(name) for name in own if not name.startswith("_")} - {self._file.stem}:
            theirs, ours = PathFinder.find_spec(name, [folder]), getattr(sys.modules.get(name), "__spec__", None)
            if theirs and ours and _places(theirs) != _places(ours):
                clashing.add(name)
        return sorted(name for name in sys.modules if _top(name) in clashing)

    def _is_clashing(self, name: str, path: list[str]) -> bool:
        """Whether the candidate's folder gave a module that `path` would give otherwise."""
        if self._file is None or name == self._file.stem:
            return False
        theirs = PathFinder.find_spec(name, [str(self._file.parent)])
        ours = theirs and PathFinder.find_spec(name, path)
        return bool(theirs and ours and _places(theirs) != _places(ours))

    @contextmanager
    def _own_modules(self) -> Iterator[None]:
        path = list(sys.path)
        hidden = {name: sys.modules.pop(name) for name in (*self.shadowed, *self._modules) if name in sys.modules}
        before = set(sys.modules)
        sys.modules.update(self._modules)
        sys.path[:] = dict.fromkeys([*self._path, *path])
        try:
            yield
        finally:
            own_folder = [str(self._file.parent)] if self._file else []
            self._path = [each for each in sys.path if each not in path or each in own_folder]
            sys.path[:] = path
            new = sys.modules.keys() - before if len(sys.modules) != len(before) else set()
            clashing = {name for name in set(map(_top, new)) if self._is_clashing(name, path)}
            self._modules = {name: sys.modules.pop(name) for name in new if _top(name) in clashing}
            sys.modules.update(hidden)

    @contextmanager
    def candidates_turn(self) -> Iterator[None]:
        if self._is_active:
            yield
            return
        originals = [(namespace, _contents(namespace)) for namespace in self._namespaces]
        for namespace, _ in originals if self._patches else ():
            for name, value in self._patches.get(id(namespace), {}).items():
                _put(namespace, name, value)
        self._is_active = True
        try:
            with self._own_modules():
                yield
        finally:
            self._is_active, self._patches = False, {}
            for namespace, before in originals:
                if changes := _changes(namespace, before):
                    self._patches[id(namespace)] = changes
                    for name in changes:
                        _put(namespace, name, before.get(name, _DELETED))


def _home_of(value: Any) -> str:
    return value.__module__ if isinstance(value, (type, FunctionType)) else ""


def _places(spec: Any) -> list[str]:
    """Where a module lies. A namespace package has only folders."""
    return [os.path.realpath(each) for each in ([spec.origin] if spec.origin else spec.submodule_search_locations)]
