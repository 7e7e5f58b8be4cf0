"""What a worker is doing, kept in shared memory so that the parent can read it after a crash."""

import enum
import threading
import time
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager

#: Even a build must end some time.
_LONGEST_BUILD_SECONDS = 1800


class Phase(enum.IntEnum):
    """The phase decides who is blamed if the worker is lost."""

    #: Running the code under test.
    SUBJECT = 0
    #: Running eager CPU or the reference.
    ORACLE = 1
    #: Compiling many cases at once.
    BATCH = 2


class Heartbeat:
    """Two integers: the phase, and a count that shows progress between replies."""

    SIZE = 2

    def __init__(self, cells: MutableSequence[int] | None = None) -> None:
        self.cells = [0] * self.SIZE if cells is None else cells

    @property
    def phase(self) -> Phase:
        return Phase(self.cells[0])

    @property
    def beats(self) -> int:
        return self.cells[1]

    def enter(self, phase: Phase) -> None:
        self.cells[0] = phase

    @contextmanager
    def during(self, phase: Phase) -> Iterator[None]:
        previous, self.cells[0] = self.cells[0], phase
        try:
            yield
        finally:
            self.cells[0] = previous

    def beat(self) -> None:
        self.cells[1] += 1


#: That of this process, if it is a worker.
own_heartbeat = Heartbeat()


@contextmanager
def untimed() -> Iterator[None]:
    """Surrounds a compiler's build, which does not count against the time limit for a case."""
    done, deadline = threading.Event(), time.monotonic() + _LONGEST_BUILD_SECONDS

    def keep_beating() -> None:
        while not done.wait(0.2) and time.monotonic() < deadline:
            own_heartbeat.beat()

    (thread := threading.Thread(target=keep_beating, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        own_heartbeat.beat()
