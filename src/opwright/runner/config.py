"""Everything that decides how one run goes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from opwright.checks import CHECKS
from opwright.core.query import is_glob
from opwright.core.result import Result
from opwright.core.settings import Limits, Policy, Selection
from opwright.core.setup import Setup
from opwright.core.source import Source
from opwright.runner.pool.pool import WorkerPool
from opwright.runner.pool.preload import preload_for
from opwright.runner.pool.process import LocalWorker
from opwright.runner.pool.worker import WorkerFactory

_FEW_OPERATORS = 3


@dataclass(frozen=True)
class RunConfig:
    setup: Setup
    selection: Selection = field(default_factory=Selection)
    limits: Limits = field(default_factory=Limits)
    policy: Policy = field(default_factory=Policy)
    #: Confirm, shrink and write a script for each distinct failure.
    triage: bool = True
    #: For the record, and for the commands that rerun a failure.
    command: Sequence[str] = ()
    rerun_flags: Sequence[str] = ()
    make_worker: WorkerFactory = LocalWorker
    #: Keep the results that the folder holds, and run the rest.
    resume: bool = False
    #: Called with an isolated operator's name, results and seconds as soon as it is done, unless it was resumed.
    on_finished: Callable[[str, Sequence[Result], float], None] | None = None
    #: The run is one pytest item of many, so it finds no expectation stale and does not triage known failures.
    is_test_item: bool = False

    @property
    def source(self) -> Source:
        return self.setup.source

    @property
    def checks(self) -> tuple[str, ...]:
        return self.selection.checks or CHECKS

    def open_pool(self) -> WorkerPool:
        queries = self.selection.queries
        is_small = 0 < len(queries) <= _FEW_OPERATORS and not any(is_glob(query.op) for query in queries)
        preload_for(self.setup, self.checks, is_small=is_small and self.selection.depth == "quick")
        return WorkerPool(self.setup, self.limits, self.make_worker)
