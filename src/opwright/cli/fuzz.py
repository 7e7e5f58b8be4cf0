"""The `fuzz` command."""

from typing import Annotated

import typer

from opwright.checks import subject_checks
from opwright.cli import options
from opwright.cli.output import print_lines
from opwright.cli.running import run_with_progress
from opwright.core.errors import UsageError
from opwright.core.limits import check_query_length
from opwright.core.names import depth_name
from opwright.core.settings import Selection, Setup
from opwright.core.shards import Shard
from opwright.report.terminal import summary_lines
from opwright.runner.config import RunConfig

_PROGRAMS = {"quick": 100, "standard": 1000, "deep": 10_000}
_MOST_PROGRAMS, _MOST_MINUTES = 10**9, 10**6


def fuzz(
    backend: Annotated[
        str, typer.Option(metavar="NAME", help="The compiler under test, as in inductor or compile:NAME.")
    ],
    imports: options.Imports = None,
    catalog: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE.py", help="Your own declarations, to use beside the built-in ones."),
    ] = None,
    programs: Annotated[
        int | None, typer.Option(metavar="N", help="How many to run. The default is 100, 1,000 or 10,000, by --depth.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="Start no more programs after this long.")] = None,
    backward: Annotated[bool, typer.Option("--backward", help="Also the gradients of their inputs.")] = False,
    case: options.CaseId = None,
    depth: options.DepthName = "standard",
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    devices: options.Devices = None,
    timeout: options.Timeout = None,
    memory: options.Memory = None,
    expect: options.Expect = None,
    update_expectations: options.UpdateExpectations = False,
    strict: options.Strict = False,
    no_batch: options.NoBatch = False,
    no_shrink: options.NoShrink = False,
    out: options.Out = options.DEFAULT_OUT,
    resume: options.Resume = False,
    shard: options.ShardName = "1/1",
    scheduler: options.Scheduler = None,
    verbose: options.Verbose = False,
) -> None:
    """Generate programs, and find those that a compiler gets wrong. Exits as `run` does."""
    if programs is not None and minutes is not None:
        raise UsageError("--programs and --minutes each say when to stop: give one of them")
    if programs is not None and not 1 <= programs <= _MOST_PROGRAMS:
        raise UsageError(f"--programs takes a number from 1 to {_MOST_PROGRAMS:,}, and not {programs}")
    if minutes is not None and not 0 < minutes <= _MOST_MINUTES:
        raise UsageError(f"--minutes takes a number above 0 and up to {_MOST_MINUTES:,}, and not {minutes}")
    if backend.strip().lower() == "cpu":
        raise UsageError("eager CPU is what programs are compared with. Name a compiler, as in --backend inductor")
    check_query_length(case or "", "--case")
    part, indices = Shard.parse(shard), options.device_indices(devices)
    setup = Setup(
        backend,
        catalogs=tuple(catalog or ()),
        imports=tuple(imports or ()),
        seed=seed,
        batch=not no_batch,
        devices=indices,
        show_output=case is not None,
        fuzzes=True,
    )
    config = RunConfig(
        setup,
        Selection(checks=subject_checks(backward=backward), depth=depth_name(depth), case=case, shard=part),
        options.limits(jobs, timeout, memory, indices),
        options.policy(expect, update_expectations, False, strict, part),
        triage=not no_shrink,
        command=options.command_line(),
        rerun_flags=[*["--backward"] * backward, *options.rerun_flags(setup)],
        resume=resume,
        programs=None if minutes else programs or _PROGRAMS[depth_name(depth)],
        minutes=minutes,
    )
    summary = run_with_progress(config, out, scheduler, jobs)
    print_lines(summary_lines(summary, out))
    raise typer.Exit(summary.exit_code)
