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

from opwright.core.errors import UsageError, describe, install_line
from opwright.core.settings import Limits
from opwright.core.setup import Setup
from opwright.runner.config import RunConfig
from opwright.runner.pool.worker import SETUP_SECONDS, Worker, relay
from opwright.runner.transport.dask import tasks
from opwright.runner.transport.dask.bundle import FileBundle
from opwright.runner.transport.dask.helper import RemoteRequest
from opwright.worker.messages import Reply, Request

_log = logging.getLogger(__name__)
_CONNECT_SECONDS = 10
_WAIT_FOR_WORKERS_SECONDS = 60
_POLL_SECONDS = 0.5
_MOST_ATTEMPTS = 5
_RESUME = "What had finished is stored, and --resume goes on from there"


class _DaskWorkerGone(Exception):
    pass


def _by_value() -> Callable[..., Any]:
    """A nested function is pickled by value, so the scheduler needs no opwright, and a worker with none can say so."""

    def opwright_task(name: str, *arguments: Any) -> Any:
        import importlib

        return getattr(importlib.import_module("opwright.runner.transport.dask.tasks"), name)(*arguments)

    return opwright_task


class _Cluster:
    def __init__(self, client: Any, payload: bytes) -> None:
        self._client, self._payload, self._run = client, payload, uuid.uuid4().hex
        self._task, self._lock = _by_value(), threading.Lock()
        #: The Dask worker that serves each slot, and those that have a helper process.
        self._addresses: dict[int, str] = {}
        self._with_helper: set[str] = set()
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

    def _address(self, slot: int, check: Callable[[], None]) -> str:
        with self._lock:
            if slot not in self._addresses:
                live, load = self.threads(check), Counter(self._addresses.values())
                self._addresses[slot] = min(sorted(live), key=lambda address: (load[address] + 1) / live[address])
            return self._addresses[slot]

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

    def _open_helper(self, address: str, check: Callable[[], None]) -> None:
        for name, found in self._call(address, check, "open_helper", self._run, self._payload).items():
            if (wanted := self._versions.setdefault(name, found)) != found:
                raise UsageError(f"--scheduler: the worker {address} has {name} {found}, and this run uses {wanted}")
        self._with_helper.add(address)

    def send(self, request: RemoteRequest, check: Callable[[], None]) -> list[Any]:
        """The replies to a request come all at once or not at all, so sending it again repeats no result."""
        for _ in range(_MOST_ATTEMPTS):
            address = self._address(request.slot, check)
            with suppress(_DaskWorkerGone):
                if address not in self._with_helper:
                    self._open_helper(address, check)
                if answer := self._call(address, check, "forward", self._run, pickle.dumps(request)):
                    return pickle.loads(answer)
            check()
            _log.info("the Dask worker %s is gone, so its request goes to another", address)
            self._with_helper.discard(address)
            with self._lock:
                del self._addresses[request.slot]
        raise UsageError(f"--scheduler: {_MOST_ATTEMPTS} workers in a row were lost on one request. {_RESUME}")

    def close(self) -> None:
        with suppress(Exception):
            self._client.run(
                self._task, "close_helper", self._run, on_error="ignore", callback_timeout=_CONNECT_SECONDS
            )


class _RemoteWorker(Worker):
    def __init__(self, cluster: _Cluster, setup: Setup, limits: Limits, slot: int) -> None:
        super().__init__(slot, limits.bytes())
        self._cluster, self._setup, self._limits, self._process_id = cluster, setup, limits, ""

    @property
    def running(self) -> bool:
        return bool(self._process_id)

    def stream(self, request: Request[Reply], timeout: float = SETUP_SECONDS) -> Iterator[Reply]:
        self._raise_if_closed()
        self._process_id = self._process_id or uuid.uuid4().hex
        remote = RemoteRequest(self.slot, self._process_id, self._setup, self._limits, request, timeout)
        for message in self._cluster.send(remote, self._raise_if_closed):
            if isinstance(message, Exception):
                self.stop()
                raise message
            if isinstance(message, logging.LogRecord):
                relay(message)
            else:
                yield message

    def stop(self) -> None:
        self._process_id = ""


def _connect(address: str) -> Any:
    try:
        import distributed
    except ImportError as error:
        raise UsageError(f"--scheduler needs `{install_line('cluster')}`") from error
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
def on_cluster(config: RunConfig, address: str | None, most_jobs: int | None) -> Iterator[RunConfig]:
    """The configuration, with a worker for each thread of the cluster."""
    if address is None:
        yield config
        return
    payload = pickle.dumps((FileBundle.of(config.setup), config.setup, config.checks))
    with _connect(address) as client:
        cluster = _Cluster(client, payload)
        threads = cluster.threads()
        # The default limit on memory is worked out on each machine, from these limits.
        remote_limits = replace(config.limits, jobs=max(threads.values()))

        def make_worker(setup: Setup, _: int, slot: int) -> Worker:
            return _RemoteWorker(cluster, setup, remote_limits, slot)

        jobs = min(sum(threads.values()), most_jobs or sum(threads.values()))
        try:
            yield replace(config, limits=replace(config.limits, jobs=jobs, jobs_given=True), make_worker=make_worker)
        finally:
            cluster.close()
