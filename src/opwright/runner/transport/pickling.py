"""Pickling a Python caller's objects for a worker, which refuses them unless its copy of the code is the same."""

import functools
import importlib
import importlib.util
import io
import linecache
import marshal
import os
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch

from opwright._files import INSTALLED
from opwright._torch import is_custom_op, public_path
from opwright.core.opinfo import OpInfo
from opwright.execution.kernel_sources import is_kernel

_unpickling = False


def is_unpickling() -> bool:
    """Whether this is a worker that is importing the caller's modules."""
    return _unpickling


def _users_module(name: object) -> ModuleType | None:
    """The module of this name, if it comes from a file that is not installed."""
    if not isinstance(name, str) or name.partition(".")[0] in ("__main__", "__mp_main__", "opwright", "torch"):
        return None
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return sys.modules[name] if isinstance(file, str) and not file.startswith(INSTALLED) else None


def _home(value: object) -> str | None:
    if isinstance(value, ModuleType):
        return value.__name__
    return value.__module__ if isinstance(value, (FunctionType, type)) else None


def _holders(value: object) -> Iterator[tuple[str, str]]:
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and name not in ("__main__", "__mp_main__"):
            yield from ((name, key) for key, held in list(vars(module).items()) if held is value)


def _fingerprint(value: object) -> str:
    if value is None or type(value) in (bool, int, float, str, torch.dtype):
        return repr(value)
    if isinstance(value, FunctionType):
        return f"{value.__qualname__}:{value.__code__.co_firstlineno}"
    if isinstance(value, torch.library.CustomOpDef):
        return str([_fingerprint(part) for part in vars(value).values() if isinstance(part, FunctionType)])
    return "kernel" if is_kernel(value) else type(value).__name__


def _state(module: ModuleType) -> dict[str, str]:
    """Enough of a module to tell that it was patched after it was imported."""
    named = {key: value for key, value in vars(module).items() if key.isidentifier() and not key.startswith("__")}
    return {key: _fingerprint(value) for key, value in named.items() if not isinstance(value, ModuleType)}


def _attribute(module: str, path: str) -> Any:
    return functools.reduce(getattr, path.split("."), importlib.import_module(module))


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        #: The user's modules that the worker has to import.
        self.modules: dict[str, ModuleType] = {}
        #: Notebook cells, for repro scripts to quote.
        self.cells: dict[str, Any] = {}

    def _need(self, name: str | None) -> None:
        if module := _users_module(name):
            self.modules[module.__name__] = module

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, (torch.library.CustomOpDef, OpInfo)) or is_kernel(value):
            holders = list(_holders(value))
            for name, _ in holders:
                self._need(name)
            if holders:
                return _attribute, holders[0]
        if type(value).__name__ in ("JITFunction", "InterpretedFunction") and is_kernel(value):
            return sys.modules["triton"].JITFunction, (value.fn,)
        if isinstance(value, CodeType):
            if "ops" in value.co_names:
                raise pickle.PicklingError(f"{value.co_name} may use torch.ops that only this process has registered")
            if value.co_filename in linecache.cache and not os.path.exists(value.co_filename):
                self.cells[value.co_filename] = (0, None, linecache.getlines(value.co_filename), value.co_filename)
            # Some versions of cloudpickle drop the file's name, without which a script cannot quote the code.
            return marshal.loads, (marshal.dumps(value),)
        if callable(value) and is_custom_op(value):
            raise pickle.PicklingError(f"{public_path(value)} is not at the top level of a module that can be imported")
        if callable(value) and not isinstance(value, type) and (path := public_path(value)):
            return _attribute, tuple(path.split(".", 1))
        if isinstance(value, FunctionType):
            # A function that goes by value gets globals of its own. Were they named after its module, Dynamo would look
            # for them in the worker's module of that name, which for a script's `__main__` is another one altogether.
            kept = {key: value.__globals__.get(key) for key in ("__package__", "__file__")}
            self.globals_ref.setdefault(id(value.__globals__), kept)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            self._need(_home(value))
        return reduced


def _reachable(roots: dict[str, ModuleType]) -> dict[str, ModuleType]:
    found, pending = dict(roots), list(roots.values())
    while pending:
        for value in list(vars(pending.pop()).values()):
            module = _users_module(_home(value))
            if module and module.__name__ not in found:
                found[module.__name__] = module
                pending.append(module)
    return found


class _WithImports:
    """Unpickling it imports the modules that the objects need, and then gives the objects."""

    def __init__(self, *contents: object) -> None:
        self._contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, self._contents


def pickle_for_worker(objects: object) -> bytes:
    """A pickle of `objects`. Lambdas and closures go by value, and what a module holds goes by name."""
    pickled = io.BytesIO()
    pickler = _Pickler(pickled)
    pickler.dump(objects)
    files = {name: module.__file__ for name, module in pickler.modules.items()}
    states = {name: _state(module) for name, module in _reachable(pickler.modules).items()}
    return pickle.dumps(_WithImports(pickled.getvalue(), files, states, pickler.cells))


def _import(name: str, file: str) -> None:
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is not None and spec.origin == file:
        importlib.import_module(name)
        return
    # Test runners import files under names that nothing else can find.
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} cannot be imported")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _unpickle(pickled: bytes, files: dict[str, str], states: dict[str, dict[str, str]], cells: dict[str, Any]) -> Any:
    global _unpickling
    linecache.cache.update(cells)
    _unpickling = True
    try:
        for name, file in files.items():
            _import(name, file)
        objects = pickle.loads(pickled)
    except BaseException as error:  # A test module may call pytest.skip or sys.exit.
        raise pickle.UnpicklingError(f"{type(error).__name__}: {error}") from error
    finally:
        _unpickling = False
    for name in states.keys() & sys.modules.keys():
        for key, _ in states[name].items() - _state(sys.modules[name]).items():
            raise pickle.UnpicklingError(f"{name}.{key} has changed since it was imported")
    return objects
