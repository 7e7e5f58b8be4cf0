"""The launches of one stretch of code, such as a call or a test: what they run under, and what they report."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from opwright.gpu.budget import Budget
from opwright.gpu.coverage import Coverage
from opwright.gpu.faults import Stopped
from opwright.gpu.memory import Heap
from opwright.gpu.tuning import Tuning

Written = Mapping[torch.UntypedStorage, str]

# A launcher is called by the code under test, and so cannot be handed its session.
_open: list["Session"] = []


@dataclass(eq=False)
class Session:
    heap: Heap
    #: Otherwise launches are made on a real GPU, and the simulator only checks them first.
    is_simulated: bool
    tuning: Tuning = field(default_factory=Tuning)
    budget: Budget = field(default_factory=Budget)
    #: Told which lines and configurations have run, where that is wanted.
    coverage: Coverage | None = None
    #: Told of the storages that each launch wrote to, and given what each function in C++ returns.
    on_written: Callable[[Written], None] = lambda written: None
    on_returned: Callable[[Any], Any] = lambda result: result
    on_stopped: Callable[[Stopped], None] = lambda stopped: None

    #: Kernels may be given tensors on the host, as those of a reference are.
    takes_host_tensors: bool = False

    kernels: dict[str, None] = field(default_factory=dict)
    notes: dict[str, None] = field(default_factory=dict)
    #: A real GPU has multiplied float32 in TF32.
    used_tf32: bool = False
    #: The first fault, and the latest ordinary error that a launch raised.
    stopped: Stopped | None = None
    launch_error: str = ""

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Raises the first fault, even if the code inside has caught it."""
        self.stay_open()
        try:
            yield
        except Exception:
            if not self.stopped:
                raise
        finally:
            self.close()
        if self.stopped:
            raise self.stopped

    def stay_open(self) -> None:
        """Take the launches of all code that has no other session, until `close`."""
        _open.append(self)

    def close(self) -> None:
        _open.remove(self)

    @contextmanager
    def launching(self, kernel: str) -> Iterator[None]:
        try:
            yield
        except Stopped as stopped:
            self.stopped = self.stopped or stopped
            self.on_stopped(stopped)
            raise
        except Exception as error:
            self.launch_error = f"{kernel} raised {type(error).__name__}"
            raise

    def launched(self, kernel: str, written: Written) -> None:
        """`written` has the storages that it wrote to, each with where it did so if that is known."""
        self.kernels[kernel] = None
        for storage, writer in written.items():
            self.heap.written(storage, writer)
        self.on_written(written)


def current_session() -> Session | None:
    return _open[-1] if _open else None
