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
from opwright.core.case import Case
from opwright.core.cause import INTERNAL_ERROR, NOT_LOADED, NOT_RUN, OUT_OF_MEMORY, SKIPPED_BY_EXPECTATION, Cause
from opwright.core.errors import NotLoaded, UsageError
from opwright.core.names import PROGRAM
from opwright.core.result import WRONG, Result
from opwright.core.settings import Chunk, History, Selection
from opwright.runner.context import RunContext, no_progress
from opwright.runner.crash_recovery import delayed_crash
from opwright.runner.estimate import WorkEstimate
from opwright.runner.pool.pool import Job
from opwright.runner.pool.worker import SETUP_SECONDS, Worker, WorkerLost
from opwright.runner.resume import StoredCases
from opwright.runner.stopping import Stopping
from opwright.worker.messages import BlankResult, CompileTogether, Plan, WorkerError

#: Takes each result, with a function that gives what its worker ran before it. It is called under a lock.
ResultSink = Callable[[Result, Callable[[], History]], None]
#: Takes a pair whose cases have all run, the seconds that they took, and its worker, which is free again.
PairSink = Callable[[str, float, Worker], None]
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


def run_cases(
    context: RunContext, sink: ResultSink, stored: StoredCases | None = None, pair_sink: PairSink = lambda *_: None
) -> None:
    """Run the selected cases that are not `stored` already."""
    # The checks that compile start slowly, so they go first and overlap with the rest.
    checks = sorted(context.config.checks, key=lambda check: not spec_of(check).compiles)
    selection = context.config.selection
    units = [(op, check) for op in context.found.ops for check in checks if selection.shard.touches(op, check)]
    estimate = WorkEstimate([check for _, check in units], selection.depth, context.found.compiles)
    scheduler = _Scheduler(context, sink, stored or StoredCases(), estimate)
    if context.config.setup.pairs:
        by_op = itertools.groupby(units, key=lambda unit: unit[0])
        jobs = (partial(scheduler.run_isolated, op, [check for _, check in own], pair_sink) for op, own in by_op)
        context.pool.work(jobs)
    elif context.found.compiles and context.runner.batch:
        # Each worker should get several turns, so that they end together.
        size = max(1, min(_MOST_UNITS_TOGETHER, len(units) // len(context.pool.workers) ** 2))
        context.pool.work(partial(scheduler.plan_together, units[k : k + size]) for k in range(0, len(units), size))
    else:
        context.pool.work(partial(scheduler.plan, *unit) for unit in units)
    scheduler.retry_alone()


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
        #: With `explain`, each worker's failures wait here until it is free to reduce them.
        self._explain, self._unexplained = explain, defaultdict[Worker, list[tuple[Result, History]]](list)
        self._stopping = Stopping(context)
        for failure in stored.failures:
            self._stopping.note(failure)
        self._lock = threading.Lock()
        self._histories: dict[Worker, History] = {}
        #: Cases that ran out of memory on a device, which other workers were using too.
        self._out_of_memory: list[Chunk] = []
        #: The pairs that wait for one of those, with their seconds.
        self._waiting: list[tuple[str, float, PairSink]] = []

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
        if op in self._stopping.reasons:
            self._leave_out(Chunk(op, check, ("",)))
            return []
        plan = self._planned_for_pair if self._context.config.setup.pairs else self._planned
        planned = plan(Plan(op, check, selection, self._context.spare), worker)
        chunks = [item for item in planned if isinstance(item, Chunk)]
        with self._lock:
            self._estimate.planned(check, sum(len(chunk.cases) for chunk in chunks))
            self._stopping.planned[op] += sum(len(chunk.cases) for chunk in chunks)
            for skipped in (item for item in planned if isinstance(item, Result)):
                if selection.shard.holds(*result_key(skipped)) and not self._stored.holds(op, check, skipped.case):
                    self._sink(skipped, tuple)
        return chunks

    def run_isolated(self, op: str, checks: Sequence[str], pair_sink: PairSink, worker: Worker) -> None:
        """A job that runs all of one pair in a process of its own, so that nothing which it does can reach another."""
        started, stopping = time.monotonic(), self._stopping
        worker.stop()
        for check in checks:
            if op in (stopping.convicted if spec_of(check).times else stopping.reasons):
                continue
            try:
                for job in self.plan(op, check, worker):
                    job(worker)
            except (WorkerError, WorkerLost) as error:
                self._fail_pair(op, check, INTERNAL_ERROR, str(error).strip().rpartition("\n")[2])
        worker.stop()
        seconds = round(time.monotonic() - started, 3)
        if any(chunk.op == op for chunk in self._out_of_memory):
            self._waiting.append((op, seconds, pair_sink))
        else:
            pair_sink(op, seconds, worker)

    def _blank(self, op: str, check: str, case: str = "") -> Result:
        dtype = Case.parse(case).params.get("dtype", "")
        return Result(op=op, case=case, check=check, backend=self._context.found.backend, dtype=dtype, status="skipped")

    def _fail_pair(self, op: str, check: str, cause: Cause, detail: str) -> None:
        result = self._blank(op, check).concluding("error", cause, detail)
        if not self._context.config.is_list:
            raise NotLoaded(result.message)
        with self._lock:
            self._stopping.stop(op, "the pair had failed already")
            if not self._stored.holds(op, check, ""):
                self._sink(result, tuple)

    def _leave_out(self, chunk: Chunk) -> None:
        """Store the planned cases of what has been stopped, with the reason."""
        cause = NOT_RUN.of(reason=self._stopping.reasons[chunk.op])
        cases = {spec_of(chunk.check).result_name(case): case for case in chunk.cases}
        with self._lock:
            self._estimate.left_out(chunk.check, len(chunk.cases))
            for case in cases.values():
                self._sink(self._blank(chunk.op, chunk.check, case).concluding("skipped", cause), tuple)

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
            self._fail_pair(request.op, request.check, NOT_LOADED, str(error))
            return []

    def retry_alone(self) -> None:
        """Run each case that ran out of memory once more, in a fresh worker that has its device to itself."""
        workers, runner = self._context.pool.workers, replace(self._context.runner, batch=False)
        for done, chunk in enumerate(self._out_of_memory):
            _log.info("retrying %s, %s, %s alone, as it ran out of memory", chunk.op, chunk.check, chunk.cases[0])
            self._context.progress("retrying what ran out of memory", done, len(self._out_of_memory))
            for worker in workers:
                worker.stop()
            for result in filter(None, runner.run(workers[0], chunk)):
                self._sink(result.binding_if_bad_access(), tuple)
        for op, seconds, pair_sink in self._waiting:
            pair_sink(op, seconds, workers[0])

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
                blank = self._blank(earlier[-1].op, earlier[-1].check)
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

    def _due(self, chunk: Chunk, worker: Worker) -> Chunk:
        return self._without_stored(self._without_skipped(chunk, worker))

    def _run(self, chunk: Chunk, worker: Worker) -> None:
        if chunk.op in self._stopping.reasons:
            self._leave_out(self._without_stored(chunk))
            return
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
                    result = result.binding_if_bad_access()
                    self._sink(result, history)
                    self._stopping.note(result)
                self._context.progress("checking", self._estimate.done, self._estimate.total)
            # The probes of dtypes are summed up only at their end.
            if chunk.op in self._stopping.reasons and not spec_of(chunk.check).per_dtype:
                worker.stop()
                self._leave_out(replace(chunk, cases=chunk.cases[position + 1 :]))
                break
        self._histories[worker] = (*earlier, chunk)[-_REMEMBERED_CHUNKS:]
