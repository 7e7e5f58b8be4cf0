"""How much of Core ATen the selected operators reach."""

from dataclasses import dataclass
from functools import partial

from opwright.runner.crew import Crew
from opwright.runner.settings import Limits, Selection, Setup
from opwright.runner.worker import Worker


@dataclass(frozen=True)
class CoreCoverage:
    total: int
    reached: int
    missing: list[str]


def core_coverage(setup: Setup, selection: Selection, limits: Limits) -> CoreCoverage:
    reached: set[str] = set()

    def record(op: str, worker: Worker) -> None:
        reached.update(*worker.ask("dispatched", op))

    with Crew(setup, limits) as crew:
        (found,) = crew.workers[0].ask("describe", selection)
        (core,) = crew.workers[0].ask("core_aten")
        crew.work(partial(record, op) for op in found.ops)
    missing = [name for name in core if name not in reached]
    return CoreCoverage(len(core), len(core) - len(missing), missing)
