"""Running a chunk of cases to its end, although some of them crash or hang their worker."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from opwright.checks import spec_of
from opwright.core.cause import DELAYED_CRASH, DEVICE_SPOILT, MEMORY_LIMIT, Cause
from opwright.core.heartbeat import Phase
from opwright.core.result import FATAL, Result
from opwright.core.settings import Chunk
from opwright.runner.dtype_support import summarise_probes
from opwright.runner.pool.worker import Worker, WorkerLost
from opwright.worker.messages import BlankResult, DeclaredDtypes, RunCases, RunOracle

_log = logging.getLogger(__name__)
#: After this many hangs in a row, the rest of a chunk is skipped.
_MOST_HANGS_IN_A_ROW = 10
#: Once an eager operator has hung this often, its later cases get a short time limit.
_HANGS_BEFORE_SHORT_LIMIT = 2
_SHORT_SECONDS = 5.0
_TRACING_SECONDS = 30.0
_AFTER_HANGS = Cause("after_hangs", "the {count} cases before it hung").of(count=_MOST_HANGS_IN_A_ROW)
_ORACLE_LOST = Cause("oracle_lost", "eager CPU or the reference crashes or hangs on this case")


@dataclass(frozen=True)
class _DeathInBatch:
    """The worker died after its batch had compiled and run, at the case that this result is for."""

    result: Result


@dataclass
class ChunkRunner:
    timeout: float
    compiles: bool
    batch: bool
    judge_support: bool = False
    _hangs: Counter[str] = field(default_factory=Counter, init=False)

    def run(self, worker: Worker, chunk: Chunk) -> Iterator[Result | None]:
        """A result for each case in order. Probes of dtypes give None, and are summed up at the end."""
        results = self._each_case(worker, chunk)
        if not spec_of(chunk.check).per_dtype:
            yield from results
            return
        probes = []
        for probe in results:
            probes.append(probe)
            yield None
        yield from summarise_probes(probes, set(worker.stream(DeclaredDtypes(chunk.op))))

    def _timeout_for(self, chunk: Chunk) -> float:
        if self.compiles:
            return self.timeout
        if spec_of(chunk.check).traces:
            return max(self.timeout, _TRACING_SECONDS)
        return min(self.timeout, _SHORT_SECONDS) if self._hangs[chunk.op] >= _HANGS_BEFORE_SHORT_LIMIT else self.timeout

    def _each_case(self, worker: Worker, chunk: Chunk) -> Iterator[Result]:
        """A death in a batch must not be lost. If no case repeats it alone, it is charged to the one it struck."""
        held: list[Result] = []
        unexplained: Result | None = None
        for item in self._with_retries(worker, chunk):
            if isinstance(item, _DeathInBatch):
                unexplained = unexplained or item.result
            elif unexplained is None:
                yield item
            elif item.status in FATAL or item.code == _ORACLE_LOST.code:
                yield from (*held, item)
                held, unexplained = [], None
            else:
                held.append(item)
        if unexplained:
            yield from (unexplained, *held[1:])

    def _with_retries(self, worker: Worker, chunk: Chunk) -> Iterator[Result | _DeathInBatch]:
        """The cases' results in order. Each entry of `pending` goes to the worker as one request."""
        pending, hangs_in_a_row = [chunk.cases], 0
        while pending:
            if not (cases := pending.pop()):
                continue
            if hangs_in_a_row >= _MOST_HANGS_IN_A_ROW:
                yield from (_blank(worker, chunk, case).concluding("skipped", _AFTER_HANGS) for case in cases)
                continue
            batch, is_first_in_worker = self.batch and self.compiles and len(cases) > 1, not worker.running
            request = RunCases(replace(chunk, cases=cases), batch, self.judge_support)
            try:
                for result in worker.stream(request, self._timeout_for(chunk)):
                    cases, hangs_in_a_row, is_first_in_worker = cases[1:], 0, False
                    yield result
            except WorkerLost as lost:
                if not cases:
                    continue
                if batch:
                    # Any member of the batch may be the reason, so only a case that ran alone is blamed at once.
                    cut = max(1, len(cases) // 2) if lost.phase == Phase.BATCH else 1
                    _log.info("retrying %d of the %d remaining cases apart from the others", cut, len(cases))
                    pending += [cases[cut:], cases[:cut]]
                    if lost.died and lost.phase != Phase.BATCH:
                        yield _DeathInBatch(delayed_crash(_blank(worker, chunk, cases[0]), lost))
                elif lost.cause == DEVICE_SPOILT:
                    # The case that spoilt it has its result already.
                    pending.append(cases)
                elif lost.cause == MEMORY_LIMIT and lost.phase == Phase.ORACLE and not is_first_in_worker:
                    _log.info("retrying %s in a fresh worker, as earlier cases may have taken the memory", cases[0])
                    pending.append(cases)
                else:
                    yield self._result_of_loss(worker, chunk, cases[0], lost)
                    pending.append(cases[1:])
                    hangs_in_a_row += lost.status == "timeout"
                    self._hangs[chunk.op] += lost.status == "timeout"

    def _result_of_loss(self, worker: Worker, chunk: Chunk, case: str, lost: WorkerLost) -> Result:
        blank = _blank(worker, chunk, case)
        if lost.phase != Phase.ORACLE:
            return blank.concluding(lost.status, lost.cause, lost.detail, stage="run")
        _log.info("running the oracle of %s alone, to see whether it is what ends the worker", case)
        # An oracle that is merely slow must not pass for one that hangs on corrupt memory.
        timeout = self._timeout_for(chunk) / (4 if lost.status == "timeout" else 1)
        try:
            worker.ask(RunOracle(chunk.op, chunk.check, case), timeout)
        except WorkerLost:
            return blank.concluding("skipped", _ORACLE_LOST, str(lost))
        return (
            blank.concluding("crash", lost.cause, lost.detail, stage="run")
            if lost.cause == MEMORY_LIMIT
            else delayed_crash(blank, lost)
        )


def _blank(worker: Worker, chunk: Chunk, case: str) -> Result:
    return worker.ask(BlankResult(chunk.op, chunk.check, case))


def delayed_crash(blank: Result, lost: WorkerLost) -> Result:
    """The worker died in code that is sound by itself, so code under test that ran before must have damaged it."""
    return blank.concluding("crash", DELAYED_CRASH, str(lost), stage="run")
