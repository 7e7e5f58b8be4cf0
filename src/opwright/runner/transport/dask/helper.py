"""The helper process, which runs one run's workers on one machine of a cluster.

A Dask worker cannot do that itself: it may not have children by `multiprocessing`, and it outlives the run.
"""

import logging
import os
import pickle
import shutil
import sys
import threading
import time
from collections import defaultdict
from dataclasses import astuple, dataclass, replace
from multiprocessing.connection import Connection, Listener
from typing import Any

import msgspec

from opwright.core.errors import UsageError
from opwright.core.result import Result
from opwright.core.settings import Description, Limits
from opwright.core.setup import Setup
from opwright.runner.pool.preload import preload_for
from opwright.runner.pool.process import LocalWorker
from opwright.runner.pool.worker import WorkerLost
from opwright.runner.transport.dask.bundle import FileBundle
from opwright.worker.messages import Repro, Request, RunScript

#: A client that is killed cannot close its helpers, so they end by themselves after this long without a request.
_IDLE_SECONDS = 600.0


@dataclass(frozen=True)
class RemoteRequest:
    """One request to the worker in one slot."""

    slot: int
    #: When this changes, the slot gets a fresh process.
    process_id: str
    setup: Setup
    limits: Limits
    request: Request[Any]
    timeout: float


def socket_in(folder: str) -> str:
    return os.path.join(folder, "socket")


class _Helper:
    def __init__(self, folder: str, bundle: FileBundle) -> None:
        self._folder, self._root, self._bundle = folder, os.path.join(folder, "files"), bundle
        self._workers: dict[int, tuple[str, LocalWorker]] = {}
        self._logs: defaultdict[int, list[logging.LogRecord]] = defaultdict(list)
        self._answering: set[Connection] = set()
        self._last_heard = time.monotonic()
        bundle.write_under(self._root)
        os.chdir(self._root + bundle.cwd)

    def _worker(self, remote: RemoteRequest) -> LocalWorker:
        slot = remote.slot
        process_id, worker = self._workers.get(slot, ("", None))
        if worker is None or process_id != remote.process_id:
            if worker:
                worker.close()
            setup = self._bundle.setup_under(self._root, remote.setup)
            worker = LocalWorker(setup, remote.limits.bytes(), slot, lambda record: self._logs[slot].append(record))
            self._workers[slot] = remote.process_id, worker
        return worker

    def _with_users_paths(self, value: Any, backend: str) -> Any:
        """A reply with the user's own paths, and with their spelling of the backend."""
        if isinstance(value, str):
            return value.replace(self._root, "")
        if isinstance(value, Result):
            message, cause = self._with_users_paths((value.message, value.cause), backend)
            return msgspec.structs.replace(value, backend=backend, message=message, cause=cause)
        if isinstance(value, Repro):
            return Repro(*self._with_users_paths(astuple(value), backend))
        if isinstance(value, Description):
            return replace(value, backend=backend)
        if isinstance(value, UsageError):
            return UsageError(self._with_users_paths(str(value), backend))
        return tuple(self._with_users_paths(each, backend) for each in value) if isinstance(value, tuple) else value

    def answer(self, connection: Connection) -> None:
        """Send all replies to a request at once, after the worker's log. If an error ended it, that comes last."""
        self._answering.add(connection)
        try:
            remote, replies = connection.recv(), list[Any]()
            request = remote.request
            if isinstance(request, RunScript):
                request = RunScript(self._bundle.script_under(self._root, request.script))
            try:
                replies += self._worker(remote).stream(request, remote.timeout)
            except (UsageError, WorkerLost, RuntimeError) as error:
                replies.append(error)
            replies = [self._with_users_paths(reply, remote.setup.backend) for reply in replies]
            connection.send([*self._logs.pop(remote.slot, ()), *replies])
        finally:
            connection.close()
            self._last_heard = time.monotonic()
            self._answering.remove(connection)

    def end(self) -> None:
        """The workers end by themselves when this process does."""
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
    """`folder` is private to this user, which is what guards the socket. Closing standard input ends the helper."""
    bundle, setup, checks = pickle.load(sys.stdin.buffer)
    preload_for(setup, checks)
    helper, listener = _Helper(folder, bundle), Listener(socket_in(folder), "AF_UNIX", backlog=1024)
    threading.Thread(target=helper.end_with_input, daemon=True).start()
    threading.Thread(target=helper.end_when_idle, daemon=True).start()
    print("ready", flush=True)
    while True:
        threading.Thread(target=helper.answer, args=(listener.accept(),), daemon=True).start()
