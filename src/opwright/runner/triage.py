"""Which failures are investigated, and how what is found reaches the stored results."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import msgspec

from opwright.core.case import FAULT, Case
from opwright.core.cause import kind_of_fault
from opwright.core.errors import UsageError
from opwright.core.result import Culprit, Result
from opwright.core.settings import History
from opwright.runner.collector import Example
from opwright.runner.context import RunContext
from opwright.runner.investigation import Finding, Investigation, script_key
from opwright.runner.pool.worker import Worker, WorkerLost
from opwright.runner.results_writer import RunFolder
from opwright.worker.messages import Repro, WorkerError

#: Each rerun makes a new context on an accelerator, which can take seconds.
_RERUNS_ON_AN_ACCELERATOR = 3


class Triage:
    """Investigates one example of each group, or where groups are not known beforehand, each failure."""

    def __init__(self, context: RunContext, folder: RunFolder, examples: Mapping[tuple[str, ...], Example]) -> None:
        self._context, self._folder, self._examples = context, folder, examples
        self._source, self._lock = context.config.source, threading.Lock()
        self._findings: dict[tuple[str, ...], Finding] = {}
        #: Each culprit that has a script, with that script, by the kind of failure and then by the script's key.
        self._scripts: defaultdict[tuple[str, str], dict[tuple[str, ...], tuple[Culprit, str]]] = defaultdict(dict)
        for result, _ in examples.values():
            if (culprit := result.explanation.culprit) and result.explanation.repro:
                self._scripts[_kind(result)][script_key(culprit)] = culprit, result.explanation.repro

    def _investigate(self, example: Example, worker: Worker, known: tuple[Culprit, ...] | None = None) -> Finding:
        source, failure = self._source, example.result
        runner, reruns = replace(self._context.runner, batch=False), source.handling.reruns
        if self._context.found.accelerators:
            reruns = min(reruns, _RERUNS_ON_AN_ACCELERATOR)
        if source.handling.is_isolated:
            worker.stop()
        try:
            return Investigation(runner, reruns, worker, *example, source.is_model(failure.op), known).run()
        except (UsageError, WorkerError, WorkerLost) as error:
            if not source.outlives_errors:
                raise
            reason = str(error).strip().rpartition("\n")[2]
            return Finding(failure.status, repro=Repro(obstacle=f"it could not be run again: {reason}"))

    def explain(self, failure: Result, history: History, worker: Worker) -> Result:
        """A failure that is not yet stored, with its culprit and that culprit's script."""
        with self._lock:
            scripts = self._scripts[_kind(failure)]
            known = tuple(culprit for culprit, _ in scripts.values())
        finding = self._investigate(Example(failure, history), worker, known)
        repro, culprit = finding.repro, finding.repro.culprit
        with self._lock:
            if culprit and script_key(culprit) in scripts:
                return _amended(failure, finding, scripts[script_key(culprit)][1], is_example=False)
            script = self._folder.add_script(failure, repro.script, repro.tensors) if repro.script else None
            if culprit and script:
                scripts[script_key(culprit)] = culprit, script
        return _amended(failure, finding, script, is_example=True)

    def _is_due(self, failure: Result) -> bool:
        is_allowed = self._context.config.policy.allow_fallback and failure.status == "fallback"
        # A resumed run may have triaged it before.
        is_done = failure.explanation.smallest or failure.status == "flaky" or failure.group in self._findings
        return not (is_allowed or is_done)

    def preview(self, results: Sequence[Result], worker: Worker) -> list[Result]:
        """Triage these results' groups now, and give the results as they will be stored."""
        for group in dict.fromkeys(result.group for result in results):
            if (example := self._examples.get(group)) and self._is_due(example.result):
                self._findings[example.result.group] = self._investigate(example, worker)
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
        """Investigate the groups that are left, and amend all of their stored results."""
        context, examples = self._context, self._examples
        has_models = any(self._source.is_model(example.result.op) for example in examples.values())
        words = "reducing" if has_models else "shrinking failures"

        def job(example: Example, worker: Worker) -> None:
            self._findings[example.result.group] = self._investigate(example, worker)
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


def _kind(failure: Result) -> tuple[str, str]:
    return failure.status, kind_of_fault(failure.code)


def _amended(result: Result, finding: Finding, script: str | None, *, is_example: bool) -> Result:
    # A resumed run may have added the note before.
    message = result.message.removesuffix(f". {finding.note}") + f". {finding.note}" if finding.note else result.message
    if finding.repro.culprit:
        result = result.blaming(finding.repro.culprit)
    smallest = finding.repro.details if is_example else ()
    result = result.explained(repro=script, no_repro=finding.repro.obstacle, smallest=smallest)
    return msgspec.structs.replace(result, status=finding.status, message=message)
