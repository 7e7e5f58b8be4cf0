"""Running a chunk of cases to its end, although some of them crash or hang their worker."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from opwright.checks import spec_of
from opwright.core.cause import Cause
from opwright.core.heartbeat import Phase
from opwright.core.result import Result
from opwright.core.settings import Chunk
from opwright.runner.dtype_support import summarise_probes
from opwright.runner.pool.worker import Worker, WorkerLost
from opwright.worker.messages import BlankResult, DeclaredDtypes, RunCases

_log = logging.getLogger(__name__)
#: After this many hangs in a row, the rest of a chunk is skipped.
_MOST_HANGS_IN_A_ROW = 10
#: Once an eager operator has hung this often, its later cases get a short time limit.
_HANGS_BEFORE_SHORT_LIMIT = 2
_SHORT_SECONDS = 5.0
_TRACING_SECONDS = 30.0
_AFTER_HANGS = Cause("after_hangs", "the {count} cases before it hung").of(count=_MOST_HANGS_IN_A_ROW)
_ORACLE_LOST = Cause("oracle_lost", "eager CPU or the reference crashes or hangs on this case")


@dataclass
class ChunkRunner:
    timeout: float
    compiles: bool
    batch: bool
    judge_support: bool = False
    _hangs: Counter[str] = field(default_factory=Counter, init=False)

    def run(self, worker: Worker, chunk: Chunk) -> Iterator[Result | None]:
        """A result for each case in order, or None where there is none. Probes of dtypes are summed up at the end."""
        results = self._each_case(worker, chunk)
        if not spec_of(chunk.check).per_dtype:
            yield from results
            return
        probes = []
        for probe in results:
            probes += [probe] if probe else []
            yield None
        yield from summarise_probes(probes, set(worker.stream(DeclaredDtypes(chunk.op))))

    def _timeout_for(self, chunk: Chunk) -> float:
        if self.compiles:
            return self.timeout
        if spec_of(chunk.check).traces:
            return max(self.timeout, _TRACING_SECONDS)
        return min(self.timeout, _SHORT_SECONDS) if self._hangs[chunk.op] >= _HANGS_BEFORE_SHORT_LIMIT else self.timeout

    def _each_case(self, worker: Worker, chunk: Chunk) -> Iterator[Result | None]:
        done = hangs_in_a_row = 0
        while rest := chunk.cases[done:]:
            if hangs_in_a_row >= _MOST_HANGS_IN_A_ROW:
                yield worker.ask(BlankResult(chunk.op, chunk.check, rest[0])).concluding("skipped", _AFTER_HANGS)
                done += 1
                continue
            request = RunCases(
                replace(chunk, cases=rest), self.batch and self.compiles and len(rest) > 1, self.judge_support
            )
            try:
                for result in worker.stream(request, self._timeout_for(chunk)):
                    done, hangs_in_a_row = done + 1, 0
                    yield result
            except WorkerLost as lost:
                if request.batch:
                    # Any member of the batch may be the reason, so only a case that ran alone is ever blamed.
                    cut = done + (len(rest) // 2 if lost.phase == Phase.BATCH else 1)
                    _log.info("retrying %d of the %d remaining cases apart from the others", cut - done, len(rest))
                    yield from self._each_case(worker, replace(chunk, cases=chunk.cases[done:cut]))
                    done = cut
                    continue
                if done < len(chunk.cases):
                    yield _result_of_loss(worker.ask(BlankResult(chunk.op, chunk.check, chunk.cases[done])), lost)
                done += 1
                if lost.status == "timeout":
                    hangs_in_a_row += 1
                    self._hangs[chunk.op] += 1


def _result_of_loss(blank: Result, lost: WorkerLost) -> Result:
    if lost.phase == Phase.ORACLE:
        return blank.concluding("skipped", _ORACLE_LOST, str(lost))
    return blank.concluding(lost.status, lost.cause, lost.detail, stage="run")
