"""The launches of one stretch of code, such as a call or a test: what they run under, and what they report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from opwright.gpu.budget import Budget
from opwright.gpu.coverage import Coverage
from opwright.gpu.faults import Stopped
from opwright.gpu.memory import Heap
from opwright.gpu.sampling import Sampling
from opwright.gpu.tuning import Tuning

Written = Mapping[torch.UntypedStorage, str]

# A launcher is called by the code under test, and so cannot be handed its session.
_open: list["Session"] = []


class RecordedLaunch(NamedTuple):
    """A launch that is about to be made, as a step of a recorded program."""

    kernel: str
    tensors: list[torch.Tensor]
    #: For each tensor, whether it may be written to.
    writes: list[bool]
    #: The types that it rounds floats to.
    rounds_to: frozenset[torch.dtype]
    #: The relative error that its approximate instructions may have on a GPU.
    approximation: float
    #: Makes it again in float64, on such tensors. With a seed, its constants are moved by their rounding.
    run_wide: Callable[[Sequence[torch.Tensor], int | None], None]
    #: It was given only addresses, so each tensor stands for all of its storage, and its dtype is a guess.
    is_untyped: bool = False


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
    on_launch: Callable[[RecordedLaunch], None] | None = None
    #: With it, tensors may be only reserved, and a sample of each grid runs.
    sampling: Sampling | None = None
    #: The integers that launches have shown, such as the sizes of tiles, where those are wanted.
    numbers: set[int] | None = None
    #: Surrounds a compiler's work, which no time limit counts.
    untimed: Callable[[], AbstractContextManager[None]] = nullcontext

    #: An error of Triton's front end is told in one line. Otherwise it is raised as it is.
    explains_errors: bool = True
    #: Kernels may be given tensors on the host, as those of a reference are.
    takes_host_tensors: bool = False
    #: No verdict rests on it, so the compiler's later stages are spared.
    is_a_probe: bool = False

    kernels: dict[str, None] = field(default_factory=dict)
    launches: int = 0
    notes: dict[str, None] = field(default_factory=dict)
    #: What kernels rely on that the language does not promise. Finding that takes time, so it is None unless wanted.
    limits: dict[str, None] | None = None
    #: False once memory has been used by its address outside a launch, which a recorded program would miss.
    is_recorded_whole: bool = True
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
        self.launches += 1
        for storage, writer in written.items():
            self.heap.written(storage, writer)
        self.on_written(written)


@contextmanager
def compiling() -> Iterator[None]:
    if (session := current_session()) is None:
        yield
        return
    with session.untimed(), session.budget.paused():
        yield


def current_session() -> Session | None:
    return _open[-1] if _open else None
