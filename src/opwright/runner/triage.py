"""What happens to each distinct failure: it is confirmed alone, shrunk, and written as a script."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import msgspec

from opwright.checks import spec_of
from opwright.core.case import FAULT, Case
from opwright.core.cause import DELAYED_CRASH, DEVICE_SPOILT, INTERNAL_ERROR, NOT_LOADED, OUT_OF_MEMORY
from opwright.core.errors import UsageError
from opwright.core.heartbeat import Phase
from opwright.core.result import FATAL, Result, Status
from opwright.core.settings import Chunk, History
from opwright.core.timing import timed
from opwright.runner.collector import Example
from opwright.runner.context import RunContext
from opwright.runner.crash_recovery import ChunkRunner
from opwright.runner.pool.worker import Worker, WorkerLost
from opwright.runner.results_writer import RunFolder
from opwright.worker.messages import Repro, RunScript, Shrink, ShrinkStep, WorkerError, WriteRepro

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


class GroupTriage:
    """Triages one example of each group, and amends the whole group's stored results with what is found."""

    def __init__(self, context: RunContext, folder: RunFolder, examples: Mapping[tuple[str, ...], Example]) -> None:
        self._context, self._folder, self._examples = context, folder, examples
        self._findings: dict[tuple[str, ...], Finding] = {}

    def _is_due(self, failure: Result) -> bool:
        is_allowed = self._context.config.policy.allow_fallback and failure.status == "fallback"
        # A resumed run may have triaged it before.
        return not (is_allowed or failure.smallest or failure.status == "flaky" or failure.group in self._findings)

    def _investigate(self, example: Example, worker: Worker) -> None:
        context, failure = self._context, example.result
        setup, runner = context.config.setup, replace(context.runner, batch=False)
        # Each rerun makes a new context on an accelerator, or loads a pair again, and either can take seconds.
        reruns = 3 if context.found.accelerators or setup.pairs else 8
        if setup.pairs:
            worker.stop()
        try:
            finding = _Triage(runner, reruns, worker, *example, setup.is_model(failure.op)).run()
        except (UsageError, WorkerError, WorkerLost) as error:
            if not context.config.is_list:
                raise
            reason = str(error).strip().rpartition("\n")[2]
            finding = Finding(failure.status, repro=Repro(obstacle=f"it could not be run again: {reason}"))
        self._findings[failure.group] = finding

    def preview(self, results: Sequence[Result], worker: Worker) -> list[Result]:
        """Triage these results' groups now, and give the results as they will be stored."""
        for group in dict.fromkeys(result.group for result in results):
            if (example := self._examples.get(group)) and self._is_due(example.result):
                self._investigate(example, worker)
        amended = [self._amended(result, None) for result in results]
        for group in dict.fromkeys(result.group for result in results):
            amended += self._other_faults(group, lambda *_: None)
        return amended

    def _amended(self, result: Result, script: str | None) -> Result:
        if finding := self._findings.get(result.group):
            is_example = result.case == self._examples[result.group].result.case
            result = _amended(result, finding, script, is_example=is_example)
        return self._context.expectations.apply(result)

    def _other_faults(
        self, group: tuple[str, ...], store: Callable[[tuple[str, ...], Repro], str | None]
    ) -> Iterator[Result]:
        finding = self._findings.get(group)
        for number, repro in enumerate(finding.others if finding else (), 2):
            example = self._examples[group].result
            case = Case({FAULT: str(number), **Case.parse(example.case).params}).id
            result = msgspec.structs.replace(example, case=case)
            result = _amended(result, Finding(example.status, repro=repro), store(group, repro), is_example=True)
            yield self._context.expectations.apply(result)

    def _store(self, group: tuple[str, ...], repro: Repro) -> str | None:
        if not repro.script:
            return None
        return self._folder.add_script(self._examples[group].result, repro.script, repro.tensors)

    def finish(self) -> None:
        context, examples = self._context, self._examples
        has_models = any(context.config.setup.is_model(example.result.op) for example in examples.values())
        words = "reducing" if has_models else "shrinking failures"

        def job(example: Example, worker: Worker) -> None:
            self._investigate(example, worker)
            context.progress(words, len(self._findings), len(examples))

        context.progress(words, 0, len(examples))
        context.pool.work([partial(job, example) for example in examples.values() if self._is_due(example.result)])
        scripts = {group: self._store(group, finding.repro) for group, finding in sorted(self._findings.items())}
        # A status may have changed to flaky, so the expectations are applied anew.
        context.expectations.forget_results()
        self._folder.amend(lambda result: self._amended(result, scripts.get(result.group)))
        for group in sorted(self._findings):
            for result in self._other_faults(group, self._store):
                self._folder.append(result)


def _amended(result: Result, finding: Finding, script: str | None, *, is_example: bool) -> Result:
    # A resumed run may have added the note before.
    message = result.message.removesuffix(f". {finding.note}") + f". {finding.note}" if finding.note else result.message
    smallest = finding.repro.details if is_example else ()
    if culprit := finding.repro.culprit:
        result = msgspec.structs.replace(result, culprit=culprit, modules=culprit.modules)
    return msgspec.structs.replace(
        result, status=finding.status, message=message, repro=script, no_repro=finding.repro.obstacle, smallest=smallest
    )


class ProgramTriage:
    """Explains each failure of a generated program as it is found, since its group is not known until it is reduced."""

    def __init__(self, context: RunContext, folder: RunFolder, stored: Iterable[Result]) -> None:
        self._runner, self._folder = replace(context.runner, batch=False), folder
        self._lock = threading.Lock()
        #: The script of each culprit that has one, by the kind of failure and then by its form.
        self._scripts: defaultdict[tuple[str, str], dict[str, str | None]] = defaultdict(dict)
        for result in stored:
            if result.culprit and result.repro:
                self._scripts[result.status, result.code][result.culprit.form] = result.repro

    def explain(self, failure: Result, history: History, worker: Worker) -> Result:
        with self._lock:
            scripts = self._scripts[failure.status, failure.code]
            forms = tuple(scripts)
        with timed(_log, "reducing %s, %s", failure.check, failure.case):
            finding = _Triage(self._runner, 1, worker, failure, history, is_model=True).run_generated(forms)
        repro = finding.repro
        form = repro.culprit.form if repro.culprit else failure.case
        with self._lock:
            is_new = form not in scripts
            if is_new and repro.script:
                scripts[form] = self._folder.add_script(failure, repro.script, repro.tensors)
            script = scripts.get(form)
        return _amended(failure, finding, script, is_example=is_new)


def _sample_of(step: ShrinkStep | None) -> bytes | None:
    return step.sample if step else None


@dataclass(frozen=True)
class _Triage:
    runner: ChunkRunner
    #: How often a quick case is run again to confirm it.
    reruns: int
    worker: Worker
    failure: Result
    history: History
    is_model: bool = False

    def run(self) -> Finding:
        failure = self.failure
        if spec_of(failure.check).per_dtype or (
            failure.code in (DELAYED_CRASH.code, NOT_LOADED.code, INTERNAL_ERROR.code) and not failure.case
        ):
            return Finding(failure.status, repro=Repro(obstacle="it belongs to no one case"))
        name = f"{failure.op}, {failure.check}, {failure.case}"
        started = time.monotonic()
        with timed(_log, "confirming %s", name):
            doubt = None if failure.expected else self._confirm()
        if doubt is not None:
            return doubt
        seconds = 30.0 if self.runner.compiles else 5.0
        if self.is_model:
            seconds = max(_MODEL_SECONDS, _MODEL_RUNS * (time.monotonic() - started))
        seconds /= 10 if failure.expected else 1
        with timed(_log, "shrinking %s", name):
            smallest = _sample_of(self._shrink(seconds))
        with timed(_log, "writing the script of %s", name):
            repro = self._repro(smallest)
        with timed(_log, "looking for other faults in %s", name):
            return Finding(failure.status, repro=repro, others=tuple(self._other_faults(repro, seconds)))

    def run_generated(self, forms: tuple[str, ...]) -> Finding:
        """A script that shows the failure in a process of its own confirms it, and so does a known culprit."""
        status = self.failure.status
        best = self._shrink(_MODEL_SECONDS, forms=forms)
        if best and best.culprit and best.culprit.form in forms:
            return Finding(status, repro=Repro(culprit=best.culprit))
        repro = self._repro(_sample_of(best))
        return (None if repro.script else self._confirm()) or Finding(status, repro=repro)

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

    def _shrink(self, seconds: float, known: tuple[Any, ...] = (), forms: tuple[str, ...] = ()) -> ShrinkStep | None:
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
        for sample in dict.fromkeys([smallest, None]):
            if repro := self._write_repro(sample):
                if repro.script and not self._shows_failure(RunScript(repro.script, repro.tensors)):
                    return replace(repro, script=None, obstacle="the script that was written did not show the failure")
                return repro
        return Repro(obstacle="it did not fail in the same way when it was run for its script")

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
