"""Reading a run's folder."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from opwright.core.errors import UsageError
from opwright.core.result import FORMAT_VERSION, Result, RunInfo

RUN_FILE = "run.json"
RESULTS_FILE = "results.jsonl"


class _Versioned(msgspec.Struct):
    format_version: int


def read_run(folder: Path) -> RunInfo:
    path = folder / RUN_FILE
    try:
        text = path.read_bytes()
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise UsageError(f"{path} has format {version}, and this opwright reads up to {FORMAT_VERSION}")
        return msgspec.json.decode(text, type=RunInfo)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{folder} does not hold an opwright run: {error}") from error


def read_results(folder: Path) -> Iterator[Result]:
    """Every whole line. A kill can tear the last one."""
    decode = msgspec.json.Decoder(Result).decode
    with (folder / RESULTS_FILE).open("rb") as lines:
        yield from (decode(line) for line in lines if line.endswith(b"\n"))
