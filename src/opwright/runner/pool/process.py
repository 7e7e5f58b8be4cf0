"""A worker process on this machine. One that crashes, hangs or outgrows its memory is replaced on demand."""

import contextlib
import logging
import multiprocessing
import multiprocessing.forkserver
import multiprocessing.resource_tracker
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from opwright.core.cause import DEVICE_SPOILT, KILLED, MEMORY_LIMIT, Cause
from opwright.core.errors import DeviceSpoilt, UsageError
from opwright.core.heartbeat import Heartbeat, Phase
from opwright.core.names import device_in
from opwright.core.result import Status
from opwright.core.setup import Setup
from opwright.core.timing import timed
from opwright.runner.pool.worker import SETUP_SECONDS, Worker, WorkerLost, relay
from opwright.worker.loop import SAFE_PATH, Launch, serve
from opwright.worker.messages import Done, Reply, Request, RunScript

_log = logging.getLogger(__name__)
#: What a worker may use beyond its limit while it loads, which is when a device's context is made.
_LOADING_BYTES = 8 << 30
_START_LOCK = threading.Lock()
_POLL_SECONDS = 0.05
#: So long a gap between two polls means that the run was suspended, as by Ctrl-Z, and its workers with it.
_SUSPENDED_SECONDS = 1.0
#: Code that has not answered this long after its child crashed is taken to be waiting for that child.
_AFTER_CHILD_CRASH_SECONDS = 5.0
_CHILD_FAULT = re.compile(r"Fatal Python error: (.*)")
_CHILD_CRASHED = Cause("child_crashed", "a process that it forked crashed, and it gave no answer after that")
_TIMED_OUT = Cause("timed_out", "no answer within the time limit")
_EXITED = Cause("exited", "the process exited with code {code}")


class LocalWorker(Worker):
    def __init__(
        self,
        setup: Setup | None,
        memory: int,
        slot: int = 0,
        on_log: Callable[[logging.LogRecord], None] = relay,
        start_method: str = "",
    ) -> None:
        super().__init__(slot, memory)
        self._setup, self._on_log = setup, on_log
        self._processes = multiprocessing.get_context(start_method or _start_method(setup))
        self._process: Any = None

    @property
    def running(self) -> bool:
        return self._process is not None

    def _start(self) -> None:
        self._raise_if_closed()
        self._connection, theirs = multiprocessing.Pipe()
        self._heartbeat = Heartbeat(multiprocessing.RawArray("q", Heartbeat.SIZE))  # type: ignore[arg-type]
        handle, self._output_file = tempfile.mkstemp(prefix="opwright-", suffix=".log")
        self._output = os.fdopen(handle, "rb")
        launch = Launch(self._setup, self.slot, self._output_file, dict(os.environ))
        process = self._new_process(
            target=serve, args=(theirs, self._heartbeat.cells, launch), name=f"worker {self.slot}"
        )
        with _START_LOCK:
            self._launch(process)
        theirs.close()
        self._process, self._usage = process, psutil.Process(process.pid)
        #: Memory beyond the limit. It is known once the worker has loaded.
        self._allowance: int | None = None
        try:
            list(self._receive(SETUP_SECONDS))
        except WorkerLost as lost:
            raise UsageError(f"a worker was lost while loading the set-up: {lost}") from lost
        except UsageError:
            self.stop()
            raise

    def _new_process(self, **arguments: Any) -> Any:
        return self._processes.Process(**arguments)  # type: ignore[attr-defined]

    def _launch(self, process: Any) -> None:
        if self._processes.get_start_method() == "forkserver":
            _start_fork_server()
        with _main_module_hidden():
            process.start()

    def stream(self, request: Request[Reply], timeout: float = SETUP_SECONDS) -> Iterator[Reply]:
        if isinstance(request, RunScript) and self._setup is not None:
            with LocalWorker(None, self.memory, self.slot, start_method=_start_method(self._setup)) as bare:
                yield from bare.stream(request, timeout)  # type: ignore[misc]
            return
        if self._process is None:
            with timed(_log, "starting worker %d", self.slot):
                self._start()
        # If the worker is dead, that shows when its answer is awaited.
        with contextlib.suppress(OSError):
            self._connection.send(request)
        try:
            yield from self._receive(timeout)
        except GeneratorExit:
            # Its remaining replies would be taken for those of the next request.
            self.stop()
            raise

    def _receive(self, timeout: float) -> Iterator[Any]:
        since = checked = time.monotonic()
        beats, printed = self._heartbeat.beats, self._output_size()
        while True:
            try:
                ready = self._connection.poll(_POLL_SECONDS)
                message = self._connection.recv() if ready else None
            except (EOFError, OSError):
                raise self._died() from None
            if isinstance(message, Done):
                self._on_done(message)
                return
            if isinstance(message, DeviceSpoilt):
                raise self._lost("error", DEVICE_SPOILT, "")
            if isinstance(message, BaseException):
                raise message
            if isinstance(message, logging.LogRecord):
                self._on_log(message)
            elif ready:
                yield message
                since, printed = time.monotonic(), self._output_size()
            now = time.monotonic()
            if now - checked > _SUSPENDED_SECONDS:
                since = min(now, since + now - checked)
            if beats != self._heartbeat.beats:
                since, beats = now, self._heartbeat.beats
            if now - checked >= _POLL_SECONDS:
                checked = now
                self._enforce_limits(now - since, timeout, printed)

    def _on_done(self, done: Done) -> None:
        if self._allowance is None:
            # A device's context and libraries are no part of what the code under test may use.
            self._allowance = self._usage.memory_info().rss if done.has_device else 0
        if done.is_spoilt:
            _log.info("replacing worker %d, because %s", self.slot, DEVICE_SPOILT)
            self.stop()

    def _enforce_limits(self, waited: float, timeout: float, printed: int) -> None:
        """`printed` is how many bytes the worker had printed when it last replied."""
        self._raise_if_closed()
        # A process that the code under test has started may hold the pipe open after the worker has died.
        if waited > _POLL_SECONDS and not self._process.is_alive() and not self._connection.poll():
            raise self._died()
        if waited > min(timeout, _AFTER_CHILD_CRASH_SECONDS) and (fault := _CHILD_FAULT.search(self._printed(printed))):
            raise self._lost("crash", _CHILD_CRASHED, fault[1])
        # A batch holds many cases, so the limit for one case does not apply to it.
        if waited > (max(timeout, SETUP_SECONDS) if self._heartbeat.phase == Phase.BATCH else timeout):
            raise self._lost("timeout", _TIMED_OUT, f"{timeout:g} s")
        with contextlib.suppress(psutil.Error):
            if self._usage.memory_info().rss > self.memory + (
                _LOADING_BYTES if self._allowance is None else self._allowance
            ):
                raise self._lost("crash", MEMORY_LIMIT, f"{self.memory / 2**30:.3g} GiB")

    def _died(self) -> WorkerLost:
        self._raise_if_closed()
        self._process.join(5)
        return self._lost("crash", _how_it_ended(self._process.exitcode), self._last_line())

    def _lost(self, status: Status, cause: Cause, detail: str) -> WorkerLost:
        lost = WorkerLost(status, cause, detail, self._heartbeat.phase)
        _log.info("worker %d was lost in the %s phase: %s", self.slot, lost.phase.name.lower(), lost)
        self.stop()
        return lost

    def _output_size(self) -> int:
        return os.fstat(self._output.fileno()).st_size

    def _printed(self, start: int = 0) -> str:
        """The end of what the worker and its children have printed, from the byte `start` on."""
        self._output.seek(max(start, self._output_size() - 100_000))
        return self._output.read().decode(errors="replace")

    def _last_line(self) -> str:
        """The last line that the process printed before Python's own report of the fault."""
        printed = self._printed().rpartition("Fatal Python error")
        lines = (printed[0] if printed[1] else printed[2]).strip().splitlines()
        return lines[-1].strip()[:200] if lines else ""

    def _kill(self) -> None:
        process = self._process
        if process is not None:
            # Its process group holds any compiler that it started.
            for kill in (os.killpg, os.kill):
                with contextlib.suppress(OSError):
                    kill(process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self._kill()
        if self._process is not None:
            self._process.join(5)
            self._connection.close()
            self._output.close()
            with contextlib.suppress(OSError):
                os.unlink(self._output_file)
            self._process = None

    def interrupt(self) -> None:
        super().interrupt()
        self._kill()


def _how_it_ended(code: int | None) -> Cause:
    if code is None or code >= 0:
        return _EXITED.of(code=code)
    # Real-time signals have no names of their own.
    names = {each.value: each.name for each in signal.Signals}
    return KILLED.of(signal=names.get(-code, f"signal {-code}"))


def _start_method(setup: Setup | None) -> str:
    """Metal cannot be used in a forked process."""
    return "spawn" if setup and device_in(setup.backend) == "mps" else "forkserver"


def _start_fork_server() -> None:
    """It starts with SIGINT blocked, or Ctrl-C would end its imports with a traceback. Each worker unblocks it."""
    with _without_working_directory():
        # Starting the tracker unblocks the signal, so that comes first.
        multiprocessing.resource_tracker.ensure_running()
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            multiprocessing.forkserver.ensure_running()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def _without_working_directory() -> Iterator[None]:
    """Python started with `-c` looks there first, and would import a user's `random.py` in place of its own."""
    if SAFE_PATH in os.environ:
        yield
        return
    os.environ[SAFE_PATH] = "1"
    try:
        yield
    finally:
        del os.environ[SAFE_PATH]


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """multiprocessing would run the caller's script again in each worker, which need not be safe or cheap."""
    main = vars(sys.modules["__main__"])
    hidden: dict[str, Any] = {name: main[name] for name in ("__spec__", "__file__") if name in main}
    main["__spec__"] = None
    main.pop("__file__", None)
    try:
        yield
    finally:
        main.update(hidden)
