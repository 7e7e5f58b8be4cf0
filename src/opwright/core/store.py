"""Reading a run's folder."""

from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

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


def _json_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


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


def _open_results(folder: Path) -> TextIO:
    try:
        # A kill can cut the last line in the middle of a character, which must not hide the lines before it.
        return (folder / RESULTS_FILE).open(encoding="utf-8-sig", errors="surrogateescape", newline="\n")
    except OSError as error:
        raise UsageError(f"cannot read {folder / RESULTS_FILE}: {error.strerror}") from error


def read_results(folder: Path) -> Iterator[Result]:
    """Every result but a torn last line, which a kill can leave."""
    with _open_results(folder) as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield _decode(line)
            except ValueError as error:
                if line.endswith("\n") and line.strip():
                    raise UsageError(f"line {number} of {folder / RESULTS_FILE} is not a result: {error}") from error


def has_torn_line(folder: Path) -> bool:
    with _open_results(folder) as lines:
        lines.buffer.seek(max(0, (folder / RESULTS_FILE).stat().st_size - _TAIL_BYTES))
        last = lines.read().rpartition("\n")[2]
    try:
        _decode(last)
    except ValueError:
        return bool(last.strip())
    return False
