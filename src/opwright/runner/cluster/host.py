"""A process that keeps one run's workers on one machine of a cluster.

Dask's own processes may not have children by `multiprocessing`, and outlive the run. This one ends with the run.
"""

import os
import pickle
import shutil
import sys
import threading
import time
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, Listener
from typing import Any

import msgspec

from opwright.core.errors import UsageError
from opwright.core.result import Result
from opwright.runner.cluster.luggage import Luggage
from opwright.runner.run import preload_for
from opwright.runner.settings import Description, Limits, Setup
from opwright.runner.worker import Worker, WorkerLost

#: A client that is killed says no goodbye.
_IDLE_SECONDS = 600.0


@dataclass(frozen=True)
class Errand:
    """One request to the worker in one slot."""

    slot: int
    #: When this changes, the slot gets a fresh process.
    life: str
    setup: Setup
    limits: Limits
    request: str
    arguments: tuple[Any, ...]
    timeout: float


def socket_in(folder: str) -> str:
    return os.path.join(folder, "socket")


class _Host:
    def __init__(self, folder: str, luggage: Luggage) -> None:
        self._folder, self._root, self._luggage = folder, os.path.join(folder, "files"), luggage
        self._workers: dict[int, tuple[str, Worker]] = {}
        self._answering: set[Connection] = set()
        self._last_heard = time.monotonic()
        luggage.unpack(self._root)
        os.chdir(self._root + luggage.cwd)

    def _worker(self, errand: Errand) -> Worker:
        life, worker = self._workers.get(errand.slot, ("", None))
        if worker is None or life != errand.life:
            if worker:
                worker.close()
            worker = Worker(self._luggage.setup_under(self._root, errand.setup), errand.limits.bytes(), errand.slot)
            self._workers[errand.slot] = errand.life, worker
        return worker

    def _as_at_home(self, value: Any, backend: str) -> Any:
        """With the user's own paths, and their spelling of the backend."""
        if isinstance(value, str):
            return value.replace(self._root, "")
        if isinstance(value, Result):
            message, cause = self._as_at_home((value.message, value.cause), backend)
            return msgspec.structs.replace(value, backend=backend, message=message, cause=cause)
        if isinstance(value, Description):
            return replace(value, backend=backend)
        if isinstance(value, UsageError):
            return UsageError(self._as_at_home(str(value), backend))
        return tuple(self._as_at_home(each, backend) for each in value) if isinstance(value, tuple) else value

    def answer(self, connection: Connection) -> None:
        """Send every message of an errand at once. If an error ended it, that comes last."""
        self._answering.add(connection)
        try:
            errand, messages = connection.recv(), list[Any]()
            try:
                worker = self._worker(errand)
                if errand.request == "run_script":
                    script = self._luggage.script_under(self._root, *errand.arguments)
                    messages += worker.run_script(script, errand.timeout)
                else:
                    messages += worker.ask(errand.request, *errand.arguments, timeout=errand.timeout)
            except (UsageError, WorkerLost, RuntimeError) as error:
                messages.append(error)
            connection.send([self._as_at_home(message, errand.setup.backend) for message in messages])
        finally:
            connection.close()
            self._last_heard = time.monotonic()
            self._answering.remove(connection)

    def end(self) -> None:
        """The workers die with their parent."""
        shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(0)

    def end_with_input(self) -> None:
        os.read(0, 1)
        self.end()

    def end_when_idle(self) -> None:
        while self._answering or time.monotonic() - self._last_heard < _IDLE_SECONDS:
            time.sleep(10)
        self.end()


def main(folder: str) -> None:
    """`folder` is private to this user, which is what guards the socket. Closing standard input ends the host."""
    luggage, setup, checks = pickle.load(sys.stdin.buffer)
    preload_for(setup, checks)
    host, listener = _Host(folder, luggage), Listener(socket_in(folder), "AF_UNIX", backlog=1024)
    threading.Thread(target=host.end_with_input, daemon=True).start()
    threading.Thread(target=host.end_when_idle, daemon=True).start()
    print("ready", flush=True)
    while True:
        threading.Thread(target=host.answer, args=(listener.accept(),), daemon=True).start()
