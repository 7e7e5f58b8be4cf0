"""The `verify` command."""

from pathlib import Path
from typing import Annotated

import typer

from opwright.checks import subject_checks
from opwright.cli import options
from opwright.cli.json_lines import JsonLines
from opwright.cli.output import print_lines
from opwright.cli.running import run_with_progress
from opwright.core.errors import NotLoaded, UsageError
from opwright.core.limits import check_query_length
from opwright.core.names import AXES, depth_name, float_dtype_name
from opwright.core.settings import Selection, Setup
from opwright.core.shards import Shard
from opwright.report.verdicts import run_lines
from opwright.runner.config import RunConfig
from opwright.runner.pairs import default_backend, named_pairs, read_pairs


def verify(
    reference: Annotated[
        str | None,
        typer.Argument(
            metavar="REFERENCE[:NAME]",
            help="A file with the reference, which is `Model` unless it is named, and `get_inputs()`. Or a .pt2 file.",
            show_default=False,
        ),
    ] = None,
    candidate: Annotated[
        str | None,
        typer.Argument(
            metavar="[CANDIDATE[:NAME]]",
            help="A file with `ModelNew`, or the name given. With none, the backend's compilation is under test.",
            show_default=False,
        ),
    ] = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="FILE.jsonl", help='Many of them, one {"reference", "candidate"} to a line.')
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Where the candidate runs, as for `run`. The default is cpu, or cuda for GPU code if there is a GPU.",
            show_default=False,
        ),
    ] = None,
    imports: options.Imports = None,
    dtype: Annotated[
        list[str] | None,
        typer.Option(metavar="D,...", help="Run the examples and parameters in these. The default is their own."),
    ] = None,
    backward: Annotated[bool, typer.Option("--backward", help="Also the gradients of inputs and parameters.")] = False,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="AXIS,...|all|none",
            help=f"Where a wrong answer is a failure: {', '.join(AXES)}. The default is the first four.",
        ),
    ] = None,
    time: Annotated[bool, typer.Option("--time", help="Time a right candidate beside its reference.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each pair.")] = False,
    case: options.CaseId = None,
    depth: options.DepthName = "standard",
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    devices: options.Devices = None,
    timeout: options.Timeout = None,
    memory: options.Memory = None,
    expect: options.Expect = None,
    update_expectations: options.UpdateExpectations = False,
    allow_fallback: options.AllowFallback = False,
    strict: options.Strict = False,
    no_shrink: options.NoShrink = False,
    out: options.Out = options.DEFAULT_OUT,
    resume: options.Resume = False,
    shard: options.ShardName = "1/1",
    scheduler: options.Scheduler = None,
    verbose: options.Verbose = False,
) -> None:
    """Is a function or module the same as its reference? Exits 0 if so, 1 if not or if unproven, and 2 on bad usage."""
    if (reference is None) == (pairs is None):
        raise UsageError("give either a REFERENCE, or --pairs FILE.jsonl")
    check_query_length(case or "", "--case")
    part, indices = Shard.parse(shard), options.device_indices(devices)
    axes = options.words(vary, lambda word: word.strip().lower(), "--vary")
    spelt = read_pairs(pairs) if pairs else [(str(reference), candidate)]
    backend = backend or default_backend(spelt)
    setup = Setup(
        backend,
        imports=tuple(imports or ()),
        seed=seed,
        devices=indices,
        show_output=case is not None and not as_json,
        pairs=named_pairs(spelt, axes or None),
        backward=backward,
        example_dtypes=options.words(dtype, float_dtype_name, "--dtype"),
    )
    lists = {"--dtype": setup.example_dtypes, "--vary": axes}
    own_flags = [word for flag, values in lists.items() if values for word in (flag, ",".join(values))]
    policy = options.policy(expect, update_expectations, allow_fallback, strict, part)
    lines = JsonLines(setup.pairs, policy, part)
    config = RunConfig(
        setup,
        Selection(checks=subject_checks(backward=True, times=time), depth=depth_name(depth), case=case, shard=part),
        options.limits(jobs or (1 if time else None), timeout, memory, indices),
        policy,
        triage=not no_shrink,
        command=options.command_line(),
        rerun_flags=[*own_flags, *["--backward"] * backward, *["--time"] * time, *options.rerun_flags(setup)],
        resume=resume,
        is_list=pairs is not None,
        # Updating the expectations changes which failures are known, so then the lines have to wait.
        on_pair=lines.print_finished if as_json and not update_expectations else None,
    )
    try:
        summary = run_with_progress(config, out, scheduler, jobs, stderr=as_json)
    except NotLoaded as error:
        if as_json:
            lines.print_not_loaded(str(error))
        raise
    if as_json:
        lines.print_rest(summary)
    else:
        print_lines(run_lines(summary, out))
    raise typer.Exit(summary.exit_code)
