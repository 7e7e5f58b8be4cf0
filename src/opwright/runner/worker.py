"""Worker processes, seen from both ends. One that crashes, hangs or eats memory is lost, and replaced on demand."""

import contextlib
import enum
import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, MutableSequence, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from opwright.core.errors import UsageError
from opwright.core.result import Status
from opwright.runner.settings import Setup

_CONTEXT = multiprocessing.get_context("forkserver")
_START_LOCK = threading.Lock()
_POLL_SECONDS = 0.05
#: For imports and planning, which a short --timeout is not meant to cut off.
SETUP_SECONDS = 600.0
_DONE = "done"


class Phase(enum.IntEnum):
    """What a worker is doing, which decides who is blamed if it is lost."""

    SUBJECT = 0
    ORACLE = 1
    BATCH = 2


class Signals:
    """Shared memory that outlives a crash: the phase, and a count that shows progress between messages."""

    def __init__(self, cells: MutableSequence[int] | None = None, send: Callable[[Any], None] = lambda _: None) -> None:
        self.cells = [0, 0] if cells is None else cells
        #: Sends a message at once, from code that may not live to return it.
        self.send = send

    @property
    def phase(self) -> int:
        return self.cells[0]

    @phase.setter
    def phase(self, phase: int) -> None:
        self.cells[0] = phase

    def beat(self) -> None:
        self.cells[1] += 1


class WorkerLost(Exception):
    def __init__(self, status: Status, cause: str, output: str, phase: int) -> None:
        super().__init__(f"{cause}: {output}" if output else cause)
        self.status, self.cause, self.output, self.phase = status, cause, output, phase

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerLost, (self.status, self.cause, self.output, self.phase)


def preload(modules: Sequence[str]) -> None:
    """Choose what the fork server imports once for all workers. It has no effect once a worker has started."""
    _CONTEXT.set_forkserver_preload(["opwright.runner.preload", *modules])


class Worker:
    """The parent's handle on one worker. The process starts with the first request."""

    process_type: Any = _CONTEXT.Process

    def __init__(self, setup: Setup | None, memory: int, slot: int = 0) -> None:
        self._setup, self._memory, self._slot = setup, memory, slot
        self._process: Any = None
        self._closed = False

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return self._process is not None

    def _start(self) -> None:
        if self._closed:
            raise KeyboardInterrupt
        self._connection, theirs = _CONTEXT.Pipe()
        self._signals = Signals(_CONTEXT.RawArray("q", 2))  # type: ignore[arg-type]
        handle, self._log = tempfile.mkstemp(prefix="opwright-", suffix=".log")
        self._output = os.fdopen(handle, "rb")
        arguments = (theirs, self._signals.cells, self._setup, self._slot, self._log, dict(os.environ))
        process = self.process_type(target=_serve, args=arguments, name="opwright worker")
        with _START_LOCK, _main_module_hidden():
            process.start()
        theirs.close()
        self._process, self._usage = process, psutil.Process(process.pid)
        try:
            list(self._receive(SETUP_SECONDS))
        except WorkerLost as lost:
            raise UsageError(f"a worker was lost while loading the set-up: {lost}") from lost
        except UsageError:
            self.stop()
            raise

    def ask(self, request: str, *arguments: Any, timeout: float = SETUP_SECONDS) -> Iterator[Any]:
        """Stream the answers to a request. `timeout` applies to the gap between them. Raises `WorkerLost`."""
        if self._process is None:
            self._start()
        with contextlib.suppress(OSError):  # A dead worker shows when its answer is awaited.
            self._connection.send((request, arguments))
        try:
            yield from self._receive(timeout)
        except GeneratorExit:
            self.stop()  # Its remaining answers would be taken for the next request's.
            raise

    def run_script(self, script: str, timeout: float) -> list[tuple[object, str]]:
        """The exit code and output of a script, run beside this worker in a process that has loaded nothing."""
        with tempfile.TemporaryDirectory() as folder, Worker(None, self._memory) as bare:
            path = Path(folder, "repro.py")
            path.write_text(script, encoding="utf-8")
            return list(bare.ask("run_script", str(path), timeout=timeout))

    def _receive(self, timeout: float) -> Iterator[Any]:
        since = checked = time.monotonic()
        beats = self._signals.cells[1]
        while True:
            try:
                ready = self._connection.poll(_POLL_SECONDS)
                message = self._connection.recv() if ready else None
            except (EOFError, OSError):
                raise self._lost("crash", None) from None
            if ready:
                if isinstance(message, BaseException):
                    raise message
                if isinstance(message, str) and message == _DONE:
                    return
                yield message
            now = time.monotonic()
            if ready or beats != self._signals.cells[1]:
                since, beats = now, self._signals.cells[1]
            if now - checked >= _POLL_SECONDS:
                checked = now
                self._enforce_limits(now - since, timeout)

    def _enforce_limits(self, waited: float, timeout: float) -> None:
        if self._closed:
            raise KeyboardInterrupt
        # A batch holds many cases, and says nothing about any one of them.
        if waited > (max(timeout, SETUP_SECONDS) if self._signals.phase == Phase.BATCH else timeout):
            raise self._lost("timeout", "no answer within the time limit", f"{timeout:g} s")
        with contextlib.suppress(psutil.Error):
            if self._usage.memory_info().rss > self._memory:
                raise self._lost("crash", "memory grew past the limit", f"{self._memory / 2**30:.3g} GiB")

    def _lost(self, status: Status, cause: str | None, output: str = "") -> WorkerLost:
        if self._closed:
            raise KeyboardInterrupt
        if cause is None:
            self._process.join(5)
            cause, output = _how_it_ended(self._process.exitcode), self._last_words()
        phase = self._signals.phase
        self.stop()
        return WorkerLost(status, cause, output, phase)

    def _last_words(self) -> str:
        """The last line that the process printed before Python's own report of the fault."""
        self._output.seek(max(0, os.fstat(self._output.fileno()).st_size - 20_000))
        printed = self._output.read().decode(errors="replace").rpartition("Fatal Python error")
        lines = (printed[0] if printed[1] else printed[2]).strip().splitlines()
        return lines[-1].strip()[:200] if lines else ""

    def _kill(self) -> None:
        process = self._process
        if process is not None:
            # Its group holds any compiler that it started.
            for kill in (os.killpg, os.kill):
                with contextlib.suppress(OSError):
                    kill(process.pid, signal.SIGKILL)

    def stop(self) -> None:
        """End the process. The next request starts a fresh one."""
        self._kill()
        if self._process is not None:
            self._process.join(5)
            self._connection.close()
            self._output.close()
            with contextlib.suppress(OSError):
                os.unlink(self._log)
            self._process = None

    def interrupt(self) -> None:
        """From another thread: make the request in progress, and any later one, raise KeyboardInterrupt."""
        self._closed = True
        self._kill()

    def close(self) -> None:
        self._closed = True
        self.stop()


#: Makes a worker from a set-up, a memory limit and a slot.
WorkerType = Callable[[Setup, int, int], Worker]


def _how_it_ended(code: int | None) -> str:
    if code is None or code >= 0:
        return f"the process exited with code {code}"
    return f"the process was killed by {signal.Signals(-code).name}"


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """multiprocessing would run the caller's script again in each worker, which need not be safe or cheap."""
    main = vars(sys.modules["__main__"])
    hidden: dict[str, Any] = {name: main[name] for name in ("__spec__", "__file__") if name in main}
    main.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        main.update(hidden)


def _die_with_parent() -> None:
    """End this worker's whole group when the parent ends, however that happens and whatever the worker is doing."""
    os.setpgid(0, 0)
    parent = multiprocessing.parent_process()
    assert parent is not None
    if sys.platform == "linux":
        import fcntl

        # The kernel sends the signal when the pipe closes, so a kernel that holds the GIL cannot block it.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as adjustment:
            adjustment.write("1000")
    else:
        threading.Thread(target=lambda: (parent.join(), os.killpg(0, signal.SIGKILL)), daemon=True).start()


def _serve(
    connection: Connection, cells: Any, setup: Setup | None, slot: int, log: str, environment: dict[str, str]
) -> None:
    _die_with_parent()
    with open(log, "ab") as output:
        os.unlink(log)
        if not (setup and setup.show_output):
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    faulthandler.enable(2)
    os.environ.update(environment)
    if sys.platform == "linux":
        # Else a lock that a library creates gets a name, and is reported as leaked when this worker is killed.
        multiprocessing.set_start_method("fork", force=True)
    try:
        from opwright.runner.preload import start_session

        session = start_session(setup, Signals(cells, connection.send), slot)
    except Exception as error:
        connection.send(_portable(error))
        return
    connection.send(_DONE)
    while True:
        try:
            request, arguments = connection.recv()
        except EOFError:
            return
        try:
            for message in getattr(session, request)(*arguments):
                connection.send(message)
        except Exception as error:
            connection.send(_portable(error))
        else:
            connection.send(_DONE)


def _portable(error: Exception) -> Exception:
    """An error that the parent can unpickle without importing torch."""
    if isinstance(error, UsageError):
        return UsageError(str(error))
    return RuntimeError(f"in a worker:\n{''.join(traceback.format_exception(error))}")
