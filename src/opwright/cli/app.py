"""The commands. They parse, delegate and print."""

import json
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from opwright import __version__
from opwright.checks import PLAIN_CALL_CHECKS, SUPPORT_CHECKS, check_name
from opwright.cli import options, reports
from opwright.cli.fuzz import fuzz
from opwright.cli.output import print_lines, showing_progress
from opwright.cli.running import run_with_progress
from opwright.cli.verify import verify
from opwright.core.errors import UsageError
from opwright.core.limits import check_query_length
from opwright.core.names import depth_name, dtype_name
from opwright.core.result import Result
from opwright.core.settings import Limits, Selection, Setup
from opwright.core.shards import Shard
from opwright.core.store import read_results
from opwright.report.matrix import matrix_lines
from opwright.report.summary import summarise
from opwright.report.terminal import plain, summary_lines
from opwright.report.todo import blocker_lines, blockers, listing, todo_lines, todo_list
from opwright.runner import run as runner
from opwright.runner.config import RunConfig
from opwright.runner.coverage import core_coverage
from opwright.runner.models import with_model
from opwright.runner.pool.preload import preload_for
from opwright.runner.pool.process import LocalWorker
from opwright.worker.messages import ListOps

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"opwright {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Check PyTorch operators, kernels and backends: are they right, did they run natively, and what breaks them?"""


@app.command()
def run(
    ops: options.Ops = None,
    backend: options.BackendName = "cpu",
    impl: options.Impl = None,
    catalog: options.Catalogs = None,
    from_model: Annotated[
        Path | None,
        typer.Option(metavar="M.pt2", help="Check the calls that this exported model makes. Loading it may run code."),
    ] = None,
    backward: Annotated[bool, typer.Option("--backward", help="With --from-model: its backward calls too.")] = False,
    imports: options.Imports = None,
    check: options.Checks = None,
    dtype: options.DTypes = None,
    case: options.CaseId = None,
    depth: options.DepthName = "standard",
    seed: options.Seed = 0,
    explore: Annotated[
        int,
        typer.Option(min=0, max=100_000, metavar="N", help="Also draw N cases of each operator and check by the seed."),
    ] = 0,
    jobs: options.Jobs = None,
    devices: options.Devices = None,
    timeout: options.Timeout = None,
    memory: options.Memory = None,
    expect: options.Expect = None,
    update_expectations: options.UpdateExpectations = False,
    allow_fallback: options.AllowFallback = False,
    strict: options.Strict = False,
    no_batch: options.NoBatch = False,
    no_shrink: options.NoShrink = False,
    out: options.Out = options.DEFAULT_OUT,
    resume: options.Resume = False,
    shard: options.ShardName = "1/1",
    scheduler: options.Scheduler = None,
    verbose: options.Verbose = False,
) -> None:
    """Check operators. Exits 0 if nothing is unexpected, 1 if something is, and 2 on bad usage or a broken set-up."""
    if from_model and catalog:
        raise UsageError("--from-model and --catalog each name the operators: give one of them")
    if backward and not from_model:
        raise UsageError("--backward belongs to --from-model. An operator's gradients are tested by --check grad")
    check_query_length(case or "", "--case")
    part = Shard.parse(shard)
    indices = options.device_indices(devices)
    setup = Setup(
        backend, impl, tuple(catalog or ()), tuple(imports or ()), None, seed, not no_batch, indices, case is not None
    )
    checks = options.words(check, check_name, "--check") or (
        PLAIN_CALL_CHECKS if case is not None or from_model else ()
    )
    dtypes = options.words(dtype, dtype_name, "--dtype")
    config = RunConfig(
        setup,
        Selection(
            options.queries(ops), checks, dtypes, depth_name(depth), case, shard=part, widens=True, explore=explore
        ),
        options.limits(jobs, timeout, memory, indices),
        options.policy(expect, update_expectations, allow_fallback, strict, part),
        not no_shrink,
        options.command_line(),
        [
            *(["--from-model", str(from_model)] if from_model else []),
            *["--backward"] * backward,
            *options.rerun_flags(setup),
        ],
        resume=resume,
        model=from_model,
        backward=backward,
    )
    summary = run_with_progress(config, out, scheduler, jobs)
    print_lines(summary_lines(summary, out))
    raise typer.Exit(summary.exit_code)


app.command()(verify)
app.command()(fuzz)
app.command()(reports.report)
app.command()(reports.diff)


@app.command("list")
def list_ops(
    ops: options.Ops = None,
    catalog: options.Catalogs = None,
    imports: options.Imports = None,
    as_json: options.AsJson = False,
) -> None:
    """List the operators."""
    setup = Setup(catalogs=tuple(catalog or ()), imports=tuple(imports or ()))
    preload_for(setup)
    with LocalWorker(setup, Limits().bytes()) as worker:
        entries = list(worker.stream(ListOps(Selection(options.queries(ops)))))
    if as_json:
        print(json.dumps(list(map(asdict, entries)), indent=2))
        return
    width = max(len(entry.name) for entry in entries)
    print_lines(plain(f"{entry.name:<{width}}  ") + plain(" ".join(entry.dtypes), "dim") for entry in entries)


@app.command()
def dtypes(
    ops: options.Ops = None,
    backend: options.BackendName = "cpu",
    impl: options.Impl = None,
    catalog: options.Catalogs = None,
    imports: options.Imports = None,
    dtype: options.DTypes = None,
    depth: options.DepthName = "standard",
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    verbose: options.Verbose = False,
) -> None:
    """Show which dtypes each operator supports: natively, by falling back, partly, wrongly or not at all."""
    setup = Setup(backend, impl, tuple(catalog or ()), tuple(imports or ()))
    selection = _probes(ops, dtype, depth)
    print_lines(matrix_lines(_support(setup, selection, options.limits(jobs, timeout))))


@app.command()
def coverage(
    ops: options.Ops = None,
    backend: Annotated[
        str | None, typer.Option(metavar="B", help="Also sort the operators by how this backend does.")
    ] = None,
    from_model: Annotated[
        list[Path] | None,
        typer.Option(metavar="M.pt2", help="Rank what the backend lacks by how much of these models it blocks."),
    ] = None,
    catalog: options.Catalogs = None,
    imports: options.Imports = None,
    dtype: options.DTypes = None,
    depth: options.DepthName = "quick",
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    as_json: options.AsJson = False,
    verbose: options.Verbose = False,
) -> None:
    """Show how much of Core ATen the operators reach and, for a backend, what is left to do."""
    setup, limits = Setup(catalogs=tuple(catalog or ()), imports=tuple(imports or ())), options.limits(jobs, timeout)
    selection = _probes(ops, dtype, depth)
    if from_model:
        if catalog or not backend:
            raise UsageError("--from-model needs --backend, and takes its operators from the models, not a --catalog")
        setup, calls = replace(setup, backend=backend), Selection(selection.queries, ("values",), selection.dtypes)
        ranked = blockers({str(model): _support(setup, calls, limits, model) for model in from_model})
        if as_json:
            print(json.dumps({"backend": backend, "blockers": list(map(asdict, ranked))}, indent=2))
        else:
            print_lines(blocker_lines(ranked, len(set(from_model))))
        return
    todo = todo_list(_support(replace(setup, backend=backend), selection, limits)) if backend else {}
    core = core_coverage(setup, selection, limits)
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


def _probes(ops: list[str] | None, dtype: list[str] | None, depth: str) -> Selection:
    dtypes = options.words(dtype, dtype_name, "--dtype")
    return Selection(options.queries(ops), SUPPORT_CHECKS, dtypes, depth_name(depth), judge_support=True)


def _support(setup: Setup, selection: Selection, limits: Limits, model: Path | None = None) -> list[Result]:
    config = RunConfig(setup, selection, limits, triage=False, model=model)
    with tempfile.TemporaryDirectory() as folder, with_model(config) as config, showing_progress() as progress:
        for message in runner.run(config, Path(folder), summarise, progress).broken.values():
            raise UsageError(message)
        return list(read_results(Path(folder)))
