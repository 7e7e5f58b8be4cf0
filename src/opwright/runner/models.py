"""Turning `--from-model` into a catalog that workers can load."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from opwright.core.errors import UsageError
from opwright.core.names import RECORDING_SUFFIX
from opwright.core.setup import Setup
from opwright.runner.config import RunConfig
from opwright.runner.pool.preload import preload_for
from opwright.runner.pool.process import LocalWorker
from opwright.runner.pool.worker import WorkerLost
from opwright.sources.operators.source import Operators
from opwright.worker.messages import RecordModel


@contextmanager
def with_model(config: RunConfig, source: Operators) -> Iterator[RunConfig]:
    """The configuration for `source`, once the calls of its model are recorded, if it has one."""
    if source.model is None:
        yield config
        return
    with tempfile.TemporaryDirectory(prefix="opwright-") as folder:
        file = Path(folder, f"model{RECORDING_SUFFIX}")
        setup = replace(config.setup, source=replace(source, catalogs=(str(file),)))
        preload_for(setup, config.checks)
        try:
            with LocalWorker(Setup(Operators(), setup.imports), config.limits.bytes()) as worker:
                worker.ask(RecordModel(source.model, source.backward, file))
        except WorkerLost as lost:
            raise UsageError(f"--from-model: a worker was lost while running {source.model}: {lost}") from lost
        yield replace(config, setup=setup)
