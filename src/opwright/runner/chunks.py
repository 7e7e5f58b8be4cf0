"""Planning and running chunks, and seeing that each planned case is stored once, whatever becomes of it."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace

from opwright.checks import result_key, spec_of
from opwright.core.case import Case
from opwright.core.cause import NOT_LOADED, NOT_RUN, OUT_OF_MEMORY, SKIPPED_BY_EXPECTATION, Cause
from opwright.core.errors import NotLoaded, UsageError
from opwright.core.result import Result
from opwright.core.settings import Chunk, History, Selection
from opwright.runner.context import RunContext
from opwright.runner.crash_recovery import delayed_crash
from opwright.runner.estimate import WorkEstimate
from opwright.runner.pool.worker import SETUP_SECONDS, Worker, WorkerLost
from opwright.runner.resume import StoredCases
from opwright.worker.messages import BlankResult, Plan

#: Takes each result, with a function that gives what its worker ran before it. It is called under a lock.
ResultSink = Callable[[Result, Callable[[], History]], None]
#: Takes the same, and says whether it has kept the result to store later.
HoldsBack = Callable[[Result, Callable[[], History]], bool]

_log = logging.getLogger(__name__)
_REMEMBERED_CHUNKS = 3


class Chunks:
    def __init__(
        self, context: RunContext, sink: ResultSink, stored: StoredCases, estimate: WorkEstimate | None
    ) -> None:
        """With no `estimate`, it shows no progress."""
        self._context, self._sink, self._stored, self._source = context, sink, stored, context.config.source
        self._shows_progress = estimate is not None
        self._estimate = estimate or WorkEstimate((), context.config.selection.depth, context.found.compiles)
        self.stopping = self._source.stopping(
            context.config.policy, lambda result: context.expectations.apply(result).is_excused
        )
        for failure in stored.failures:
            self.stopping.note(failure)
        self._lock = threading.Lock()
        self._histories: dict[Worker, History] = {}
        #: Cases that ran out of memory on a device, which other workers were using too.
        self._out_of_memory: list[Chunk] = []

    def store(self, result: Result) -> None:
        with self._lock:
            self._sink(result, tuple)

    def plan(self, op: str, check: str, selection: Selection, worker: Worker) -> list[Chunk]:
        if op in self.stopping.reasons:
            self._leave_out(Chunk(op, check, ("",)))
            return []
        plan = self._planned_in_isolation if self._source.handling.is_isolated else self._planned
        planned = plan(Plan(op, check, selection, self._context.spare), worker)
        chunks = [item for item in planned if isinstance(item, Chunk)]
        count = sum(len(chunk.cases) for chunk in chunks)
        with self._lock:
            self._estimate.planned(check, count)
            self.stopping.planned[op] += count
        for skipped in (item for item in planned if isinstance(item, Result)):
            if selection.shard.holds(*result_key(skipped)) and not self._stored.holds(op, check, skipped.case):
                self.store(skipped)
        return chunks

    def _planned_in_isolation(self, request: Plan, worker: Worker) -> list[Chunk | Result]:
        """Planning imports the operator's own files. Whatever goes wrong there is its error, and ends no other."""
        try:
            return list(worker.stream(request, self._context.config.limits.timeout or SETUP_SECONDS))
        except (UsageError, WorkerLost) as error:
            self.give_up(request.op, request.check, NOT_LOADED, str(error))
            return []

    def _planned(self, request: Plan, worker: Worker) -> list[Chunk | Result]:
        earlier = self._history_of(worker)
        try:
            return list(worker.stream(request))
        except WorkerLost as lost:
            if request.selection.avoided:
                # A case had to be generated to see what it holds, and eager PyTorch crashed on it.
                return self._planned(replace(request, selection=replace(request.selection, avoided=())), worker)
            if not earlier:
                raise UsageError(f"{request.op}: a worker was lost while drawing its inputs: {lost}") from lost
            planned = self._planned(request, worker)
            # A fresh worker can draw them, so the cases that the lost one had run are to blame.
            if lost.died:
                self.store(delayed_crash(self._blank(earlier[-1].op, earlier[-1].check), lost))
            return planned

    def give_up(self, op: str, check: str, cause: Cause, detail: str) -> None:
        """An isolated operator cannot be checked at all."""
        result = self._blank(op, check).concluding("error", cause, detail)
        if not self._source.outlives_errors:
            raise NotLoaded(result.message)
        self.stopping.stop(op, "it could not be checked")
        if not self._stored.holds(op, check, ""):
            self.store(result)

    def _history_of(self, worker: Worker) -> History:
        return self._histories.get(worker, ()) if worker.running else ()

    def _blank(self, op: str, check: str, case: str = "") -> Result:
        dtype = Case.parse(case).params.get("dtype", "")
        return Result(op=op, case=case, check=check, backend=self._context.found.backend, dtype=dtype, status="skipped")

    def _leave_out(self, chunk: Chunk) -> None:
        """Store the planned cases of what has been stopped, with the reason."""
        cause = NOT_RUN.of(reason=self.stopping.reasons[chunk.op])
        cases = {spec_of(chunk.check).result_name(case): case for case in chunk.cases}
        with self._lock:
            self._estimate.left_out(chunk.check, len(chunk.cases))
            for case in cases.values():
                self._sink(self._blank(chunk.op, chunk.check, case).concluding("skipped", cause), tuple)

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

    def due(self, chunk: Chunk, worker: Worker) -> Chunk:
        """Those of its cases that have yet to run."""
        return self._without_stored(self._without_skipped(chunk, worker))

    def run(self, chunk: Chunk, worker: Worker, holds_back: HoldsBack = lambda *_: False) -> None:
        if chunk.op in self.stopping.reasons:
            self._leave_out(self._without_stored(chunk))
            return
        chunk = self.due(chunk, worker)
        if not chunk.cases:
            return
        earlier, position = self._history_of(worker), 0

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
                elif result is not None and not holds_back(result, history):
                    result = result.binding_if_bad_access()
                    self._sink(result, history)
                    self.stopping.note(result)
                if self._shows_progress:
                    self._context.progress(self._source.handling.activity, self._estimate.done, self._estimate.total)
            # The probes of dtypes are summed up only at their end.
            if chunk.op in self.stopping.reasons and not spec_of(chunk.check).per_dtype:
                worker.stop()
                self._leave_out(replace(chunk, cases=chunk.cases[position + 1 :]))
                break
        self._histories[worker] = (*earlier, chunk)[-_REMEMBERED_CHUNKS:]

    def awaits_retry(self, op: str) -> bool:
        return any(chunk.op == op for chunk in self._out_of_memory)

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
