"""One whole run: sweep, investigate, settle the expectations, and leave it all in a folder."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import astuple, dataclass, field, replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import msgspec

from opwright.core.names import CHECKS, OP_DB
from opwright.core.result import DOUBTS, FAILURES, Result, RunInfo, Status
from opwright.core.store import read_results
from opwright.runner.chunks import ChunkRunner
from opwright.runner.crew import Crew
from opwright.runner.expectations.entry import Entry
from opwright.runner.expectations.generalise import generalise
from opwright.runner.expectations.ledger import Ledger
from opwright.runner.expectations.reading import ExpectationFile, parse, read_file
from opwright.runner.expectations.spelling import check_spelling
from opwright.runner.expectations.writing import read_for_update, update_file
from opwright.runner.folder import RunFolder
from opwright.runner.investigate import Finding, Investigator, amended
from opwright.runner.resume import Stored, histories
from opwright.runner.settings import Description, History, Limits, Policy, Selection, Setup
from opwright.runner.sources import fingerprint, own_files
from opwright.runner.sweep import SKIPPED_BY_EXPECTATION, Progress, Sweep
from opwright.runner.worker import Worker, WorkerType, preload


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came after the run began, so its folder holds what had finished."""


class _StillFails(Exception):
    """Ends an entry's own run at the first result that it covers."""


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
    worker_type: WorkerType = Worker
    #: Keep the results that the folder holds, and run the rest.
    resume: bool = False
    #: An exported model whose calls are the operators, and whether those of its backward pass are too.
    model: Path | None = None
    backward: bool = False
    #: This is one test item of many. It finds no entry stale, and spends no time on known failures.
    piecemeal: bool = False


def preload_for(setup: Setup, checks: Sequence[str]) -> None:
    """Have the fork server import, once, what every worker of this run would."""
    modules = [] if setup.catalogs else ["opwright.catalog.builtin"]
    if setup.backend != "cpu" or setup.catalogs or setup.objects or {"fake", "dynamic"} & set(checks):
        modules.append("torch._dynamo")
    elif set(checks) - {"values", "layout", "dtypes", "errors", "out"}:
        modules.append("torch.fx.experimental.symbolic_shapes")
    if OP_DB in setup.catalogs:
        modules.append("opwright._torch.op_db")
    if setup.backend.endswith("inductor"):
        modules.append("torch._inductor.compile_fx")
    preload(modules)


def describe(worker: Worker, selection: Selection) -> Description:
    (description,) = worker.ask("describe", selection)
    return description


def _own_expectations(policy: Policy) -> ExpectationFile | None:
    if policy.expect is None:
        return None
    if policy.update_expectations:
        return parse(read_for_update(policy.expect).text, str(policy.expect))
    return read_file(policy.expect)


class _Run:
    def __init__(self, request: Request, crew: Crew, own: ExpectationFile | None, progress: Progress) -> None:
        self.request, self.crew, self.progress = request, crew, progress
        self.found = describe(crew.workers[0], request.selection)
        self.ledger = Ledger(self.found, own, request.setup)
        check_spelling(self.ledger.own, request.setup, self.found, crew.workers[0])
        timeout = request.limits.seconds(self.found.compiles)
        self.runner = ChunkRunner(timeout, self.found.compiles, request.setup.batch, request.selection.judge_support)
        #: The smallest failure of each group.
        self.examples: dict[tuple[str, ...], tuple[Result, History]] = {}

    def _consider(self, result: Result, history: Callable[[], History]) -> None:
        if result.status in FAILURES and not (result.expected and self.request.piecemeal):
            example = self.examples.get(result.group)
            if example is None or result.smallness < example[0].smallness:
                self.examples[result.group] = (result, history())

    def _take_up(self, folder: RunFolder) -> Stored:
        """Learn what is stored. The expectations may have been edited since, so they are applied anew."""
        stored = Stored()

        def again(result: Result) -> Result | None:
            if result.cause == SKIPPED_BY_EXPECTATION:
                return None
            if result.reason:
                result = msgspec.structs.replace(result, expected=False, reason="", issue="")
            result = self.ledger.apply(result)
            stored.add(result)
            self._consider(result, tuple)
            return result

        folder.amend(again)
        failures = [example for example, _ in self.examples.values()]
        for group, history in histories(read_results(folder.path), failures).items():
            self.examples[group] = (self.examples[group][0], history)
        return stored

    def sweep(self, folder: RunFolder) -> None:
        def record(result: Result, history: Callable[[], History]) -> None:
            result = self.ledger.apply(result)
            folder.append(result)
            self._consider(result, history)

        stored, selection = self._take_up(folder) if folder.earlier else Stored(), self.request.selection
        Sweep(
            self.crew, self.found, selection, self.runner, record, self.ledger.skip_reason, self.progress, stored
        ).run()

    def investigate(self, folder: RunFolder) -> None:
        investigator = Investigator(replace(self.runner, batch=False))
        findings: dict[tuple[str, ...], Finding] = {}

        def job(example: Result, history: History, worker: Worker) -> None:
            findings[example.group] = investigator.investigate(worker, example, history)
            self.progress("shrinking failures", len(findings), len(self.examples))

        def is_due(example: Result) -> bool:
            is_allowed = self.request.policy.allow_fallback and example.status == "fallback"
            # A resumed run may have got this far before.
            return not (is_allowed or example.smallest or example.status == "flaky")

        wanted = [pair for pair in self.examples.values() if is_due(pair[0])]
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
        selection = self.request.selection
        suspects = [] if self.request.piecemeal else self.ledger.suspects(selection)
        for entry in suspects:
            # A shallower run, another seed or one shard may just have missed the failure.
            if (entry.depth, entry.seed, 1) != (selection.depth, self.request.setup.seed, selection.shard.count):
                self.make_own_run(entry)
        return list(filter(self.ledger.is_quiet, suspects))

    def make_own_run(self, entry: Entry) -> None:
        """Show the ledger an entry's cases, at its own depth and seed. Their results are not stored."""

        def record(result: Result, _: object) -> None:
            self.ledger.apply(result)
            if self.ledger.was_used(entry):
                raise _StillFails

        request, found = self.request, replace(self.found, ops=tuple(filter(entry.names, self.found.ops)))
        own = Selection(entry.queries, entry.checks or CHECKS, entry.dtypes, entry.depth)
        crew = Crew(replace(request.setup, seed=entry.seed), request.limits, request.worker_type)
        with crew, suppress(_StillFails):
            Sweep(crew, found, own, self.runner, record, self.ledger.skip_reason).run()

    def update_expectations(self, path: Path, folder: RunFolder, stale: list[Entry]) -> list[str]:
        """Drop stale entries from the file, add this run's failures to it, and say what changed."""
        request, policy = self.request, self.request.policy
        red = (FAILURES - {"fallback"} if policy.allow_fallback else FAILURES) | (DOUBTS if policy.strict else set())
        first_seen_as: defaultdict[tuple[str, str], set[Status]] = defaultdict(set)
        for example, _ in self.examples.values():
            first_seen_as[example.op, example.cause].add(example.status)
        new = generalise(
            lambda: read_results(folder.path),
            lambda result: result.status in red and not result.expected,
            request.selection,
            request.setup.seed,
            first_seen_as,
        )
        before = [entry.meaning for entry in self.ledger.own]
        self.ledger = Ledger(self.found, update_file(path, stale, list(new)), request.setup)
        folder.amend(self.ledger.apply)
        added = [entry for entry in self.ledger.own if entry.meaning not in before]
        return [f"dropped {entry}: {entry.reason}" for entry in stale] + [f"added {entry}" for entry in added]

    def settle_expectations(self, folder: RunFolder, info: RunInfo) -> RunInfo:
        policy, stale, updates = self.request.policy, self.stale(), list[str]()
        if policy.update_expectations and policy.expect is not None:
            own = [entry for entry in stale if entry in self.ledger.own]
            updates = self.update_expectations(policy.expect, folder, own)
            stale = [entry for entry in stale if entry not in own]
        untriaged = list(map(str, self.ledger.untriaged))
        return msgspec.structs.replace(info, stale=list(map(str, stale)), untriaged=untriaged, updates=updates)


def _selected(request: Request) -> dict[str, str]:
    setup, selection = request.setup, request.selection
    return {
        "the selection of operators": " ".join(sorted(set(map(str, selection.queries)))) or "all",
        "--check": ",".join(sorted(selection.checks)),
        "--dtype": ",".join(sorted(selection.dtypes)),
        "--case": selection.case or "",
        "--impl": Path(setup.impl or "").name,
        "--catalog": " ".join(Path(source).name for source in setup.catalogs),
        "--import": " ".join(Path(source).name for source in setup.imports),
        "--backward": "given" * request.backward,
        "the fingerprint of your files": fingerprint([*own_files(setup), *filter(None, [request.model])]),
    }


def is_stale(request: Request, crew: Crew, own: ExpectationFile, entry: Entry) -> bool | None:
    """Run one entry's cases alone. None if it cannot be stale here, or they show nothing either way."""
    this = _Run(request, crew, own, lambda *_: None)
    if not this.ledger.can_go_stale(entry):
        return None
    this.make_own_run(entry)
    return False if this.ledger.was_used(entry) else this.ledger.is_quiet(entry) or None


def run(request: Request, out: Path, progress: Progress = lambda *_: None, crew: Crew | None = None) -> None:
    """Carry out a request, and store it in the folder `out`. A `crew` that is given is left open."""
    started, setup, policy = time.monotonic(), request.setup, request.policy
    own = _own_expectations(policy)
    preload_for(setup, request.selection.checks)
    with nullcontext(crew) if crew else Crew(setup, request.limits, request.worker_type) as working:
        this = _Run(request, working, own, progress)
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
            selection=_selected(request),
            shard=astuple(request.selection.shard) if request.selection.shard.count > 1 else None,
        )
        with RunFolder(out, info, request.resume) as folder:
            if folder.earlier:
                started -= folder.earlier.seconds
                info = msgspec.structs.replace(info, started=folder.earlier.started)
            try:
                # Only the command's runs are kept for reports.
                if request.command:
                    folder.write_inventory(*working.workers[0].ask("inventory", request.selection))
                this.sweep(folder)
                if request.investigate and this.examples:
                    this.investigate(folder)
                info = msgspec.structs.replace(this.settle_expectations(folder, info), finished=True)
            except KeyboardInterrupt:
                raise Interrupted from None
            finally:
                folder.write_info(msgspec.structs.replace(info, seconds=round(time.monotonic() - started, 2)))
