"""What a run is asked to do, as plain data that travels to workers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from opwright.core.names import Depth, VariedAxis
from opwright.core.query import Query
from opwright.core.shards import Shard

#: The most cases in a chunk, on a backend that does not compile.
EAGER_CHUNK = 250
_WORKERS_FOR_EACH_DEVICE = 3
#: A run shares so many budgets among its checks, unless each would get less than the second part of one.
_SPARE_BUDGETS, _LEAST_SPARE = 28, 0.1


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Pair:
    """One candidate for `verify`. Its reference and it are spelt FILE.py[:NAME], or are among `Setup.objects`."""

    name: str
    reference: str
    #: With none, the backend's compilation of the reference is under test.
    candidate: str | None
    #: The axes on which a wrong answer is a failure.
    binding: tuple[VariedAxis, ...]


@dataclass(frozen=True)
class Selection:
    """Which cases to run."""

    #: Each of these three selects everything if it is empty.
    queries: tuple[Query, ...] = ()
    checks: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    depth: Depth = "standard"
    #: One case by its exact id, whether or not the plan holds it.
    case: str | None = None
    #: Probes of dtypes also judge their answers, for a support matrix that can say `wrong`.
    judge_support: bool = False
    shard: Shard = field(default_factory=Shard)
    #: Where cases are numbered and have no end: the numbers, and the forms of the culprits that they should not hold.
    numbers: Sequence[int] = ()
    avoided: tuple[str, ...] = ()
    #: The fewer operators and checks are selected, the more cases each gets beyond the default plan.
    widens: bool = False
    #: So many further cases of each operator and check are drawn by the seed.
    explore: int = 0

    def spare(self, count: int) -> float:
        """How many times its budget each check may add, in a run of `count` pairs of an operator and a check."""
        share = (_SPARE_BUDGETS if self.depth != "quick" else 2 if self.dtypes else 0) / max(count, 1)
        return share if self.widens and share >= _LEAST_SPARE else 0.0


@dataclass(frozen=True)
class Limits:
    jobs: int = field(default_factory=available_cores)
    #: Seconds for one case. The default depends on whether the backend compiles.
    timeout: float | None = None
    #: Bytes for one worker. The default leaves a share for each worker and one for everything else.
    memory: int | None = None
    #: `jobs` was asked for, and is not just the default of one for each core.
    jobs_given: bool = False

    def on_accelerators(self, count: int) -> "Limits":
        """Each worker holds a context of several hundred MB on its device, so by default there are only a few."""
        return (
            replace(self, jobs=min(self.jobs, _WORKERS_FOR_EACH_DEVICE * count))
            if count and not self.jobs_given
            else self
        )

    def seconds(self, compiles: bool) -> float:
        return self.timeout or (600.0 if compiles else 60.0)

    def bytes(self) -> int:
        return self.memory or min(16 << 30, max(2 << 30, psutil.virtual_memory().total // (self.jobs + 1)))


@dataclass(frozen=True)
class Policy:
    """What turns a run red."""

    expect: Path | None = None
    update_expectations: bool = False
    allow_fallback: bool = False
    strict: bool = False


@dataclass(frozen=True)
class Chunk:
    """Cases of one operator and check, which one worker runs in order."""

    op: str
    check: str
    cases: tuple[str, ...]


#: What a worker has run since it started, oldest first, as far back as is remembered.
History = tuple[Chunk, ...]


@dataclass(frozen=True)
class Description:
    """What a worker finds once it has loaded a `Setup`."""

    #: The selected operators, and all that the catalogs hold.
    ops: tuple[str, ...]
    all_ops: tuple[str, ...]
    #: Those of them that are PyTorch's own, and so may have known bugs.
    builtin: frozenset[str]
    backend: str
    compiles: bool
    versions: dict[str, str]
    machine: dict[str, str]
    accelerators: int = 0
