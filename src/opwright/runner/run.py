"""One whole run: sweep, investigate, settle the expectations, and leave it all in a folder."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import msgspec

from opwright.core.names import CHECKS
from opwright.core.result import FAILURES, Result, RunInfo
from opwright.runner.chunks import ChunkRunner
from opwright.runner.crew import Crew
from opwright.runner.expectations.entry import Entry
from opwright.runner.expectations.ledger import Ledger
from opwright.runner.expectations.reading import ExpectationFile, read_file
from opwright.runner.folder import RunFolder
from opwright.runner.investigate import Finding, Investigator, amended
from opwright.runner.settings import Description, Limits, Policy, Selection, Setup
from opwright.runner.sweep import History, Progress, Sweep
from opwright.runner.worker import Worker, preload


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came after the run began, so its folder holds what had finished."""


@dataclass(frozen=True)
class Request:
    setup: Setup = field(default_factory=Setup)
    selection: Selection = field(default_factory=Selection)
    limits: Limits = field(default_factory=Limits)
    policy: Policy = field(default_factory=Policy)
    #: Confirm, shrink and write a script for each distinct failure.
    investigate: bool = True
    #: For the record, and for the commands that rerun a failure.
    command: Sequence[str] = ()
    rerun_flags: Sequence[str] = ()


def preload_for(setup: Setup, checks: Sequence[str]) -> None:
    """Have the fork server import, once, what every worker of this run would."""
    modules = [] if setup.catalogs else ["opwright.catalog.builtin"]
    if setup.backend != "cpu" or setup.catalogs or {"fake", "dynamic"} & set(checks):
        modules.append("torch._dynamo")
    elif set(checks) - {"values", "layout", "dtypes", "errors", "out"}:
        modules.append("torch.fx.experimental.symbolic_shapes")
    preload(modules)


def describe(worker: Worker, selection: Selection) -> Description:
    (description,) = worker.ask("describe", selection)
    return description


def _own_expectations(policy: Policy) -> ExpectationFile | None:
    if policy.expect is None or (policy.update_expectations and not policy.expect.exists()):
        return None
    return read_file(policy.expect)


class _Run:
    def __init__(self, request: Request, crew: Crew, own: ExpectationFile | None, progress: Progress) -> None:
        self.request, self.crew, self.progress = request, crew, progress
        self.found = describe(crew.workers[0], request.selection)
        self.ledger = Ledger(self.found, own)
        timeout = request.limits.seconds(self.found.compiles)
        self.runner = ChunkRunner(timeout, self.found.compiles, request.setup.batch, request.selection.judge_support)
        #: The smallest failure of each group.
        self.examples: dict[tuple[str, ...], tuple[Result, History]] = {}

    def sweep(self, folder: RunFolder) -> None:
        def record(result: Result, history: Callable[[], History]) -> None:
            result = self.ledger.apply(result)
            folder.append(result)
            if result.status in FAILURES:
                example = self.examples.get(result.group)
                if example is None or _smallness(result) < _smallness(example[0]):
                    self.examples[result.group] = (result, history())

        Sweep(
            self.crew, self.found, self.request.selection, self.runner, record, self.ledger.skip_reason, self.progress
        ).run()

    def investigate(self, folder: RunFolder) -> None:
        investigator = Investigator(replace(self.runner, batch=False), self.request.limits.bytes())
        findings: dict[tuple[str, ...], Finding] = {}

        def job(example: Result, history: History, worker: Worker) -> None:
            findings[example.group] = investigator.investigate(worker, example, history)
            self.progress("shrinking failures", len(findings), len(self.examples))

        allowed = self.request.policy.allow_fallback
        wanted = [pair for pair in self.examples.values() if not (allowed and pair[0].status == "fallback")]
        self.progress("shrinking failures", 0, len(self.examples))
        self.crew.work(partial(job, *pair) for pair in wanted)
        scripts = {
            group: folder.add_script(self.examples[group][0], finding.script)
            for group, finding in sorted(findings.items())
            if finding.script
        }

        def amend(result: Result) -> Result:
            finding = findings.get(result.group)
            if finding is not None:
                is_example = result.case == self.examples[result.group][0].case
                result = amended(result, finding, scripts.get(result.group), is_example=is_example)
            return self.ledger.apply(result)

        # A status may have changed to flaky, so the expectations are applied anew.
        self.ledger.forget_results()
        folder.amend(amend)

    def stale(self) -> list[Entry]:
        suspects = self.ledger.suspects(self.request.selection, self.found.ops, self.found.all_ops)
        return [entry for entry in suspects if not self._shows_elsewhere(entry)]

    def _shows_elsewhere(self, entry: Entry) -> bool:
        """A shallower run, or another seed, may just have missed the failure. So the entry's own run is made."""
        setup, selection = self.request.setup, self.request.selection
        if (entry.depth, entry.seed) == (selection.depth, setup.seed):
            return False
        own = Selection(entry.queries, entry.checks or CHECKS, entry.dtypes, entry.depth)
        with Crew(replace(setup, seed=entry.seed), self.request.limits) as crew:
            ops = tuple(op for op in self.found.ops if any(query.matches_op(op) for query in entry.queries))
            record = lambda result, _: self.ledger.apply(result)  # noqa: E731
            Sweep(crew, replace(self.found, ops=ops), own, self.runner, record, self.ledger.skip_reason).run()
        return self.ledger.was_used(entry)


def _smallness(result: Result) -> tuple[bool, int, int, str]:
    return (result.empty, result.size, len(result.case), result.case)


def run(request: Request, out: Path, progress: Progress = lambda *_: None) -> None:
    """Carry out a request, and store it in the folder `out`."""
    started, setup, policy = time.monotonic(), request.setup, request.policy
    own = _own_expectations(policy)
    preload_for(setup, request.selection.checks)
    with Crew(setup, request.limits) as crew:
        this = _Run(request, crew, own, progress)
        info = RunInfo(
            command=list(request.command),
            seed=setup.seed,
            depth=request.selection.depth,
            backend=setup.backend,
            versions=this.found.versions,
            machine=this.found.machine,
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            rerun_flags=list(request.rerun_flags),
            strict=policy.strict,
            allow_fallback=policy.allow_fallback,
        )
        with RunFolder(out, info) as folder:
            try:
                this.sweep(folder)
                if request.investigate and this.examples:
                    this.investigate(folder)
                stale = list(map(str, this.stale()))
                info = msgspec.structs.replace(
                    info, finished=True, stale=stale, untriaged=list(map(str, this.ledger.untriaged))
                )
            except KeyboardInterrupt:
                raise Interrupted from None
            finally:
                folder.write_info(msgspec.structs.replace(info, seconds=round(time.monotonic() - started, 2)))
