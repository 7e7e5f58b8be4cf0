"""The commands that describe a catalog: `list`, `dtypes` and `coverage`."""

import json
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from opwright.checks import SUPPORT_CHECKS
from opwright.cli import options
from opwright.cli.output import print_lines, showing_progress
from opwright.cli.shared import with_settings
from opwright.core.errors import UsageError
from opwright.core.names import dtype_name
from opwright.core.result import Result
from opwright.core.settings import Selection
from opwright.core.store import load_results
from opwright.report.matrix import matrix_lines
from opwright.report.summary import summarise
from opwright.report.terminal import plain
from opwright.report.todo import blocker_lines, blockers, listing, todo_lines, todo_list
from opwright.runner import run as runner
from opwright.runner.coverage import core_coverage
from opwright.runner.models import with_model
from opwright.runner.pool.preload import preload_for
from opwright.runner.pool.process import LocalWorker
from opwright.runner.settings import Settings
from opwright.sources.operators.source import Operators
from opwright.worker.messages import ListOps

_FOR_PROBING = ("backend", "imports", "depth", "jobs", "timeout", "verbose")


@with_settings(only=("imports",))
def list_ops(
    settings: Settings, ops: options.Ops = None, catalog: options.Catalogs = None, as_json: options.AsJson = False
) -> None:
    """List the operators."""
    config = settings.config(Operators(catalogs=tuple(catalog or ())), Selection(options.queries(ops)))
    preload_for(config.setup)
    with LocalWorker(config.setup, config.limits.bytes()) as worker:
        entries = list(worker.stream(ListOps(config.selection)))
    if as_json:
        print(json.dumps(list(map(asdict, entries)), indent=2))
        return
    width = max(len(entry.name) for entry in entries)
    print_lines(plain(f"{entry.name:<{width}}  ") + plain(" ".join(entry.dtypes), "dim") for entry in entries)


@with_settings(only=_FOR_PROBING)
def dtypes(
    settings: Settings,
    ops: options.Ops = None,
    impl: options.Impl = None,
    catalog: options.Catalogs = None,
    dtype: options.DTypes = None,
) -> None:
    """Show which dtypes each operator supports: natively, by falling back, partly, wrongly or not at all."""
    source = Operators(catalogs=tuple(catalog or ()), impl=impl)
    print_lines(matrix_lines(_support(settings, source, _probes(ops, dtype))))


@with_settings(only=_FOR_PROBING)
def coverage(
    settings: Settings,
    ops: options.Ops = None,
    backend: Annotated[
        str | None, typer.Option(metavar="B", help="Also sort the operators by how this backend does.")
    ] = None,
    from_model: Annotated[
        list[Path] | None,
        typer.Option(metavar="M.pt2", help="Rank what the backend lacks by how much of these models it blocks."),
    ] = None,
    catalog: options.Catalogs = None,
    dtype: options.DTypes = None,
    depth: Annotated[str, typer.Option(metavar="quick|standard|deep", help="How many cases.")] = "quick",
    as_json: options.AsJson = False,
) -> None:
    """Show how much of Core ATen the operators reach and, for a backend, what is left to do."""
    source, selection = Operators(catalogs=tuple(catalog or ())), _probes(ops, dtype)
    on_cpu = replace(settings, depth=depth)
    on_backend = replace(on_cpu, backend=backend) if backend else None
    if from_model:
        if catalog or not on_backend:
            raise UsageError("--from-model needs --backend, and takes its operators from the models, not a --catalog")
        calls = Selection(selection.queries, ("values",), selection.dtypes)
        on_backend = replace(on_backend, depth=Settings.depth)
        ranked = blockers({str(model): _support(on_backend, Operators(model=model), calls) for model in from_model})
        if as_json:
            print(json.dumps({"backend": backend, "blockers": list(map(asdict, ranked))}, indent=2))
        else:
            print_lines(blocker_lines(ranked, len(set(from_model))))
        return
    todo = todo_list(_support(on_backend, source, selection)) if on_backend else {}
    config = on_cpu.config(source, selection)
    core = core_coverage(config.setup, config.selection, config.limits)
    if as_json:
        print(
            json.dumps(
                {"core_aten": asdict(core), **({"backend": backend, "operators": todo} if backend else {})}, indent=2
            )
        )
        return
    # With a few operators selected, nearly all of Core ATen would be listed.
    heading = f"Core ATen: {core.reached} of {core.total} overloads are reached"
    print_lines(
        [
            *todo_lines(todo),
            *(listing(f"{heading}. Missing:", core.missing) if core.missing and not ops else [plain(heading)]),
        ]
    )


def _probes(ops: list[str] | None, dtype: list[str] | None) -> Selection:
    dtypes = options.words(dtype, dtype_name, "--dtype")
    return Selection(options.queries(ops), SUPPORT_CHECKS, dtypes, judge_support=True)


def _support(settings: Settings, source: Operators, selection: Selection) -> list[Result]:
    config = replace(settings, no_shrink=True).config(source, selection)
    with tempfile.TemporaryDirectory() as folder, with_model(config, source) as config, showing_progress() as progress:
        for message in runner.run(config, Path(folder), summarise, progress).broken.values():
            raise UsageError(message)
        return list(load_results(Path(folder)))
