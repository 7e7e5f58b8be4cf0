"""How much of Core ATen the selected operators reach."""

from dataclasses import dataclass
from functools import partial

from opwright.core.settings import Limits, Selection
from opwright.core.setup import Setup
from opwright.runner.pool.pool import WorkerPool
from opwright.runner.pool.preload import preload_for
from opwright.runner.pool.worker import Worker
from opwright.worker.messages import CoreOverloads, Describe, DispatchedOverloads


@dataclass(frozen=True)
class CoreCoverage:
    total: int
    reached: int
    missing: list[str]


def core_coverage(setup: Setup, selection: Selection, limits: Limits) -> CoreCoverage:
    reached: set[str] = set()

    def record(op: str, worker: Worker) -> None:
        reached.update(list(worker.stream(DispatchedOverloads(op))))

    preload_for(setup, traces=True)
    with WorkerPool(setup, limits) as pool:
        found = pool.workers[0].ask(Describe(selection))
        core = list(pool.workers[0].stream(CoreOverloads()))
        pool.work(partial(record, op) for op in found.ops)
    missing = [name for name in core if name not in reached]
    return CoreCoverage(len(core), len(core) - len(missing), missing)
