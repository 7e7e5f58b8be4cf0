"""Handing a source's portions to workers, with planning kept just ahead of running."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from opwright.checks import spec_of
from opwright.core.cause import INTERNAL_ERROR
from opwright.core.result import WRONG, Result
from opwright.core.settings import Chunk, History
from opwright.core.source import Portion
from opwright.runner.chunks import Chunks, HoldsBack, ResultSink
from opwright.runner.context import RunContext
from opwright.runner.estimate import WorkEstimate
from opwright.runner.pool.pool import Job
from opwright.runner.pool.worker import Worker, WorkerLost
from opwright.runner.resume import StoredCases
from opwright.worker.messages import CompileTogether, WorkerError

#: Takes an isolated operator whose cases have all run, the seconds that they took, and its worker, which is free again.
Finished = Callable[[str, float, Worker], None]
#: Takes a failure, what its worker ran before it and that worker, and gives the failure with its culprit and script.
Explain = Callable[[Result, History, Worker], Result]
#: On a backend that compiles: how many checks of operators are planned at once, the most cases of a chunk that shares
#: its batches with others, and about the most of all that do.
_MOST_UNITS_TOGETHER, _MOST_CASES_TO_SHARE, _MOST_CASES_TOGETHER = 24, 250, 1500


def run_cases(
    context: RunContext,
    sink: ResultSink,
    stored: StoredCases | None = None,
    finished: Finished = lambda *_: None,
    explain: Explain | None = None,
) -> None:
    """Run the selected cases that are not `stored` already. With `explain`, each wrong answer goes there first."""
    config = context.config
    # The checks that compile start slowly, so they go first and overlap with the rest.
    checks = config.checks
    if not config.source.handling.is_open_ended:
        checks = tuple(sorted(checks, key=lambda check: not spec_of(check).compiles))
    portions = config.source.portions(context.found.ops, checks, config.selection, context.expectations.known_culprits)
    _Scheduler(context, portions, sink, stored or StoredCases(), finished, explain).run()


class _Scheduler:
    def __init__(
        self,
        context: RunContext,
        portions: Iterable[Portion],
        sink: ResultSink,
        stored: StoredCases,
        finished: Finished,
        explain: Explain | None,
    ) -> None:
        self._context, self._finished, self._explain = context, finished, explain
        self._source, self._handling = context.config.source, context.config.source.handling
        self._portions, estimate = portions, None
        if not self._handling.is_open_ended:
            self._portions = list(portions)
            checks = [check for portion in self._portions for check in portion.checks]
            estimate = WorkEstimate(checks, context.config.selection.depth, context.found.compiles)
        self._chunks = Chunks(context, sink, stored, estimate)
        self._started, self._share_done, self._lock = time.monotonic(), 0.0, threading.Lock()
        #: The isolated operators with a case that has yet to be retried, with their seconds.
        self._waiting: list[tuple[str, float]] = []

    def run(self) -> None:
        pool = self._context.pool
        if self._handling.is_open_ended:
            self._advance(0)
        pool.work(self._jobs())
        self._chunks.retry_alone()
        for op, seconds in self._waiting:
            self._finished(op, seconds, pool.workers[0])

    def _jobs(self) -> Iterator[Job]:
        context = self._context
        if self._handling.is_in_order:
            return (partial(self._run_in_order, portion) for portion in self._in_time())
        units = [portion._replace(checks=[check]) for portion in self._portions for check in portion.checks]
        if not (context.found.compiles and context.runner.batch):
            return (partial(self._plan, unit) for unit in units)
        # Each worker should get several turns, so that they end together.
        size = max(1, min(_MOST_UNITS_TOGETHER, len(units) // len(context.pool.workers) ** 2))
        return (partial(self._plan_together, units[k : k + size]) for k in range(0, len(units), size))

    def _in_time(self) -> Iterator[Portion]:
        portions, deadline = iter(self._portions), self._started + self._source.seconds
        yield from itertools.islice(portions, 1)
        yield from itertools.takewhile(lambda _: time.monotonic() < deadline, portions)

    def _chunks_of(self, portion: Portion, worker: Worker) -> Iterator[Chunk]:
        for check in portion.checks:
            yield from self._chunks.plan(portion.op, check, portion.selection, worker)

    def _plan(self, unit: Portion, worker: Worker) -> list[Job]:
        """A job that plans one check of one operator, and returns a job for each of its chunks."""
        return [partial(self._chunks.run, chunk) for chunk in self._chunks_of(unit, worker)]

    def _plan_together(self, units: Sequence[Portion], worker: Worker) -> list[Job]:
        """A job like `_plan` for several of them. Chunks that fill no batch alone share their batches."""
        jobs: list[Job] = []
        shared: list[Chunk] = []
        for chunk in (chunk for unit in units for chunk in self._chunks_of(unit, worker)):
            spec = spec_of(chunk.check)
            if spec.invalid_calls or spec.compiles or not 1 < len(chunk.cases) <= _MOST_CASES_TO_SHARE:
                jobs.append(partial(self._chunks.run, chunk))
                continue
            shared.append(chunk)
            if sum(len(each.cases) for each in shared) > _MOST_CASES_TOGETHER:
                jobs.append(partial(self._run_together, shared))
                shared = []
        if shared:
            jobs.append(partial(self._run_together, shared))
        return jobs

    def _run_together(self, chunks: Sequence[Chunk], worker: Worker) -> None:
        chunks = [due for chunk in chunks if (due := self._chunks.due(chunk, worker)).cases]
        runner = self._context.runner
        if len(chunks) > 1:
            # If this ends the worker, each chunk is compiled by itself, which finds the case to blame.
            with suppress(WorkerLost):
                worker.ask(CompileTogether(tuple(chunks), runner.judge_support), runner.timeout)
        for chunk in chunks:
            self._chunks.run(chunk, worker)

    def _run_in_order(self, portion: Portion, worker: Worker) -> None:
        """A job that runs all of a portion, and then explains the failures that have waited for the worker."""
        started, unexplained = time.monotonic(), list[tuple[Result, History]]()

        def holds_back(result: Result, history: Callable[[], History]) -> bool:
            is_held = self._explain is not None and result.status in WRONG
            if is_held:
                unexplained.append((result, history()))
            return is_held

        if self._handling.is_isolated:
            worker.stop()
        for check in portion.checks:
            self._run_check(portion, check, worker, holds_back)
        for failure, history in unexplained:
            assert self._explain is not None
            self._chunks.store(self._explain(failure, history, worker))
        if self._handling.is_isolated:
            worker.stop()
            self._finish(portion.op, round(time.monotonic() - started, 3), worker)
        if self._handling.is_open_ended:
            self._advance(portion.share)

    def _run_check(self, portion: Portion, check: str, worker: Worker, holds_back: HoldsBack) -> None:
        stopping, spec = self._chunks.stopping, spec_of(check)
        if portion.op in (stopping.convicted if spec.times or spec.for_candidates else stopping.reasons):
            return
        try:
            for chunk in self._chunks.plan(portion.op, check, portion.selection, worker):
                self._chunks.run(chunk, worker, holds_back)
        except (WorkerError, WorkerLost) as error:
            if not self._handling.is_isolated:
                raise
            self._chunks.give_up(portion.op, check, INTERNAL_ERROR, str(error).strip().rpartition("\n")[2])

    def _finish(self, op: str, seconds: float, worker: Worker) -> None:
        if self._chunks.awaits_retry(op):
            self._waiting.append((op, seconds))
        else:
            self._finished(op, seconds, worker)

    def _advance(self, share: float) -> None:
        with self._lock:
            self._share_done += share
            share_of_time = (time.monotonic() - self._started) / self._source.seconds
            self._context.progress(self._handling.activity, min(1, max(self._share_done, share_of_time)), 1)
