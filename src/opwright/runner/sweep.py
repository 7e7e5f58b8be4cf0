"""Planning and running every selected case, with planning kept just ahead of running."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec

from opwright.core.errors import UsageError
from opwright.core.result import Result
from opwright.runner.chunks import ChunkRunner
from opwright.runner.crew import Crew, Job
from opwright.runner.resume import Stored
from opwright.runner.settings import Chunk, Description, History, Selection
from opwright.runner.worker import Worker, WorkerLost

#: Told the step, how much of it is done, and an estimate of the whole.
Progress = Callable[[str, float, float], None]

SKIPPED_BY_EXPECTATION = "an expectation skips it"
_REMEMBERED_CHUNKS = 3
#: Rough relative costs of one case, for the time left. Any other check costs 2.
_COST = {
    "values": 1,
    "dtypes": 1,
    "grad": 5,
    "forward_grad": 5,
    "second_grad": 10,
    "vmap": 8,
    "fake": 10,
    "dynamic": 300,
}
_GUESSED_COST = {"quick": 100, "standard": 700, "deep": 5000}


@dataclass
class Sweep:
    crew: Crew
    description: Description
    selection: Selection
    runner: ChunkRunner
    #: Called under a lock with each result, and a function that gives what its worker ran before it.
    record: Callable[[Result, Callable[[], History]], None]
    #: Gives a reason to skip a case, or None. It gets the operator, the check and the case's id.
    skip_reason: Callable[[str, str, str], str | None] = lambda *_: None
    progress: Progress = lambda *_: None
    stored: Stored = field(default_factory=Stored)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _ops: Counter[str] = field(default_factory=Counter)
    _planned_cost: Counter[str] = field(default_factory=Counter)
    _planned_ops: Counter[str] = field(default_factory=Counter)
    _histories: dict[Worker, History] = field(default_factory=dict)
    _done: float = 0.0
    _total: float = 0.0
    #: What an earlier run did, which says nothing of this one's pace.
    _spared: float = 0.0

    def run(self) -> None:
        # The checks that capture graphs start slowly, so they go first and overlap with the rest.
        checks = sorted(self.selection.checks, key=lambda check: check != "dynamic")
        units = [(op, check) for op in self.description.ops for check in checks]
        units = [unit for unit in units if self.selection.shard.touches(*unit)]
        self._ops.update(check for _, check in units)
        self.crew.work(partial(self._plan, *unit) for unit in units)

    def _cost(self, check: str) -> int:
        return 1 if self.description.compiles else _COST.get(check, 2)

    def _estimate(self) -> float:
        """Operators not yet planned are taken to be like those that are."""
        guess = _GUESSED_COST[self.selection.depth]
        return sum(
            ops * (self._planned_cost[check] / self._planned_ops[check] if self._planned_ops[check] else guess)
            for check, ops in self._ops.items()
        )

    def _plan(self, op: str, check: str, worker: Worker) -> Iterator[Job]:
        try:
            planned = list(worker.ask("plan", op, check, self.selection))
        except WorkerLost as lost:
            raise UsageError(f"{op}: a worker was lost while drawing its inputs: {lost}") from lost
        chunks = [item for item in planned if isinstance(item, Chunk)]
        with self._lock:
            self._planned_ops[check] += 1
            self._planned_cost[check] += self._cost(check) * sum(len(chunk.cases) for chunk in chunks)
            self._total = self._estimate()
            for skipped in (item for item in planned if isinstance(item, Result)):
                if self.selection.shard.holds(*skipped.key) and not self.stored.holds(*skipped.key):
                    self.record(skipped, tuple)
        return (partial(self._run, chunk) for chunk in chunks)

    def _without_skipped(self, chunk: Chunk, worker: Worker) -> Chunk:
        reasons = {case: self.skip_reason(chunk.op, chunk.check, case) for case in chunk.cases}
        for case, reason in reasons.items():
            if reason is not None:
                (blank,) = worker.ask("locate", replace(chunk, cases=(case,)))
                skipped = msgspec.structs.replace(blank, status="skipped", message=reason, cause=SKIPPED_BY_EXPECTATION)
                with self._lock:
                    self._done += self._cost(chunk.check)
                    self.record(skipped, tuple)
        return replace(chunk, cases=tuple(case for case, reason in reasons.items() if reason is None))

    def _without_stored(self, chunk: Chunk) -> Chunk:
        cases = tuple(case for case in chunk.cases if not self.stored.holds(chunk.op, chunk.check, case))
        with self._lock:
            self._spared += self._cost(chunk.check) * (len(chunk.cases) - len(cases))
        return replace(chunk, cases=cases)

    def _run(self, chunk: Chunk, worker: Worker) -> None:
        chunk = self._without_stored(self._without_skipped(chunk, worker))
        if not chunk.cases:
            return
        earlier = self._histories.get(worker, ()) if worker.running else ()
        position = 0

        def history() -> History:
            return (*earlier, replace(chunk, cases=chunk.cases[:position]))

        for position, result in enumerate(self.runner.run(worker, chunk)):
            with self._lock:
                self._done += self._cost(chunk.check) * (position < len(chunk.cases))
                if result is not None:
                    self.record(result, history)
                self.progress("checking", self._done, max(self._done, self._total - self._spared))
        self._histories[worker] = (*earlier, chunk)[-_REMEMBERED_CHUNKS:]
