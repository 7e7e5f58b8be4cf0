"""Running a chunk to its end, whatever its cases do to their worker."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec

from opwright.core.result import Result
from opwright.runner.settings import Chunk
from opwright.runner.support import summarise_probes
from opwright.runner.worker import Phase, Worker, WorkerLost

#: After this many hangs in a row, the rest of a chunk is skipped.
_HOPELESS = 10
#: Once an eager operator has hung this often, its later cases get only `_SHORT_LEASH` seconds.
_SUSPECT = 2
_SHORT_LEASH = 5.0


@dataclass
class ChunkRunner:
    timeout: float
    compiles: bool
    batch: bool
    judge_support: bool = False

    def __post_init__(self) -> None:
        self._hangs: dict[str, int] = {}

    def run(self, worker: Worker, chunk: Chunk) -> Iterator[Result | None]:
        """A result for each case in order, or None where there is none. Probes of dtypes are summed up at the end."""
        results = self._each_case(worker, chunk, self.batch and self.compiles)
        if chunk.check != "dtypes":
            yield from results
            return
        probes = []
        for probe in results:
            probes += [probe] if probe else []
            yield None
        (declared,) = worker.ask("declared_dtypes", chunk.op)
        yield from summarise_probes(probes, declared)

    def _timeout_for(self, chunk: Chunk) -> float:
        captures = self.compiles or chunk.check in ("dynamic", "fake")
        if captures:
            return self.timeout if self.compiles else max(self.timeout, 30.0)
        return min(self.timeout, _SHORT_LEASH) if self._hangs.get(chunk.op, 0) >= _SUSPECT else self.timeout

    def _each_case(self, worker: Worker, chunk: Chunk, batch: bool) -> Iterator[Result | None]:
        done = hangs_in_a_row = 0
        while rest := chunk.cases[done:]:
            batched = batch and len(rest) > 1
            if hangs_in_a_row >= _HOPELESS:
                reason = f"the {_HOPELESS} cases before it hung"
                yield _blank(worker, chunk, rest[0], status="skipped", message=reason, cause=reason)
                done += 1
                continue
            try:
                for result in worker.ask(
                    "run", replace(chunk, cases=rest), batched, self.judge_support, timeout=self._timeout_for(chunk)
                ):
                    done, hangs_in_a_row = done + 1, 0
                    yield result
            except WorkerLost as lost:
                if batched:
                    # Any member of the batch may be to blame, so blame is only ever given to a case run alone.
                    cut = done + (len(rest) // 2 if lost.phase == Phase.BATCH else 1)
                    yield from self._each_case(worker, replace(chunk, cases=chunk.cases[done:cut]), batch)
                    done = cut
                    continue
                if done < len(chunk.cases):
                    yield _lost(worker, chunk, chunk.cases[done], lost)
                done += 1
                if lost.status == "timeout":
                    hangs_in_a_row += 1
                    self._hangs[chunk.op] = self._hangs.get(chunk.op, 0) + 1


def _blank(worker: Worker, chunk: Chunk, case: str, **fields: object) -> Result:
    (blank,) = worker.ask("locate", replace(chunk, cases=(case,)))
    return msgspec.structs.replace(blank, **fields)


def _lost(worker: Worker, chunk: Chunk, case: str, lost: WorkerLost) -> Result:
    if lost.phase == Phase.ORACLE:
        cause = "eager CPU or the reference crashes or hangs on this case"
        return _blank(worker, chunk, case, status="skipped", cause=cause, message=f"{cause}: {lost}")
    return _blank(worker, chunk, case, status=lost.status, cause=lost.cause, message=str(lost), stage="run")
