"""How long a simulation may take."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from opwright.gpu.faults import TooMuchWork

DEFAULT_SECONDS = 60.0
#: Reading the CPU time is a system call, so it is done only this often.
_SECONDS_BETWEEN_LOOKS = 0.01
#: After so long, work that would not end in time is given up at once.
_SECONDS_TO_SEE_PACE = 0.25


@dataclass
class Budget:
    """It counts CPU time, so a busy machine gives the same verdict. Compiling does not count."""

    seconds: float = DEFAULT_SECONDS
    #: Called while the simulation is making progress.
    on_progress: Callable[[], None] = lambda: None
    _spent: float = field(default=0.0, init=False)
    _started: float = field(default=0.0, init=False)
    _next_look: float = field(default=0.0, init=False)

    @contextmanager
    def spending(self) -> Iterator[None]:
        self._started = time.thread_time()
        try:
            yield
        finally:
            self._spent = self.spent

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.thread_time()
        try:
            yield
        finally:
            self._started += time.thread_time() - started

    @property
    def spent(self) -> float:
        """Only while it is being spent."""
        return self._spent + time.thread_time() - self._started

    def require(self, started: float = 0.0, done: int = 0, left: int = 0) -> None:
        """Raises `TooMuchWork` unless what is `left` of some work can be afforded, at the pace since it `started`."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        self.on_progress()
        spent = self.spent
        has_pace = done and spent - started > _SECONDS_TO_SEE_PACE
        if spent + ((spent - started) * left / done if has_pace else 0) > self.seconds:
            raise TooMuchWork(self.seconds)
