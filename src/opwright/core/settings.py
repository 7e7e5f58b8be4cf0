"""What a run is asked to do, as plain data that travels to workers."""

import logging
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
class Setup:
    """What is under test, and where. Every worker loads this first."""

    backend: str = "cpu"
    impl: str | None = None
    #: Where the operators are declared. With none, the built-in catalog is used.
    catalogs: tuple[str, ...] = ()
    #: Modules to import before anything else, such as a vendor's device plugin.
    imports: tuple[str, ...] = ()
    #: From Python callers: a cloudpickle of (OpInfos or what makes a task or None, impl or None, Backend or None).
    objects: bytes | None = None
    seed: int = 0
    batch: bool = True
    #: Workers take these device indices in turn.
    devices: tuple[int, ...] = ()
    #: Let what the code under test prints reach the terminal.
    show_output: bool = False
    #: For `verify`: what is under test in place of operators, and the dtypes to run the examples in.
    pairs: tuple[Pair, ...] = ()
    example_dtypes: tuple[str, ...] = ()
    #: For `verify`: gradients are owed, whether or not an example requires one.
    backward: bool = False
    #: For `fuzz`: generated programs are under test in place of operators.
    fuzzes: bool = False
    #: Workers send the parent their log records of this level and above. The default is the level in force here.
    log_level: int = field(default_factory=logging.getLogger("opwright").getEffectiveLevel)

    def is_model(self, name: str) -> bool:
        """Whether this names a program with no candidate, so that the backend's run of it is under test."""
        return self.fuzzes or any(pair.name == name and pair.candidate is None for pair in self.pairs)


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
    #: For `fuzz`: the indices of the programs, and the forms of the culprits that they should not hold.
    programs: Sequence[int] = ()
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
