"""Writing a run's folder, so that whatever has finished is readable at any moment."""

import fcntl
import os
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from opwright.core.errors import UsageError
from opwright.core.result import Result, RunInfo
from opwright.core.store import RESULTS_FILE, RUN_FILE, read_results, read_run

_REPROS = "repros"


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see the old file or the new one. A link is followed, and permissions are kept."""
    path = path.resolve()
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            temporary.chmod(path.stat().st_mode)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


class RunFolder:
    """Takes over a folder that is new, empty or holds an earlier run, and locks it."""

    def __init__(self, path: Path, info: RunInfo) -> None:
        self.path = path
        self._encode = msgspec.json.Encoder().encode
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise UsageError(f"cannot write results to {path}: {error.strerror}") from error
        try:
            self._claim()
            self.write_info(info)
            self._results = (path / RESULTS_FILE).open("wb", buffering=0)
        except BaseException:
            os.close(self._lock)
            raise

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is writing to {self.path}. Choose another folder with --out") from None
        if not any(self.path.iterdir()):
            return
        if not (self.path / RUN_FILE).exists():
            raise UsageError(f"{self.path} holds files that are not an opwright run. Choose another folder with --out")
        read_run(self.path)
        # Only the scripts that the earlier run wrote: a user may keep edited copies beside them.
        earlier = read_results(self.path) if (self.path / RESULTS_FILE).exists() else ()
        for script in {result.repro for result in earlier if result.repro}:
            (self.path / _REPROS / Path(script).name).unlink(missing_ok=True)

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *_: object) -> None:
        self._results.close()
        os.close(self._lock)

    def write_info(self, info: RunInfo) -> None:
        write_atomically(self.path / RUN_FILE, msgspec.json.format(self._encode(info)) + b"\n")

    def append(self, result: Result) -> None:
        self._results.write(self._encode(result) + b"\n")

    def add_script(self, result: Result, text: str) -> str:
        """Store a repro script, and return its path under the folder."""
        (self.path / _REPROS).mkdir(exist_ok=True)
        stem = re.sub(r"\W+", "_", f"{result.op}_{result.check}", flags=re.ASCII)[:80]
        number = 1
        while (self.path / (name := f"{_REPROS}/{stem}_{number}.py")).exists():
            number += 1
        (self.path / name).write_text(text, encoding="utf-8")
        return name

    def amend(self, change: Callable[[Result], Result]) -> None:
        """Rewrite every result, a line at a time. The old file stands until the new one is whole."""
        temporary = self.path / f".{RESULTS_FILE}.tmp"
        try:
            with temporary.open("wb") as amended:
                amended.writelines(self._encode(change(result)) + b"\n" for result in read_results(self.path))
            temporary.replace(self.path / RESULTS_FILE)
        finally:
            temporary.unlink(missing_ok=True)
