"""What happens to one failure: it is confirmed alone, shrunk, and written as a script."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from opwright.checks import spec_of
from opwright.core.cause import DELAYED_CRASH, DEVICE_SPOILT, INTERNAL_ERROR, NOT_LOADED, OUT_OF_MEMORY
from opwright.core.heartbeat import Phase
from opwright.core.result import FATAL, Culprit, Result, Status
from opwright.core.settings import Chunk, History
from opwright.core.timing import timed
from opwright.runner.crash_recovery import ChunkRunner
from opwright.runner.pool.worker import Worker, WorkerLost
from opwright.worker.messages import FindBlame, Repro, RunScript, Shrink, ShrinkStep, WriteRepro

_log = logging.getLogger(__name__)
_NOT_ALONE = Repro(obstacle="it does not fail without the cases before it")
#: Reducing a model may take this many seconds, or this many times as long as it took to load, compile and judge it.
_MODEL_SECONDS, _MODEL_RUNS = 120.0, 15
_MOST_FAULTS = 5
_NOT_STEADY = Repro(obstacle="it does not fail every time")


@dataclass(frozen=True)
class Finding:
    status: Status
    #: What the reruns showed, to be added to the message.
    note: str = ""
    repro: Repro = field(default_factory=Repro)
    #: For a model: other faults in the same case.
    others: tuple[Repro, ...] = ()


def script_key(culprit: Culprit) -> tuple[str, ...]:
    """Culprits with the same key share a script."""
    return *culprit.operators, culprit.blamed


def _sample_of(step: ShrinkStep | None) -> bytes | None:
    return step.sample if step else None


@dataclass(frozen=True)
class Investigation:
    runner: ChunkRunner
    #: How often a quick case is run again to confirm it.
    reruns: int
    worker: Worker
    failure: Result
    history: History
    is_model: bool
    #: If it is one of many failures that are each reduced: the culprits of the others.
    known: tuple[Culprit, ...] | None = None

    def run(self) -> Finding:
        """Where a rerun would cost a compile, the run of its script in a fresh process confirms a failure.

        A known culprit does too. It is rerun only if it has neither.
        """
        failure, is_one_of_many = self.failure, self.known is not None
        if spec_of(failure.check).per_dtype or (
            failure.code in (DELAYED_CRASH.code, NOT_LOADED.code, INTERNAL_ERROR.code) and not failure.case
        ):
            return Finding(failure.status, repro=Repro(obstacle="it belongs to no one case"))
        name, started = f"{failure.op}, {failure.check}, {failure.case}", time.monotonic()
        # The time that it takes to confirm a model says how long reducing it may take.
        is_one_call = self.runner.compiles and not self.is_model and failure.status in ("fail", "error")
        if not (is_one_of_many or is_one_call or failure.is_excused):
            with timed(_log, "confirming %s", name):
                if doubt := self._confirm():
                    return doubt
        seconds = self._seconds_to_shrink(time.monotonic() - started)
        with timed(_log, "shrinking %s", name):
            best = self._shrink(seconds)
        with timed(_log, "finding what is to blame for %s", name):
            culprit = self._blame(best, seconds)
        if culprit and script_key(culprit) in map(script_key, self.known or ()):
            return Finding(failure.status, repro=Repro(culprit=culprit))
        with timed(_log, "writing the script of %s", name):
            repro = self._repro(_sample_of(best))
        if culprit and repro.culprit and culprit.ops == repro.culprit.ops:
            repro = replace(repro, culprit=culprit)
        if is_one_of_many or (is_one_call and not failure.is_excused):
            return (None if repro.script else self._confirm()) or Finding(failure.status, repro=repro)
        with timed(_log, "looking for other faults in %s", name):
            return Finding(failure.status, repro=repro, others=tuple(self._other_faults(repro, seconds)))

    def _seconds_to_shrink(self, confirming: float) -> float:
        seconds = 30.0 if self.runner.compiles else 5.0
        if self.is_model:
            seconds = max(_MODEL_SECONDS, _MODEL_RUNS * confirming)
        return seconds / 10 if self.failure.is_excused else seconds

    def _blame(self, best: ShrinkStep | None, seconds: float) -> Culprit | None:
        """Turning stages off would tell nothing of a crash, since each try would end the worker."""
        if not (best and best.culprit):
            return None
        culprit = best.culprit
        if self.failure.status in ("fail", "error"):
            request = FindBlame(self.failure, best.sample, seconds, self.known or ())
            with suppress(WorkerLost):
                for culprit in self.worker.stream(request, self.runner.timeout):  # noqa: B007
                    pass
        return culprit

    def _other_faults(self, first: Repro, seconds: float) -> Iterator[Repro]:
        """A model is reduced again without the faults that are known, wherever they occur, until the rest is right."""
        found = [first]
        while found[-1].pattern and len(found) < _MOST_FAULTS:
            smallest = _sample_of(self._shrink(seconds, tuple(each.pattern for each in found)))
            if smallest is None or not (repro := self._repro(smallest)).pattern:
                return
            if all(each.culprit and repro.culprit and each.culprit.ops != repro.culprit.ops for each in found):
                yield repro
            found.append(repro)

    def _reruns(self, count: int, before: History = ()) -> Iterator[bool]:
        """Whether it fails again, each time in a fresh worker that first runs the cases `before`."""
        failure = self.failure
        for number in range(1, count + 1):
            _log.info("rerun %d of %d in a fresh worker, after %d earlier chunks", number, count, len(before))
            self.worker.stop()
            for chunk in before:
                list(self.runner.run(self.worker, chunk))
            (rerun,) = self.runner.run(self.worker, Chunk(failure.op, failure.check, (failure.case,)))
            if rerun is None or rerun.code != OUT_OF_MEMORY.code:
                yield rerun is not None and rerun.status == failure.status

    def _confirm(self) -> Finding | None:
        """None if it fails alone every time."""
        failure = self.failure
        slow = self.runner.compiles or failure.status == "timeout" or spec_of(failure.check).compiles
        count = 1 if slow or failure.status == "fallback" else self.reruns
        alone = list(self._reruns(count))
        if all(alone):
            return None
        has_history = any(chunk.cases for chunk in self.history)
        if not any(alone) and has_history and all(self._reruns(min(count, 4), self.history)):
            return Finding(
                failure.status, "It fails only after other cases, so state is kept between calls", _NOT_ALONE
            )
        return Finding("flaky", f"Alone in a fresh worker, it failed {sum(alone)} of {len(alone)} times", _NOT_STEADY)

    def _shrink(self, seconds: float, known: tuple[Any, ...] = ()) -> ShrinkStep | None:
        """The smallest sample that fails in the same way. If a candidate ends the worker, a new one goes on."""
        failure, runner = self.failure, self.runner
        if failure.status == "fallback" and runner.compiles:
            return None  # The operator that fell back is named already, so more compiles would add nothing.
        if failure.code == DELAYED_CRASH.code:
            return None  # Whether corrupt memory ends a process is too much a matter of chance to guide a search.
        deadline = time.monotonic() + seconds
        # An eager call that hangs can be told from one that does not well before the full timeout.
        timeout = min(runner.timeout, 1.0) if failure.status == "timeout" and not runner.compiles else runner.timeout
        best: ShrinkStep | None = None
        tried: set[bytes] = set()
        forms = tuple(dict.fromkeys(each.form for each in self.known or ()))
        while (left := deadline - time.monotonic()) > 0:
            trying = None
            try:
                for step in self.worker.stream(
                    Shrink(failure, left, _sample_of(best), frozenset(tried), known, forms), timeout
                ):
                    tried.add(step.digest)
                    trying, best = (None, step) if step.still_fails else (step, best)
                break
            except WorkerLost as lost:
                if lost.cause == DEVICE_SPOILT:
                    continue
                if trying is None:
                    break
                # Which signal ends a process with corrupt memory is a matter of chance.
                is_same = lost.status == failure.status and (self.is_model or str(lost.cause) == failure.cause)
                if is_same and lost.phase != Phase.ORACLE:
                    best = trying
        return best

    def _repro(self, smallest: bytes | None) -> Repro:
        """For the shrunk sample, or else for the case as drawn. A script is kept only if it shows the failure."""
        found = Repro(obstacle="it did not fail in the same way when it was run for its script")
        for sample in dict.fromkeys([smallest, None]):
            if repro := self._write_repro(sample):
                if not repro.script or self._shows_failure(RunScript(repro.script, repro.tensors)):
                    return repro
                found = replace(repro, script=None, obstacle="the script that was written did not show the failure")
                if self.is_model:
                    break
        return found

    def _write_repro(self, sample: bytes | None) -> Repro | None:
        """None if the sample does not fail in the same way."""
        failure, timeout, latest = self.failure, self.runner.timeout, None
        is_delayed = failure.code == DELAYED_CRASH.code
        try:
            for latest in self.worker.stream(WriteRepro(failure, sample, timeout), timeout):  # noqa: B007
                pass
        except WorkerLost as lost:
            return latest if lost.status == failure.status or is_delayed else None
        return None if failure.status in FATAL and not is_delayed else latest

    def _shows_failure(self, request: RunScript) -> bool:
        if self.failure.status in FATAL and self.failure.code != DELAYED_CRASH.code:
            return True  # Its last program has just been seen to end a worker.
        try:
            return self.worker.ask(request, max(self.runner.timeout, 60))
        except WorkerLost:
            return False
