"""One whole run, in three phases: run the cases, triage the failures, and review the expectations."""

import logging
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, astuple
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from opwright.core.errors import UsageError
from opwright.core.result import RunInfo
from opwright.core.settings import Description, Policy
from opwright.core.timing import timed
from opwright.expectations.reading import ExpectationFile, parse, read_file
from opwright.expectations.spelling import doubtful_conditions
from opwright.expectations.writing import read_for_update
from opwright.runner.collector import ResultCollector
from opwright.runner.config import RunConfig
from opwright.runner.context import Progress, RunContext, no_progress, prepare
from opwright.runner.expectation_review import review_expectations
from opwright.runner.pool.pool import WorkerPool
from opwright.runner.pool.worker import Worker
from opwright.runner.results_writer import RunFolder
from opwright.runner.scheduler import run_cases
from opwright.runner.transport.user_files import fingerprint, own_files
from opwright.runner.triage import Triage
from opwright.worker.messages import TakeInventory

_log = logging.getLogger(__name__)
Reading = TypeVar("Reading")


class Unfinished(BaseException):
    """Ctrl-C or an error stopped a command's run after it had begun, so its folder holds what had finished."""

    def __init__(self, reason: BaseException, reading: Any) -> None:
        super().__init__(reason)
        self.reason, self.reading = reason, reading


def run(
    config: RunConfig,
    out: Path,
    read: Callable[[Path], Reading],
    progress: Progress = no_progress,
    pool: WorkerPool | None = None,
) -> Reading:
    """Carry out a run, and store it in the folder `out`. A `pool` that is given is left open.

    The folder is `read` while it is still locked, so that the next run cannot replace it in between.
    """
    started, own = time.monotonic(), _own_expectations(config.policy)
    with nullcontext(pool) if pool else config.open_pool() as workers:
        context = prepare(config, workers, own, progress)
        info, stopped = _run_info(config, context.found, own), None
        with RunFolder(out, info, config.resume) as folder:
            if folder.earlier:
                started -= folder.earlier.seconds
                info = msgspec.structs.replace(info, started=folder.earlier.started)
                info.pair_seconds.update(folder.earlier.pair_seconds)
            try:
                info = msgspec.structs.replace(info, **_run_phases(context, folder, info.pair_seconds), finished=True)
            except (KeyboardInterrupt, UsageError) as reason:
                if not (config.command and folder.has_results):
                    raise
                stopped = reason
            finally:
                if folder.has_begun:
                    seconds = round(time.monotonic() - started, 2)
                    folder.write_final_info(msgspec.structs.replace(info, seconds=seconds))
            if stopped:
                raise Unfinished(stopped, read(out))
            return read(out)


def _run_phases(context: RunContext, folder: RunFolder, own_seconds: dict[str, float]) -> dict[str, Any]:
    """Returns the fields of run.json that are known only now.

    Each isolated operator enters `own_seconds` once it has run whole.
    """
    config, collector = context.config, ResultCollector(context, folder)
    # Only the command's runs are kept for reports.
    if config.command and config.source.is_catalog:
        folder.write_inventory(context.pool.workers[0].ask(TakeInventory(config.selection)))
    stored = collector.load_stored() if folder.earlier else None
    triage, reduces_each = Triage(context, folder, collector.examples), config.source.handling.reduces_each_failure

    def finished(op: str, seconds: float, worker: Worker) -> None:
        own_seconds.setdefault(op, seconds)
        if config.on_finished and (results := collector.unannounced.pop(op, None)):
            config.on_finished(op, triage.preview(results, worker) if config.triage else results, seconds)

    with timed(_log, "running the cases of %d operators", len(context.found.ops)):
        run_cases(context, collector.add, stored, finished, triage.explain if config.triage and reduces_each else None)
    folder.begin()
    if config.triage and collector.examples and not reduces_each:
        with timed(_log, "triaging %d groups of failures", len(collector.examples)):
            triage.finish()
    with timed(_log, "reviewing the expectations"):
        return asdict(review_expectations(context, folder))


def _own_expectations(policy: Policy) -> ExpectationFile | None:
    if policy.expect is None:
        return None
    if policy.update_expectations:
        return parse(read_for_update(policy.expect).text, str(policy.expect))
    return read_file(policy.expect)


def _run_info(config: RunConfig, found: Description, own: ExpectationFile | None) -> RunInfo:
    setup, selection = config.setup, config.selection
    return RunInfo(
        command=list(config.command),
        seed=setup.seed,
        depth=selection.depth,
        backend=setup.backend,
        versions=found.versions,
        machine=found.machine,
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        rerun_flags=list(config.rerun_flags),
        strict=config.policy.strict,
        allow_fallback=config.policy.allow_fallback,
        warnings=list(doubtful_conditions(own, found)) if own else [],
        selection={
            "the selection of operators": " ".join(sorted(set(map(str, selection.queries)))) or "all",
            "--check": ",".join(sorted(config.checks)),
            "--dtype": ",".join(sorted(selection.dtypes)),
            "--case": selection.case or "",
            "--import": " ".join(Path(source).name for source in setup.imports),
            "the fingerprint of your files": fingerprint([*own_files(setup), *setup.source.data_files()]),
            **({"--explore": str(selection.explore)} if selection.explore else {}),
            **setup.source.identity(),
        },
        **setup.source.stored_fields(),
        shard=astuple(selection.shard) if selection.shard.count > 1 else None,
    )
