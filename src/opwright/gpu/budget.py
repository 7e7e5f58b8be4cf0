"""How long a simulation may take."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from opwright.gpu.faults import TooMuchWork

DEFAULT_SECONDS = 60.0
#: Reading the CPU time is a system call, so it is done only this often.
_SECONDS_BETWEEN_LOOKS = 0.01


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

    def require(self, seconds: float = 0.0) -> None:
        """Raises `TooMuchWork` unless so much is left."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _SECONDS_BETWEEN_LOOKS
        self.on_progress()
        if self.spent + seconds > self.seconds:
            raise TooMuchWork(self.seconds)
