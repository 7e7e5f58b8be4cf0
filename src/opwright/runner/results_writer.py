"""Writing a run's folder, so that whatever has finished is readable at any moment."""

import errno
import fcntl
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from opwright._files import leftovers, write_atomically
from opwright.core.errors import UsageError, writing_to
from opwright.core.result import Inventory, Result, RunInfo
from opwright.core.row import Row
from opwright.core.store import (
    INVENTORY_FILE,
    REPROS,
    RESULTS_FILE,
    RUN_FILE,
    TENSORS_SUFFIX,
    load_results,
    measure_results,
    miscount,
    read_run,
)
from opwright.runner.resume import check_resumable


class RunFolder:
    """Claims a folder that is new, empty or holds an earlier run, and locks it.

    Nothing in it changes before `begin` or the first result, so a run that cannot start leaves it as it was.
    """

    def __init__(self, path: Path, info: RunInfo, resume: bool = False) -> None:
        self.path, self._results = path, path / RESULTS_FILE
        self._encode = msgspec.json.Encoder().encode
        self._warnings: list[str] = []
        self._info, self._inventory, self.has_begun = info, Inventory(), False
        with writing_to(path):
            self._is_new = not path.exists()
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)
        try:
            earlier = self._replaced = self._claim()
            #: The run that this one goes on with.
            self.earlier = earlier if resume else None
            if self.earlier:
                check_resumable(path, self.earlier, info)
                if (path / RESULTS_FILE).exists():
                    self._check_count(self.earlier)
                self.begin()
            elif not os.access(path, os.W_OK):
                raise UsageError(f"cannot write to {path}: {os.strerror(errno.EACCES)}")
        except BaseException:
            os.close(self._lock)
            raise

    def begin(self) -> None:
        if self.has_begun:
            return
        with self._writing():
            # The folder is cleared first, or a kill could leave old results under the new run's name.
            if self._replaced and not self.earlier:
                self._clear(self._replaced)
            self.write_info(self._info)
            self._file = self._results.open("ab", buffering=0)
        self.has_begun = True
        if self._inventory.selected:
            self.write_inventory(self._inventory)

    def _claim(self) -> RunInfo | None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is writing to {self.path}. Choose another folder with --out") from None
        unfinished = {each for name in (RUN_FILE, RESULTS_FILE, INVENTORY_FILE) for each in leftovers(self.path / name)}
        is_used = bool(set(self.path.iterdir()) - unfinished)
        if is_used and not (self.path / RUN_FILE).exists():
            raise UsageError(f"{self.path} holds files that are not an opwright run. Choose another folder with --out")
        earlier = read_run(self.path) if is_used else None
        for each in unfinished:
            each.unlink()
        return earlier

    def _check_count(self, earlier: RunInfo) -> None:
        extent = measure_results(self.path)
        if wrong := miscount(self.path, earlier, extent):
            if extent.results > (earlier.results or 0):
                raise UsageError(f"cannot resume: {wrong}. Leave out --resume to start again")
            self._warnings.append(f"{wrong}, so the missing ones were run again")

    def _clear(self, earlier: RunInfo) -> None:
        self.write_info(msgspec.structs.replace(earlier, finished=False, results=None))
        # Only the scripts that the earlier run wrote are removed, because a user may keep edited copies beside them.
        with suppress(UsageError):
            for script in set(filter(None, (result.explanation.repro for result in load_results(self.path)))):
                (self.path / REPROS / Path(script).name).unlink(missing_ok=True)
                (self.path / REPROS / f"{Path(script).stem}{TENSORS_SUFFIX}").unlink(missing_ok=True)
        self._results.unlink(missing_ok=True)
        (self.path / INVENTORY_FILE).unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "What had finished is stored: once that is mended, run the same command with --resume"
            raise UsageError(f"cannot write to {self.path}: {error.strerror}. {advice}") from error

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *_: object) -> None:
        if self.has_begun:
            self._file.close()
        elif self._is_new:
            with suppress(OSError):
                self.path.rmdir()
        os.close(self._lock)

    @property
    def has_results(self) -> bool:
        return self.has_begun and self._results.stat().st_size > 0

    def write_info(self, info: RunInfo) -> None:
        with self._writing():
            write_atomically(self.path / RUN_FILE, msgspec.json.format(self._encode(info)) + b"\n")

    def write_inventory(self, inventory: Inventory) -> None:
        self._inventory = inventory
        if not self.has_begun:
            return
        with self._writing():
            write_atomically(self.path / INVENTORY_FILE, self._encode(inventory) + b"\n")

    def append(self, result: Result) -> None:
        self.begin()
        line, written = self._encode(Row.of(result)) + b"\n", 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            with self._writing():
                # The partial line is removed, or another worker's result could be appended to it.
                self._file.truncate(self._results.stat().st_size - written)
                raise

    def add_script(self, result: Result, text: str, tensors: bytes | None = None) -> str:
        """Store a repro script, and return its path under the folder."""
        self.begin()
        stem = re.sub(r"\W+", "_", f"{result.op}_{result.check}", flags=re.ASCII)[:80]
        number = 1
        while (self.path / (name := f"{REPROS}/{stem}_{number}.py")).exists():
            number += 1
        with self._writing():
            (self.path / REPROS).mkdir(exist_ok=True)
            (self.path / name).write_text(text, encoding="utf-8")
            if tensors:
                (self.path / name).with_suffix(TENSORS_SUFFIX).write_bytes(tensors)
        return name

    def amend(self, change: Callable[[Result], Result | None]) -> None:
        """Rewrite or drop every result, a line at a time. The old file stands until the new one is whole."""
        changed = filter(None, map(change, load_results(self.path)))
        with self._writing():
            write_atomically(self._results, (self._encode(Row.of(result)) + b"\n" for result in changed))
            self._file.close()
            self._file = self._results.open("ab", buffering=0)

    def write_final_info(self, info: RunInfo) -> None:
        """Store how the run ended, with the number of results, so that readers can tell if any go missing."""
        count, warnings = measure_results(self.path).results, [*info.warnings, *self._warnings]
        self.write_info(msgspec.structs.replace(info, results=count, warnings=warnings))
