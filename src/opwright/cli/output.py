"""The terminal: colour and a live bar on a screen, plain lines in a pipe."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.text import Text

from opwright.core.timing import FOUND, STEPS
from opwright.report.terminal import plain, printable
from opwright.runner.context import Progress

_log = logging.getLogger("opwright")
_PIPED_EVERY_SECONDS = 30.0
_SCREEN_EVERY_SECONDS = 0.1


def print_lines(lines: Iterable[Text], *, stderr: bool = False) -> None:
    console = Console(stderr=stderr, soft_wrap=True, highlight=False)
    console.print(Text("\n").join(lines))


def print_error(message: str) -> None:
    Console(stderr=True, soft_wrap=True).print(Text("error: ", "bold red") + plain(message))


class _LogFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        where = "parent" if record.processName == "MainProcess" else record.processName
        return f"{self.formatTime(record, '%H:%M:%S')}.{record.msecs:03.0f} {where}: {printable(record.getMessage())}"


def log_to_stderr(wanted: bool) -> bool:
    if wanted:
        handler = logging.StreamHandler()
        handler.setFormatter(_LogFormatter())
        _log.addHandler(handler)
        _log.setLevel(logging.DEBUG)
    return wanted


def _time_left(elapsed: float, done: float, total: float) -> str:
    if not done or elapsed < 1:
        return ""
    minutes, seconds = divmod(round(elapsed * (total - done) / done), 60)
    return f"about {minutes}:{seconds:02} left"


class _Steps(logging.Handler):
    """Shows the phase of a run, and within it the step that a model is at. In a pipe each step is named once."""

    def __init__(self, describe: Callable[[str], None] | None) -> None:
        super().__init__()
        self._describe, self._phase, self._named = describe, "", set[str]()

    def enter(self, phase: str) -> None:
        if phase != self._phase and self._describe:
            self._describe(phase)
        self._phase = phase

    def emit(self, record: logging.LogRecord) -> None:
        # These phases compile and judge many small programs in turn.
        words = self._phase if self._phase in ("reducing", "fuzzing") else record.getMessage()
        if self._describe:
            self._describe(words)
        elif words not in self._named:
            self._named.add(words)
            print(words, file=sys.stderr, flush=True)


class _Found(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(plain(record.getMessage(), "red"), soft_wrap=True)


@contextmanager
def showing_progress(*, announces: bool = False) -> Iterator[Progress]:
    console = Console(stderr=True)
    # A live bar would be torn apart by the log's lines.
    live = sys.stderr.isatty() and not _log.isEnabledFor(logging.INFO)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[left]}"),
    )
    began: dict[str, float] = {}
    shown = time.monotonic()
    with Bar(*columns, console=console, transient=True, disable=not live, refresh_per_second=4) as bar:
        task = bar.add_task("starting", total=None, left="")
        steps = _Steps((lambda words: bar.update(task, description=words)) if live else None)

        def update(step: str, done: float, total: float) -> None:
            nonlocal shown
            now = time.monotonic()
            steps.enter(step)
            elapsed = now - began.setdefault(step, now)
            if now - shown < (_SCREEN_EVERY_SECONDS if live else _PIPED_EVERY_SECONDS) and (elapsed or not live):
                return
            shown, left = now, _time_left(elapsed, done, total)
            if live:
                bar.update(task, completed=done, total=total, left=left)
            else:
                print(f"{step}: {done / max(total, 1):.0%} {left}", file=sys.stderr, flush=True)

        STEPS.setLevel(logging.INFO)
        STEPS.handlers, STEPS.propagate = [steps], False
        FOUND.setLevel(logging.INFO)
        FOUND.handlers, FOUND.propagate = [_Found(bar.console)] if announces else [], False
        yield update
