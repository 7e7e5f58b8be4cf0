"""The parent's view of one worker, wherever its process runs."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from opwright.core.cause import MEMORY_LIMIT, Cause
from opwright.core.heartbeat import Phase
from opwright.core.result import Status
from opwright.core.setup import Setup
from opwright.worker.messages import Reply, Request

#: The time limit for imports and planning, which a short --timeout is not meant to cut off.
SETUP_SECONDS = 600.0
_Self = TypeVar("_Self", bound="Worker")


class WorkerLost(Exception):
    """The worker crashed, hung or outgrew its memory. Its next request starts a fresh process."""

    def __init__(self, status: Status, cause: Cause, detail: str, phase: Phase) -> None:
        super().__init__(f"{cause}: {detail}" if detail else str(cause))
        self.status, self.cause, self.detail, self.phase = status, cause, detail, phase

    @property
    def died(self) -> bool:
        """Whether the process ended by itself, and was not stopped at a limit."""
        return self.status == "crash" and self.cause != MEMORY_LIMIT

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerLost, (self.status, self.cause, self.detail, self.phase)


class Worker:
    """Its process starts with the first request. One thread uses it at a time, but any may call `interrupt`."""

    def __init__(self, slot: int, memory: int) -> None:
        self.slot = slot
        #: The most bytes that its process may hold.
        self.memory = memory
        self._closed = False

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return False

    def stream(self, request: Request[Reply], timeout: float = SETUP_SECONDS) -> Iterator[Reply]:
        """The replies to a request, as they come. `timeout` applies to the gap between them. Raises `WorkerLost`."""
        raise NotImplementedError

    def ask(self, request: Request[Reply], timeout: float = SETUP_SECONDS) -> Reply:
        """The reply to a request that has exactly one."""
        (reply,) = self.stream(request, timeout)
        return reply

    def stop(self) -> None:
        """End the process. The next request starts a fresh one."""

    def interrupt(self) -> None:
        """Make the request in progress, and any later one, raise KeyboardInterrupt."""
        self._closed = True

    def close(self) -> None:
        self._closed = True
        self.stop()

    def _raise_if_closed(self) -> None:
        if self._closed:
            raise KeyboardInterrupt


#: Makes a worker from a set-up, a memory limit and a slot.
WorkerFactory = Callable[[Setup, int, int], Worker]


def relay(record: logging.LogRecord) -> None:
    """Log a worker's record in this process, if its level is wanted here."""
    log = logging.getLogger(record.name)
    if log.isEnabledFor(record.levelno):
        log.handle(record)
