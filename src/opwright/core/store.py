"""Reading a run's folder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from opwright.core.errors import UsageError
from opwright.core.limits import LONGEST_JSON, check_json
from opwright.core.result import FORMAT_VERSION, Inventory, Result, RunInfo
from opwright.core.row import Row

RUN_FILE = "run.json"
RESULTS_FILE = "results.jsonl"
INVENTORY_FILE = "inventory.json"
REPROS = "repros"
#: A script's large tensors lie beside it, under its own name with this suffix.
TENSORS_SUFFIX = ".safetensors"

_decode = msgspec.json.Decoder(Row).decode


class _Versioned(msgspec.Struct):
    format_version: int


def _json_of(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as file:
        text = file.read(LONGEST_JSON + 1)
    check_json(text)
    return text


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


def json_lines(path: Path) -> Iterator[str]:
    """The lines of a JSON Lines file, each within the limits."""
    try:
        # A kill can cut the last line in the middle of a character, which must not hide the lines before it.
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="\n") as file:
            for number, line in enumerate(iter(partial(file.readline, LONGEST_JSON + 1), ""), 1):
                try:
                    check_json(line)
                except ValueError as error:
                    raise UsageError(f"cannot read line {number} of {path}: {error}") from error
                yield line
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def read_results(folder: Path) -> Iterator[Row]:
    """Every result as it is stored, but a torn last line, which a kill can leave."""
    for number, line in enumerate(json_lines(folder / RESULTS_FILE), 1):
        try:
            yield _decode(line)
        except ValueError as error:
            if line.endswith("\n") and line.strip():
                raise UsageError(f"line {number} of {folder / RESULTS_FILE} is not a result: {error}") from error


def load_results(folder: Path) -> Iterator[Result]:
    return map(Row.result, read_results(folder))


class Extent(NamedTuple):
    """How much a results file holds."""

    results: int
    #: Its last line was cut short, and is not counted.
    is_torn: bool


def measure_results(folder: Path) -> Extent:
    count, line = 0, "\n"
    for line in json_lines(folder / RESULTS_FILE):
        count += not line.isspace()
    try:
        if not line.endswith("\n") and not line.isspace():
            _decode(line)
    except ValueError:
        return Extent(count - 1, True)
    return Extent(count, False)


def miscount(folder: Path, info: RunInfo, extent: Extent) -> str | None:
    """Says so if the results file was cut or added to after its run had ended."""
    if info.results is None or extent.results == info.results:
        return None
    return f"{folder / RESULTS_FILE} holds {extent.results:,} results, and its run stored {info.results:,}"
