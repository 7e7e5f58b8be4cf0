"""Loading a `.pt2` file."""

import importlib
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from opwright._torch import is_serializable_container
from opwright.core.errors import UsageError, describe

_CONTAINER = re.compile(r'\\"type\\": \\"([^"\\]+)\\"')
_OPERATOR = re.compile(r'"(?:target|as_operator)": "torch\.ops\.([\w.]+)"')


def _exists(operator: str) -> bool:
    try:
        return attrgetter(operator)(torch.ops) is not None
    except AttributeError:
        return False


def _register_transformers_types(types: Iterable[str]) -> None:
    """Importing an output class registers it. No other package is imported at the word of a file."""
    for name in (each for each in types if each.startswith("transformers.")):
        with suppress(ImportError, AttributeError):
            importlib.import_module(name.rpartition(".")[0])
            if name.endswith(".DynamicCache") and not is_serializable_container(name):
                importlib.import_module("transformers.integrations.executorch").register_dynamic_cache_export_support()


def load_exported(path: Path, flag: str) -> Any:
    """An `ExportedProgram` with its example inputs. `flag` is what named the file, for errors."""
    if not path.is_file():
        raise UsageError(f"{flag}: there is no file {path}")
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{flag}: {path} is cut short, or was not written by torch.export.save")
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if not any(name.endswith(("archive_format", "serialized_exported_program.json")) for name in names):
            raise UsageError(f"{flag}: {path} is an archive, but not one written by torch.export.save")
        graphs = (archive.read(name) for name in names if re.search(r"models/[^/]*(?<!_config)\.json$", name))
        text = b"".join(graphs).decode(errors="replace")
    types = dict.fromkeys(_CONTAINER.findall(text))
    try:
        _register_transformers_types(types)
        with path.open("rb") as file:
            exported = torch.export.load(file)
    except Exception as error:
        missing = [f"the type {name}" for name in types if not is_serializable_container(name)]
        missing += [f"the operator {name}" for name in dict.fromkeys(_OPERATOR.findall(text)) if not _exists(name)]
        reason = (
            f"it needs {', '.join(missing)}. Give --import the module that registers {'them' if missing[1:] else 'it'}"
            if missing
            else describe(error.__context__ or error)
        )
        raise UsageError(f"{flag}: {path} does not load: {reason}") from error
    if exported.example_inputs is None:
        raise UsageError(f"{flag}: {path} was saved without its example inputs")
    return exported
