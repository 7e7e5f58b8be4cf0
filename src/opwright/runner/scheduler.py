"""Planning and running every selected case, with planning kept just ahead of running."""

import itertools
import logging
import math
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from opwright.checks import result_key, spec_of
from opwright.core.cause import NOT_LOADED, OUT_OF_MEMORY, SKIPPED_BY_EXPECTATION
from opwright.core.errors import UsageError
from opwright.core.names import PROGRAM
from opwright.core.result import FAILURES, FATAL, WRONG, Result
from opwright.core.settings import Chunk, History, Selection
from opwright.runner.context import RunContext, no_progress
from opwright.runner.crash_recovery import delayed_crash
from opwright.runner.estimate import WorkEstimate
from opwright.runner.pool.pool import Job
from opwright.runner.pool.worker import SETUP_SECONDS, Worker, WorkerLost
from opwright.runner.resume import StoredCases
from opwright.worker.messages import BlankResult, CompileTogether, Plan

#: Takes each result, with a function that gives what its worker ran before it. It is called under a lock.
ResultSink = Callable[[Result, Callable[[], History]], None]
_log = logging.getLogger(__name__)
_REMEMBERED_CHUNKS = 3
#: On a backend that compiles: how many checks of operators are planned at once, the most cases of a chunk that shares
#: its batches with others, and about the most of all that do.
_MOST_UNITS_TOGETHER, _MOST_CASES_TO_SHARE, _MOST_CASES_TOGETHER = 24, 250, 1500


#: Takes a failure, what its worker ran before it and that worker, and gives the failure with its culprit and script.
Explain = Callable[[Result, History, Worker], Result]
#: So many generated programs share a compile. More would compile no faster, and one that raises spoils the batch.
_PROGRAMS_IN_A_CHUNK = 16


def run_programs(context: RunContext, sink: ResultSink, stored: StoredCases | None, explain: Explain | None) -> None:
    """Run generated programs until there have been enough, or the time is up."""
    config, started, done = (
        context.config,
        time.monotonic(),
        itertools.count(_PROGRAMS_IN_A_CHUNK, _PROGRAMS_IN_A_CHUNK),
    )
    shard, seconds = config.selection.shard, 60 * config.minutes if config.minutes else math.inf
    indices = range(shard.index - 1, 1 if config.selection.case else config.programs or sys.maxsize, shard.count)
    selection = replace(config.selection, avoided=context.expectations.known_culprits)
    estimate = WorkEstimate((), selection.depth, compiles=True)
    scheduler = _Scheduler(replace(context, progress=no_progress), sink, stored or StoredCases(), estimate, explain)

    def job(start: int, worker: Worker) -> None:
        scheduler.run_programs(replace(selection, programs=indices[start : start + _PROGRAMS_IN_A_CHUNK]), worker)
        context.progress("fuzzing", min(1, max(next(done) / len(indices), (time.monotonic() - started) / seconds)), 1)

    starts = range(0, len(indices), _PROGRAMS_IN_A_CHUNK)
    in_time = itertools.takewhile(lambda start: not start or time.monotonic() - started < seconds, starts)
    context.progress("fuzzing", 0, 1)
    context.pool.work(partial(job, start) for start in in_time)
    scheduler.retry_alone()


def run_cases(context: RunContext, sink: ResultSink, stored: StoredCases | None = None) -> dict[str, float]:
    """Run the selected cases that are not `stored` already. For `verify`, return how long each pair took."""
    # The checks that compile start slowly, so they go first and overlap with the rest.
    checks = sorted(context.config.checks, key=lambda check: not spec_of(check).compiles)
    selection = context.config.selection
    units = [(op, check) for op in context.found.ops for check in checks if selection.shard.touches(op, check)]
    estimate = WorkEstimate([check for _, check in units], selection.depth, context.found.compiles)
    scheduler = _Scheduler(context, sink, stored or StoredCases(), estimate)
    if context.config.setup.pairs:
        by_op = itertools.groupby(units, key=lambda unit: unit[0])
        context.pool.work(partial(scheduler.run_isolated, op, [check for _, check in own]) for op, own in by_op)
    elif context.found.compiles and context.runner.batch:
        # Each worker should get several turns, so that they end together.
        size = max(1, min(_MOST_UNITS_TOGETHER, len(units) // len(context.pool.workers) ** 2))
        context.pool.work(partial(scheduler.plan_together, units[k : k + size]) for k in range(0, len(units), size))
    else:
        context.pool.work(partial(scheduler.plan, *unit) for unit in units)
    scheduler.retry_alone()
    return scheduler.seconds


class _Scheduler:
    def __init__(
        self,
        context: RunContext,
        sink: ResultSink,
        stored: StoredCases,
        estimate: WorkEstimate,
        explain: Explain | None = None,
    ) -> None:
        self._context, self._sink, self._stored, self._estimate = context, sink, stored, estimate
        self.seconds: dict[str, float] = {}
        #: With `explain`, each worker's failures wait here until it is free to reduce them.
        self._explain, self._unexplained = explain, defaultdict[Worker, list[tuple[Result, History]]](list)
        #: The pairs that have failed, and those of them that are tried no further.
        self._convicted: set[str] = set()
        self._stopped: set[str] = set()
        self._lock = threading.Lock()
        self._histories: dict[Worker, History] = {}
        #: Cases that ran out of memory on a device, which other workers were using too.
        self._out_of_memory: list[Chunk] = []

    def plan(self, op: str, check: str, worker: Worker) -> Iterator[Job]:
        """A job that plans one check of one operator, and returns a job for each of its chunks."""
        return (partial(self._run, chunk) for chunk in self._chunks(op, check, worker))

    def plan_together(self, units: Sequence[tuple[str, str]], worker: Worker) -> Iterator[Job]:
        """A job like `plan` for several checks and operators. Chunks that fill no batch alone share their batches."""
        jobs: list[Job] = []
        shared: list[Chunk] = []
        for chunk in (chunk for unit in units for chunk in self._chunks(*unit, worker)):
            spec = spec_of(chunk.check)
            if spec.invalid_calls or spec.compiles or not 1 < len(chunk.cases) <= _MOST_CASES_TO_SHARE:
                jobs.append(partial(self._run, chunk))
                continue
            shared.append(chunk)
            if sum(len(each.cases) for each in shared) > _MOST_CASES_TOGETHER:
                jobs.append(partial(self._run_together, shared))
                shared = []
        return iter([*jobs, *[partial(self._run_together, shared)] * bool(shared)])

    def _run_together(self, chunks: Sequence[Chunk], worker: Worker) -> None:
        chunks = [due for chunk in chunks if (due := self._due(chunk, worker)).cases]
        runner = self._context.runner
        if len(chunks) > 1:
            # If this ends the worker, each chunk is compiled by itself, which finds the case to blame.
            with suppress(WorkerLost):
                worker.ask(CompileTogether(tuple(chunks), runner.judge_support), runner.timeout)
        for chunk in chunks:
            self._run(chunk, worker)

    def _chunks(self, op: str, check: str, worker: Worker) -> list[Chunk]:
        selection = self._context.config.selection
        plan = self._planned_for_pair if self._context.config.setup.pairs else self._planned
        planned = plan(Plan(op, check, selection, self._context.spare), worker)
        chunks = [item for item in planned if isinstance(item, Chunk)]
        with self._lock:
            self._estimate.planned(check, sum(len(chunk.cases) for chunk in chunks))
            for skipped in (item for item in planned if isinstance(item, Result)):
                if selection.shard.holds(*result_key(skipped)) and not self._stored.holds(op, check, skipped.case):
                    self._sink(skipped, tuple)
        return chunks

    def run_isolated(self, op: str, checks: Sequence[str], worker: Worker) -> None:
        """A job that runs all of one pair in a process of its own, so that nothing which it does can reach another."""
        started = time.monotonic()
        worker.stop()
        due = (check for check in checks if op not in (self._convicted if spec_of(check).times else self._stopped))
        for job in (job for check in due for job in self.plan(op, check, worker)):
            if op not in self._stopped:
                job(worker)
        worker.stop()
        self.seconds[op] = round(time.monotonic() - started, 3)

    def run_programs(self, selection: Selection, worker: Worker) -> None:
        """A job that runs every check on some generated programs, and then reduces those that failed."""
        for check in self._context.config.checks:
            try:
                planned = list(worker.stream(Plan(PROGRAM, check, selection)))
            except WorkerLost:
                # A program had to be generated to see what it holds, and eager PyTorch crashed on it.
                planned = list(worker.stream(Plan(PROGRAM, check, replace(selection, avoided=()))))
            for chunk in (each for each in planned if isinstance(each, Chunk)):
                self._run(chunk, worker)
        for failure, history in self._unexplained.pop(worker, ()):
            assert self._explain is not None
            explained = self._explain(failure, history, worker)
            with self._lock:
                self._sink(explained, tuple)

    def _planned_for_pair(self, request: Plan, worker: Worker) -> list[Chunk | Result]:
        """Planning imports the pair's files. Whatever goes wrong there is that pair's error, and ends no other."""
        try:
            return list(worker.stream(request, self._context.config.limits.timeout or SETUP_SECONDS))
        except (UsageError, WorkerLost) as error:
            self._convicted.add(request.op)
            self._stopped.add(request.op)
            blank = Result(
                op=request.op,
                case="",
                check=request.check,
                backend=self._context.found.backend,
                dtype="",
                status="error",
            )
            return [blank.concluding("error", NOT_LOADED, str(error))]

    def retry_alone(self) -> None:
        """Run each case that ran out of memory once more, in a fresh worker that has its device to itself."""
        workers, runner = self._context.pool.workers, replace(self._context.runner, batch=False)
        for done, chunk in enumerate(self._out_of_memory):
            _log.info("retrying %s, %s, %s alone, as it ran out of memory", chunk.op, chunk.check, chunk.cases[0])
            self._context.progress("retrying what ran out of memory", done, len(self._out_of_memory))
            for worker in workers:
                worker.stop()
            for result in filter(None, runner.run(workers[0], chunk)):
                self._sink(result, tuple)

    def _planned(self, request: Plan, worker: Worker) -> list[Chunk | Result]:
        earlier = self._histories.get(worker, ()) if worker.running else ()
        try:
            return list(worker.stream(request))
        except WorkerLost as lost:
            if not earlier:
                raise UsageError(f"{request.op}: a worker was lost while drawing its inputs: {lost}") from lost
            planned = self._planned(request, worker)
            # A fresh worker can draw them, so the cases that the lost one had run are to blame.
            if lost.died:
                last, backend = earlier[-1], self._context.found.backend
                blank = Result(op=last.op, case="", check=last.check, backend=backend, dtype="", status="crash")
                with self._lock:
                    self._sink(delayed_crash(blank, lost), tuple)
            return planned

    def _without_skipped(self, chunk: Chunk, worker: Worker) -> Chunk:
        reasons = {case: self._context.expectations.skip_reason(chunk.op, chunk.check, case) for case in chunk.cases}
        for case, reason in reasons.items():
            if reason is not None:
                blank = worker.ask(BlankResult(chunk.op, chunk.check, case))
                with self._lock:
                    self._estimate.ran(chunk.check)
                    self._sink(blank.concluding("skipped", SKIPPED_BY_EXPECTATION, message=reason), tuple)
        return replace(chunk, cases=tuple(case for case, reason in reasons.items() if reason is None))

    def _without_stored(self, chunk: Chunk) -> Chunk:
        cases = tuple(case for case in chunk.cases if not self._stored.holds(chunk.op, chunk.check, case))
        with self._lock:
            self._estimate.left_out(chunk.check, len(chunk.cases) - len(cases))
        return replace(chunk, cases=cases)

    def _note_failure(self, result: Result) -> None:
        """A candidate that does not get through an example would only fail every other case in the same way."""
        config = self._context.config
        is_allowed = config.policy.allow_fallback and result.status == "fallback"
        if result.status not in FAILURES or is_allowed or not result.binding:
            return
        self._convicted.add(result.op)
        # A model that is wrong on its example is reduced. Compiling it for more cases would only show that again.
        is_wrong_model = config.setup.is_model(result.op) and result.status in WRONG and not result.axis
        stops = config.stops_early or (is_wrong_model and not config.policy.update_expectations)
        is_conviction = stops and not self._context.expectations.apply(result).expected
        if is_conviction or (not result.axis and result.status in ("error", *FATAL)):
            self._stopped.add(result.op)

    def _due(self, chunk: Chunk, worker: Worker) -> Chunk:
        return self._without_stored(self._without_skipped(chunk, worker))

    def _run(self, chunk: Chunk, worker: Worker) -> None:
        chunk = self._due(chunk, worker)
        if not chunk.cases:
            return
        earlier = self._histories.get(worker, ()) if worker.running else ()
        position = 0

        def history() -> History:
            return (*earlier, replace(chunk, cases=chunk.cases[:position]))

        for position, result in enumerate(self._context.runner.run(worker, chunk)):
            with self._lock:
                if position < len(chunk.cases):
                    self._estimate.ran(chunk.check)
                if result is not None and result.code == OUT_OF_MEMORY.code:
                    name, spec = result_key(result)[2], spec_of(chunk.check)
                    cases = tuple(case for case in chunk.cases if spec.result_name(case) == name)
                    self._out_of_memory.append(replace(chunk, cases=cases))
                elif result is not None and self._explain and result.status in WRONG:
                    self._unexplained[worker].append((result, history()))
                elif result is not None:
                    self._sink(result, history)
                    if self._context.config.setup.pairs:
                        self._note_failure(result)
                self._context.progress("checking", self._estimate.done, self._estimate.total)
            if chunk.op in self._stopped:
                worker.stop()
                break
        self._histories[worker] = (*earlier, chunk)[-_REMEMBERED_CHUNKS:]
