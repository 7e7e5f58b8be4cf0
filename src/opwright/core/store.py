"""Reading a run's folder."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from opwright.core.errors import UsageError
from opwright.core.result import FORMAT_VERSION, Inventory, Result, RunInfo

RUN_FILE = "run.json"
RESULTS_FILE = "results.jsonl"
INVENTORY_FILE = "inventory.json"
REPROS = "repros"
_TAIL_BYTES = 1 << 20

_decode = msgspec.json.Decoder(Result).decode


class _Versioned(msgspec.Struct):
    format_version: int


def _json_of(path: Path) -> bytes:
    return path.read_bytes().removeprefix(codecs.BOM_UTF8)


def read_run(folder: Path) -> RunInfo:
    path = folder / RUN_FILE
    try:
        text = _json_of(path)
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise UsageError(
                f"{path} has format {version}, and this opwright reads up to {FORMAT_VERSION}. Upgrade opwright"
            )
        return msgspec.json.decode(text, type=RunInfo)
    except (OSError, ValueError) as error:
        raise UsageError(f"{folder} does not hold an opwright run: {error}") from error


def read_inventory(folder: Path) -> Inventory:
    """Empty for a run that stored none."""
    path = folder / INVENTORY_FILE
    try:
        return msgspec.json.decode(_json_of(path), type=Inventory) if path.exists() else Inventory()
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error


def _open_results(folder: Path) -> BinaryIO:
    try:
        lines = (folder / RESULTS_FILE).open("rb")
    except OSError as error:
        raise UsageError(f"cannot read {folder / RESULTS_FILE}: {error.strerror}") from error
    if lines.read(3) != codecs.BOM_UTF8:
        lines.seek(0)
    return lines


def read_results(folder: Path) -> Iterator[Result]:
    """Every result but a torn last line, which a kill can leave."""
    with _open_results(folder) as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield _decode(line)
            except ValueError as error:
                if line.endswith(b"\n") and line.strip():
                    raise UsageError(f"line {number} of {folder / RESULTS_FILE} is not a result: {error}") from error


def has_torn_line(folder: Path) -> bool:
    with _open_results(folder) as lines:
        lines.seek(max(lines.tell(), (folder / RESULTS_FILE).stat().st_size - _TAIL_BYTES))
        last = lines.read().rpartition(b"\n")[2]
    try:
        _decode(last)
    except ValueError:
        return bool(last.strip())
    return False
