"""The `verify` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from opwright.checks import subject_checks
from opwright.cli import options
from opwright.cli.json_lines import JsonLines
from opwright.cli.output import print_lines
from opwright.cli.running import command_line, run_with_progress
from opwright.cli.shared import with_settings
from opwright.core.errors import NotLoaded, UsageError
from opwright.core.names import AXES, float_dtype_name
from opwright.core.settings import Selection
from opwright.report.verdicts import run_lines
from opwright.runner.settings import Settings
from opwright.sources.pairs.lists import default_backend, named_pairs, read_pairs
from opwright.sources.pairs.source import Pairs


@with_settings(less=("no_batch",))
def verify(
    settings: Settings,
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
            help="A file with `ModelNew` or the name given, an .onnx or a .pt2. With none, the backend is under test.",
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
    as_shipped: Annotated[
        bool, typer.Option("--as-shipped", help="Compare two modules with the weights that each has.")
    ] = False,
    time: Annotated[bool, typer.Option("--time", help="Time a right candidate beside its reference.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each pair.")] = False,
) -> None:
    """Is a function or module the same as its reference? Exits 0 if so, 1 if not or if unproven, and 2 on bad usage."""
    if (reference is None) == (pairs is None):
        raise UsageError("give either a REFERENCE, or --pairs FILE.jsonl")
    axes = options.words(vary, lambda word: word.strip().lower(), "--vary")
    spelt = read_pairs(pairs) if pairs else [(str(reference), candidate)]
    source = Pairs(
        pairs=named_pairs(spelt, axes or None),
        is_list=pairs is not None,
        casts=options.words(dtype, float_dtype_name, "--dtype"),
        vary=axes,
        backward=backward,
        as_shipped=as_shipped,
        times=time,
    )
    # Other workers would slow a timed call.
    jobs = settings.jobs or (1 if time else None)
    backend = backend or ("cuda" if settings.simulate else default_backend(spelt))
    config = replace(settings, backend=backend, jobs=jobs).config(
        source, Selection(checks=subject_checks(backward=True, times=time)), command_line()
    )
    lines = JsonLines(source.pairs, config.policy, config.selection.shard)
    if as_json:
        # Updating the expectations changes which failures are known, so then the lines have to wait.
        on_finished = None if settings.update_expectations else lines.print_finished
        config = replace(config, setup=replace(config.setup, show_output=False), on_finished=on_finished)
    try:
        summary = run_with_progress(config, settings, stderr=as_json)
    except NotLoaded as error:
        if as_json:
            lines.print_not_loaded(str(error))
        raise
    if as_json:
        lines.print_rest(summary)
    else:
        print_lines(run_lines(summary, settings.out))
    raise typer.Exit(summary.exit_code)
