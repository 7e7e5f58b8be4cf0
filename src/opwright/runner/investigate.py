"""What happens to each distinct failure: it is confirmed alone, shrunk, and written as a script."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from opwright.core.result import Result, Status
from opwright.runner.chunks import ChunkRunner
from opwright.runner.settings import Chunk, History
from opwright.runner.worker import Phase, Worker, WorkerLost

_FATAL = ("crash", "timeout")


@dataclass(frozen=True)
class Finding:
    status: Status
    #: What the reruns showed, to be added to the message.
    note: str = ""
    script: str | None = None
    #: The shrunk call.
    details: tuple[str, ...] = ()


@dataclass
class Investigator:
    runner: ChunkRunner

    def investigate(self, worker: Worker, failure: Result, history: History) -> Finding:
        """Known failures are not rerun, and get less time to shrink."""
        doubt = None if failure.expected else self._confirm(worker, failure, history)
        if doubt is not None or failure.check == "dtypes":
            return doubt or Finding(failure.status)
        seconds = (30.0 if self.runner.compiles else 5.0) / (10 if failure.expected else 1)
        # A fallback is already named, which is not worth more compiles.
        shrinks = failure.status != "fallback" or not self.runner.compiles
        smallest = self._shrink(worker, failure, seconds) if shrinks else None
        for frozen in dict.fromkeys([smallest, None]):
            script, details = self._write_script(worker, failure, frozen)
            if details:
                reproduces = script is not None and self._reproduces(worker, script, failure)
                return Finding(failure.status, "", script if reproduces else None, details)
        return Finding(failure.status)

    def _in_fresh_worker(self, worker: Worker, failure: Result, before: History = ()) -> Result | None:
        worker.stop()
        for chunk in before:
            for _ in self.runner.run(worker, chunk):
                pass
        (rerun,) = self.runner.run(worker, Chunk(failure.op, failure.check, (failure.case,)))
        return rerun

    def _reruns(self, worker: Worker, failure: Result, count: int, before: History = ()) -> Iterator[bool]:
        for _ in range(count):
            rerun = self._in_fresh_worker(worker, failure, before)
            yield rerun is not None and rerun.status == failure.status

    def _confirm(self, worker: Worker, failure: Result, history: History) -> Finding | None:
        """None if it fails alone every time."""
        if failure.check == "dtypes":
            return None
        slow = self.runner.compiles or failure.status == "timeout" or failure.check == "dynamic"
        count = 1 if slow or failure.status == "fallback" else 8
        alone = list(self._reruns(worker, failure, count))
        if all(alone):
            return None
        if (
            not any(alone)
            and any(chunk.cases for chunk in history)
            and all(self._reruns(worker, failure, min(count, 4), history))
        ):
            return Finding(failure.status, "It fails only after other cases, so state is kept between calls")
        return Finding("flaky", f"Alone in a fresh worker, it failed {sum(alone)} of {count} times")

    def _shrink(self, worker: Worker, failure: Result, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        # A call that hangs is told from one that does not well before the full timeout.
        patience = (
            min(self.runner.timeout, 1.0)
            if failure.status == "timeout" and not self.runner.compiles
            else self.runner.timeout
        )
        best: bytes | None = None
        tried: set[bytes] = set()
        while (left := deadline - time.monotonic()) > 0:
            trying = None
            try:
                for event, digest, frozen in worker.ask("shrink", failure, best, tried, left, timeout=patience):
                    tried.add(digest)
                    trying, best = (frozen, best) if event == "trying" else (None, frozen)
                break
            except WorkerLost as lost:
                if trying is None:
                    break
                if (lost.status, lost.cause) == (failure.status, failure.cause) and lost.phase != Phase.ORACLE:
                    best = trying
        return best

    def _write_script(
        self, worker: Worker, failure: Result, frozen: bytes | None
    ) -> tuple[str | None, tuple[str, ...]]:
        written: list[tuple[str | None, tuple[str, ...]]] = [(None, ())]
        try:
            written.extend(
                worker.ask("write_script", failure, frozen, self.runner.timeout, timeout=self.runner.timeout)
            )
        except WorkerLost as lost:
            return written[-1 if lost.status == failure.status else 0]
        return written[0 if failure.status in _FATAL else -1]

    def _reproduces(self, worker: Worker, script: str, failure: Result) -> bool:
        """A script is kept only if it does exit 1. One that ends its process has just been seen to."""
        if failure.status in _FATAL:
            return True
        try:
            outcomes = worker.run_script(script, max(self.runner.timeout, 60))
        except WorkerLost:
            return False
        return any(code == 1 and "NameError" not in printed for code, printed in outcomes)


def amended(result: Result, finding: Finding, script: str | None, *, is_example: bool) -> Result:
    """A result with what was found out about its group."""
    message = f"{result.message}. {finding.note}" if finding.note not in result.message else result.message
    smallest = finding.details if is_example else ()
    return msgspec.structs.replace(result, status=finding.status, message=message, repro=script, smallest=smallest)
