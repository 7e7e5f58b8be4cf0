"""The user's end: workers that stand for processes on the cluster, and move when a Dask worker is lost."""

import logging
import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from opwright.core.errors import UsageError, describe
from opwright.runner.cluster import tasks
from opwright.runner.cluster.host import Errand
from opwright.runner.cluster.luggage import Luggage
from opwright.runner.run import Request
from opwright.runner.settings import Setup
from opwright.runner.worker import SETUP_SECONDS, Worker

_CONNECT_SECONDS = 10
_WAIT_FOR_WORKERS_SECONDS = 60
_POLL_SECONDS = 0.5
_MOST_ATTEMPTS = 5
_RESUME = "What had finished is stored, and --resume goes on from there"


class _DaskWorkerGone(Exception):
    pass


def _by_value() -> Callable[..., Any]:
    """A nested function travels whole, so the scheduler needs no opwright, and a worker with none can say so."""

    def opwright_task(name: str, *arguments: Any) -> Any:
        import importlib

        return getattr(importlib.import_module("opwright.runner.cluster.tasks"), name)(*arguments)

    return opwright_task


class _Cluster:
    def __init__(self, client: Any, payload: bytes) -> None:
        self._client, self._payload, self._run = client, payload, uuid.uuid4().hex
        self._task, self._lock = _by_value(), threading.Lock()
        #: The Dask worker that serves each slot, and those that have a host.
        self._homes: dict[int, str] = {}
        self._hosts: set[str] = set()
        self._versions = {"opwright": tasks.versions()["opwright"]}

    def _live(self) -> dict[str, int]:
        """Each Dask worker's number of threads."""
        try:
            return self._client.nthreads(callback_timeout=_CONNECT_SECONDS * 3)
        except Exception as error:
            raise UsageError(f"--scheduler: the scheduler is gone: {describe(error)}. {_RESUME}") from error

    def threads(self, check: Callable[[], None] = lambda: None) -> dict[str, int]:
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS
        while not (live := self._live()):
            check()
            if time.monotonic() > deadline:
                raise UsageError(f"--scheduler: the cluster has had no worker for {_WAIT_FOR_WORKERS_SECONDS} s")
            time.sleep(_POLL_SECONDS)
        return live

    def _home(self, slot: int, check: Callable[[], None]) -> str:
        with self._lock:
            if slot not in self._homes:
                live, load = self.threads(check), Counter(self._homes.values())
                self._homes[slot] = min(sorted(live), key=lambda address: (load[address] + 1) / live[address])
            return self._homes[slot]

    def _call(self, address: str, check: Callable[[], None], *call: Any) -> Any:
        import distributed

        future = self._client.submit(self._task, *call, workers=[address], pure=False)
        try:
            while True:
                try:
                    return future.result(timeout=_POLL_SECONDS)
                except distributed.TimeoutError:
                    check()
                    if address not in self._live():
                        raise _DaskWorkerGone from None
        except distributed.KilledWorker:
            raise _DaskWorkerGone from None
        except ImportError as error:
            raise UsageError(f"--scheduler: install opwright on the worker {address}: {describe(error)}") from error
        except (_DaskWorkerGone, UsageError):
            raise
        except Exception as error:
            raise UsageError(f"--scheduler: a task on {address} failed: {describe(error)}. {_RESUME}") from error
        finally:
            future.release()

    def _open_host(self, address: str, check: Callable[[], None]) -> None:
        for name, found in self._call(address, check, "open_host", self._run, self._payload).items():
            if (wanted := self._versions.setdefault(name, found)) != found:
                raise UsageError(f"--scheduler: the worker {address} has {name} {found}, and this run uses {wanted}")
        self._hosts.add(address)

    def send(self, errand: Errand, check: Callable[[], None]) -> list[Any]:
        """An errand's messages come all at once or not at all, so doing it again doubles nothing."""
        for _ in range(_MOST_ATTEMPTS):
            address = self._home(errand.slot, check)
            with suppress(_DaskWorkerGone):
                if address not in self._hosts:
                    self._open_host(address, check)
                if answer := self._call(address, check, "pass_on", self._run, pickle.dumps(errand)):
                    return pickle.loads(answer)
            check()
            self._hosts.discard(address)
            with self._lock:
                del self._homes[errand.slot]
        raise UsageError(f"--scheduler: {_MOST_ATTEMPTS} workers in a row were lost on one request. {_RESUME}")

    def close(self) -> None:
        with suppress(Exception):
            self._client.run(self._task, "close_host", self._run, on_error="ignore", callback_timeout=_CONNECT_SECONDS)


class _RemoteWorker(Worker):
    def __init__(self, cluster: _Cluster, blank: Errand) -> None:
        super().__init__(blank.setup, 0, blank.slot)
        self._cluster, self._blank, self._life = cluster, blank, ""

    @property
    def running(self) -> bool:
        return bool(self._life)

    def _check(self) -> None:
        if self._closed:
            raise KeyboardInterrupt

    def ask(self, request: str, *arguments: Any, timeout: float = SETUP_SECONDS) -> Iterator[Any]:
        self._check()
        self._life = self._life or uuid.uuid4().hex
        errand = replace(self._blank, life=self._life, request=request, arguments=arguments, timeout=timeout)
        for message in self._cluster.send(errand, self._check):
            if isinstance(message, Exception):
                self.stop()
                raise message
            yield message

    def run_script(self, script: str, timeout: float) -> list[tuple[object, str]]:
        return list(self.ask("run_script", script, timeout=timeout))

    def stop(self) -> None:
        self._life = ""


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise UsageError("--scheduler needs `pip install 'opwright[cluster]'`") from error
    # It logs a traceback for each error that it also raises.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    # With no address, Dask would start a cluster of its own.
    if not address.strip():
        raise UsageError("--scheduler is empty. It takes an address such as tcp://10.0.0.1:8786")
    try:
        return distributed.Client(address.strip(), timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise UsageError(f"--scheduler: cannot reach a Dask scheduler at {address}: {describe(error)}") from error


@contextmanager
def on_cluster(request: Request, address: str | None, most_jobs: int | None) -> Iterator[Request]:
    """The request, with a worker for each thread of the cluster."""
    if address is None:
        yield request
        return
    payload = pickle.dumps((Luggage.pack(request.setup), request.setup, request.selection.checks))
    with _connect(address) as client:
        cluster = _Cluster(client, payload)
        threads = cluster.threads()
        # The default limit on memory is worked out on each machine.
        there = replace(request.limits, jobs=max(threads.values()))

        def worker(setup: Setup, _: int, slot: int) -> Worker:
            return _RemoteWorker(cluster, Errand(slot, "", setup, there, "", (), 0))

        jobs = min(sum(threads.values()), most_jobs or sum(threads.values()))
        try:
            yield replace(request, limits=replace(request.limits, jobs=jobs), worker_type=worker)
        finally:
            cluster.close()
