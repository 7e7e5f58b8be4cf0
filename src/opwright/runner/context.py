"""What the phases of a run share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from opwright.core.settings import Description
from opwright.expectations.matching import Expectations, shipped
from opwright.expectations.reading import ExpectationFile
from opwright.expectations.spelling import check_spelling
from opwright.runner.config import RunConfig
from opwright.runner.crash_recovery import ChunkRunner
from opwright.runner.pool.pool import WorkerPool
from opwright.worker.messages import Describe, FindTypos

#: Called with the name of a step, how much of it is done, and an estimate of the whole.
Progress = Callable[[str, float, float], None]


def no_progress(step: str, done: float, total: float) -> None:
    pass


@dataclass(frozen=True)
class RunContext:
    config: RunConfig
    pool: WorkerPool
    found: Description
    expectations: Expectations
    runner: ChunkRunner
    progress: Progress = no_progress

    @property
    def spare(self) -> float:
        """How many times its budget each check may add to the default plan."""
        return self.config.selection.spare(len(self.found.ops) * len(self.config.checks))


def prepare(
    config: RunConfig, pool: WorkerPool, own: ExpectationFile | None, progress: Progress = no_progress
) -> RunContext:
    """Have one worker load the set-up, so that a fault in it or in the expectations shows before any case runs."""
    worker = pool.workers[0]
    if config.setup.backend == "cpu" and config.source.is_built_in:
        # This process has nothing else to do while the worker imports torch.
        threading.Thread(target=shipped, daemon=True).start()
    found = worker.ask(Describe(config.selection))
    config = replace(config, limits=config.limits.on_accelerators(found.accelerators))
    pool.reduce_to(config.limits)
    expectations = Expectations(found, own, config.setup)
    check_spelling(expectations.own, config.setup, found, lambda query: list(worker.stream(FindTypos(query))))
    timeout = config.limits.seconds(found.compiles)
    runner = ChunkRunner(timeout, found.compiles, config.setup.batch, config.selection.judge_support)
    return RunContext(config, pool, found, expectations, runner, progress)
