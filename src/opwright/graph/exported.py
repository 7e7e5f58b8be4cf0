"""Loading a `.pt2` file."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from opwright.core.errors import UsageError, describe


def load_exported(path: Path, flag: str) -> Any:
    """An `ExportedProgram` with its example inputs. `flag` is what named the file, for errors."""
    if not path.is_file():
        raise UsageError(f"{flag}: there is no file {path}")
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{flag}: {path} is cut short, or was not written by torch.export.save")
    with zipfile.ZipFile(path) as archive:
        if not any(
            name.endswith(("archive_format", "serialized_exported_program.json")) for name in archive.namelist()
        ):
            raise UsageError(f"{flag}: {path} is an archive, but not one written by torch.export.save")
    try:
        with path.open("rb") as file:
            exported = torch.export.load(file)
    except Exception as error:
        hint = "If it uses custom operators or container types, --import the module that registers them"
        raise UsageError(f"{flag}: {path} does not load: {describe(error.__context__ or error)}. {hint}") from error
    if exported.example_inputs is None:
        raise UsageError(f"{flag}: {path} was saved without its example inputs")
    return exported
