"""Turning `--from-model` into a catalog that workers can load."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from opwright.core.errors import UsageError
from opwright.core.names import RECORDING_SUFFIX
from opwright.runner.run import Request, preload_for
from opwright.runner.settings import Setup
from opwright.runner.worker import Worker, WorkerLost


@contextmanager
def with_model(request: Request) -> Iterator[Request]:
    if (model := request.model) is None:
        yield request
        return
    with tempfile.TemporaryDirectory(prefix="opwright-") as folder:
        file = Path(folder, f"model{RECORDING_SUFFIX}")
        setup = replace(request.setup, catalogs=(str(file),))
        preload_for(setup, request.selection.checks)
        try:
            with Worker(Setup(imports=setup.imports), request.limits.bytes()) as worker:
                list(worker.ask("record_model", model, request.backward, file))
        except WorkerLost as lost:
            raise UsageError(f"--from-model: a worker was lost while running {model}: {lost}") from lost
        yield replace(request, setup=setup)
