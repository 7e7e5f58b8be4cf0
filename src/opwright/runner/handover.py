"""Workers for a Python caller's objects: fresh processes if the objects can be sent, else the next best thing."""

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

from opwright.core.errors import UsageError, describe
from opwright.runner.crew import Crew
from opwright.runner.parcel import pack
from opwright.runner.run import Request, preload_for
from opwright.runner.session import Session
from opwright.runner.settings import Setup
from opwright.runner.worker import SETUP_SECONDS, Signals, Worker

#: How a session words its failure to unpickle.
_NOT_LOADED = "the code under test cannot be loaded in a worker process: "
#: Objects for workers that have this process's memory, or a copy of it.
_lent: dict[int, object] = {}


class _Loan:
    def __reduce__(self) -> tuple[Any, ...]:
        return _borrow, (id(self),)


def _borrow(key: int) -> object:
    return _lent[key]


class _Fork(multiprocessing.get_context("fork").Process):  # type: ignore[misc, name-defined]
    def start(self) -> None:
        # OpenMP's pool, whose threads a fork lacks, and modes such as no_grad belong to the calling thread.
        with warnings.catch_warnings(), ThreadPoolExecutor(1) as fresh_thread:
            warnings.simplefilter("ignore", DeprecationWarning)
            fresh_thread.submit(super().start).result()


class ForkedWorker(Worker):
    """A copy of the calling process, so it has whatever the caller has defined, registered or patched."""

    process_type = _Fork

    def __init__(self, setup: Setup | None, memory: int, slot: int = 0) -> None:
        super().__init__(setup, memory + psutil.Process().memory_info().rss, slot)


class InProcessWorker(Worker):
    """The calling process itself. Nothing stops a crash or a hang."""

    _session: Session | None = None

    def ask(self, request: str, *arguments: Any, timeout: float = SETUP_SECONDS) -> Iterator[Any]:
        assert self._setup is not None
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            self._session = self._session or Session(self._setup, Signals(), self._slot)
            for message in getattr(self._session, request)(*arguments):
                if self._closed:
                    raise KeyboardInterrupt
                yield message


def _can_fork(setup: Setup) -> bool:
    """Accelerators' drivers, compilers' thread pools and macOS's system libraries do not survive a fork."""
    return sys.platform == "linux" and setup.backend == "cpu" and not torch.accelerator.is_available()


def _with_objects(request: Request, objects: bytes, worker_type: type[Worker]) -> Request:
    return replace(request, setup=replace(request.setup, objects=objects), worker_type=worker_type)


def _started(request: Request, stack: ExitStack) -> tuple[Request, Crew]:
    preload_for(request.setup, request.selection.checks)
    crew = stack.enter_context(Crew(request.setup, request.limits, request.worker_type))
    list(crew.workers[0].ask("describe", request.selection))
    return request, crew


def _hand_over(request: Request, objects: tuple[object, ...], stack: ExitStack) -> tuple[Request, Crew]:
    if all(each is None for each in objects):
        return _started(request, stack)
    try:
        packed = pack(objects)
    except Exception as error:
        obstacle = describe(error)
    else:
        try:
            return _started(_with_objects(request, packed, Worker), stack)
        except UsageError as error:
            if not str(error).startswith(_NOT_LOADED):
                raise
            obstacle = str(error).removeprefix(_NOT_LOADED)
    loan = _Loan()
    _lent[id(loan)] = objects
    stack.callback(lambda: _lent.pop(id(loan)))
    if _can_fork(request.setup):
        importlib.import_module("torch._dynamo")  # Or every fork would, on its first call of a custom operator.
        return _started(_with_objects(request, pickle.dumps(loan), ForkedWorker), stack)
    warnings.warn(
        f"opwright is running in this process, where it cannot survive a crash or stop a hang, because {obstacle}."
        " Define the code under test at the top level of a module to have it isolated.",
        stacklevel=1,
    )
    return _started(_with_objects(request, pickle.dumps(loan), InProcessWorker), stack)


@contextmanager
def handed_over(request: Request, objects: tuple[object, ...]) -> Iterator[tuple[Request, Crew]]:
    """A crew that has loaded `objects`, as `Setup.objects` orders them, and the request to use with it."""
    with ExitStack() as stack:
        yield _hand_over(request, objects, stack)
