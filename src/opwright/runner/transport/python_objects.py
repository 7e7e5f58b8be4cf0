"""Workers for the objects of a Python caller, which has imported torch already.

The objects are pickled for fresh processes. If that fails, workers are forked from the caller, and where a fork is
not safe, the checks run in the caller's own process.
"""

import importlib
import multiprocessing
import pickle
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import psutil
import torch

from opwright._torch.random_state import preserving_random_state
from opwright.core.errors import DeviceSpoilt, UsageError, describe
from opwright.core.setup import Setup
from opwright.execution.process_state import undoing_changes
from opwright.gpu.device.native import simulated_device
from opwright.runner.config import RunConfig
from opwright.runner.pool.pool import WorkerPool
from opwright.runner.pool.process import LocalWorker
from opwright.runner.pool.worker import SETUP_SECONDS, Worker, WorkerFactory
from opwright.runner.transport.pickling import pickle_for_worker
from opwright.worker.context import WorkerContext, load_context
from opwright.worker.handlers import handle
from opwright.worker.messages import Describe, Reply, Request, RunScript, UnloadableObjects

_ISOLATE = "Define the code under test at the top level of a module to have it isolated"
#: Objects for workers that have this process's memory, or a copy of it.
_inherited: dict[int, object] = {}


class _InheritedObjects:
    """Pickles as a key into `_inherited`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, (id(self),)


def _look_up(key: int) -> object:
    return _inherited[key]


class _Fork(multiprocessing.get_context("fork").Process):  # type: ignore[misc, name-defined]
    def start(self) -> None:
        # The fork is made from a fresh thread, because OpenMP's pool and modes such as no_grad belong to the caller's.
        with warnings.catch_warnings(), ThreadPoolExecutor(1) as fresh_thread:
            warnings.simplefilter("ignore", DeprecationWarning)
            fresh_thread.submit(super().start).result()


class ForkedWorker(LocalWorker):
    """A copy of the calling process, so it has whatever the caller has defined, registered or patched."""

    def __init__(self, setup: Setup, memory: int, slot: int = 0) -> None:
        super().__init__(setup, memory + psutil.Process().memory_info().rss, slot)

    def _new_process(self, **arguments: Any) -> Any:
        return _Fork(**arguments)

    def _launch(self, process: Any) -> None:
        process.start()


class InProcessWorker(Worker):
    """The calling process itself. Nothing stops a crash or a hang."""

    def __init__(self, setup: Setup, memory: int, slot: int = 0) -> None:
        super().__init__(slot, memory)
        self._setup = setup
        self._context: WorkerContext | None = None

    def stream(self, request: Request[Reply], timeout: float = SETUP_SECONDS) -> Iterator[Reply]:
        if isinstance(request, RunScript):
            with LocalWorker(None, self.memory) as bare:
                yield from bare.stream(request, timeout)  # type: ignore[misc]
            return
        with warnings.catch_warnings(), preserving_random_state(), undoing_changes():
            self._context = self._context or load_context(self._setup, self.slot)
            try:
                for reply in handle(self._context, request):
                    self._raise_if_closed()
                    yield reply
            except DeviceSpoilt:
                raise UsageError(
                    f"an error has spoilt the device, and this process cannot be replaced. {_ISOLATE}"
                ) from None


def _can_fork(setup: Setup) -> bool:
    """Accelerators' drivers, compilers' thread pools and macOS's system libraries do not survive a fork."""
    has_device = torch.accelerator.is_available() or simulated_device() is not None
    return sys.platform == "linux" and setup.backend == "cpu" and not has_device


def _with_objects(config: RunConfig, objects: bytes, make_worker: WorkerFactory) -> RunConfig:
    return replace(config, setup=replace(config.setup, objects=objects), make_worker=make_worker)


def _started(config: RunConfig, stack: ExitStack) -> tuple[RunConfig, WorkerPool]:
    pool = stack.enter_context(config.open_pool())
    pool.workers[0].ask(Describe(config.selection))
    return config, pool


def _start_pool(config: RunConfig, objects: tuple[object, ...], stack: ExitStack) -> tuple[RunConfig, WorkerPool]:
    if all(each is None for each in objects):
        return _started(config, stack)
    try:
        pickled = pickle_for_worker(objects)
    except Exception as error:
        obstacle = describe(error)
    else:
        try:
            return _started(_with_objects(config, pickled, LocalWorker), stack)
        except UnloadableObjects as error:
            obstacle = str(error)
    key = _InheritedObjects()
    _inherited[id(key)] = objects
    stack.callback(lambda: _inherited.pop(id(key)))
    if _can_fork(config.setup):
        # Otherwise every fork would import Dynamo on its first call of a custom operator.
        importlib.import_module("opwright._torch.preload.dynamo")
        return _started(_with_objects(config, pickle.dumps(key), ForkedWorker), stack)
    warnings.warn(
        f"opwright is running in this process, where it cannot survive a crash or stop a hang, because {obstacle}."
        f" {_ISOLATE}.",
        stacklevel=1,
    )
    return _started(_with_objects(config, pickle.dumps(key), InProcessWorker), stack)


@contextmanager
def pool_with_objects(config: RunConfig, objects: tuple[object, ...]) -> Iterator[tuple[RunConfig, WorkerPool]]:
    """A pool that has loaded `objects`, in the order of `Setup.objects`, and the configuration to use with it."""
    with ExitStack() as stack:
        yield _start_pool(config, objects, stack)
