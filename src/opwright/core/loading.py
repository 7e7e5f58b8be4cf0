"""Importing the files and modules that users name."""

import importlib
import importlib.machinery
import importlib.util
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from opwright.core.errors import UsageError, describe, unknown

#: How the name of a file's module starts, if the file's own name is taken.
RENAMED = "_opwright_user_"


def _may_import_neighbours(path: Path) -> bool:
    neighbours = {each.stem for each in path.parent.iterdir()} - {path.stem}
    return not neighbours.isdisjoint(re.findall(r"\w+", text_of(str(path))))


def _import_file(path: Path, *, is_plugin: bool) -> ModuleType:
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return module
    # Its neighbours import as they would if it were run as a script. But those that a plugin has no use for must not
    # pass for packages that the user's model looks for.
    if not is_plugin or _may_import_neighbours(path):
        sys.path[:] = dict.fromkeys([str(path.parent), *sys.path])
    name = path.stem if path.stem not in sys.modules and "." not in path.stem else f"{RENAMED}{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(
        name, path, loader=importlib.machinery.SourceFileLoader(name, str(path))
    )
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def is_file_name(source: str) -> bool:
    return source.lower().endswith((".py", ".pt2", ".onnx")) or "/" in source or "\\" in source


def path_of(source: str) -> Path:
    """The absolute path that a user spelt. Unlike pathlib's methods, it raises for none, however malformed."""
    return Path(source if "\0" in source else os.path.realpath(os.path.expanduser(source)))


def split_name(spelling: str) -> tuple[str, str]:
    """FILE.py or MODULE, and the name after its colon if there is one."""
    source, _, name = spelling.rpartition(":")
    return (source, name) if source and name.isidentifier() else (spelling, "")


def with_file(spelling: str, source: str, moved: Callable[[str], str]) -> str:
    """A spelling such as FILE.py:NAME, with the `source` that it starts with moved."""
    return moved(source) + spelling.removeprefix(source)


def load_module(source: str, flag: str) -> ModuleType:
    """Import FILE.py or MODULE. `flag` is the option that named it, for errors."""
    is_file = is_file_name(source)
    path = path_of(source)
    if is_file and not os.path.isfile(path):
        raise UsageError(f"{flag}: there is no file {source}")
    if not is_file and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return _import_file(path, is_plugin=flag == "--import") if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f" at line {frames[-1].lineno}" if frames else ""
        reason = str(error) if isinstance(error, UsageError) else describe(error)
        raise UsageError(f"{flag}: importing {source} failed{where}: {reason}") from error


def load_attribute(spelling: str, flag: str) -> Any:
    """Load FILE.py:NAME or MODULE:NAME."""
    source, colon, name = spelling.rpartition(":")
    if not (colon and source and name):
        raise UsageError(f"{flag} takes FILE.py:NAME or MODULE:NAME, not {spelling!r}")
    module = load_module(source, flag)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise unknown(f"name in {source}:", name, defined) from None


def text_of(file: str | None) -> str:
    """The text of a Python file, or none if it cannot be read."""
    return "".join(linecache.getlines(file)) if file and not file.lower().endswith(".pt2") else ""


def source_file(source: str) -> Path | None:
    """The file of FILE.py or MODULE, which need not have been imported."""
    if is_file_name(source):
        return path_of(source) if os.path.isfile(path_of(source)) else None
    with suppress(Exception):
        return Path(getattr(importlib.util.find_spec(source), "origin", None))  # type: ignore[arg-type]
    return None
