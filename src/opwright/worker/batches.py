"""Learning by a dry run which programs some cases need, and compiling those together."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from opwright.checks._check import Check, load_check
from opwright.checks._trial import Trial
from opwright.core.case import EDGE
from opwright.core.heartbeat import Phase
from opwright.core.settings import Chunk
from opwright.execution.dry_run import DryRun
from opwright.execution.process_state import undoing_changes
from opwright.inputs.recipe import Recipe
from opwright.inputs.sample import Sample
from opwright.inputs.variations import OF_DATA
from opwright.worker.context import WorkerContext
from opwright.worker.messages import CompileTogether, RunOracle


def check_of(name: str, judge_support: bool) -> Check:
    check = load_check(name)
    return replace(check, run=check.run_and_judge) if judge_support and check.run_and_judge else check


def recipes_of(context: WorkerContext, chunk: Chunk) -> list[Recipe]:
    op, check = context.source.ops[chunk.op], load_check(chunk.check)
    return [context.planned.get((op.name, check.name, case)) or check.recipe(op, case) for case in chunk.cases]


def program_of(recipe: Recipe) -> tuple[object, ...]:
    """Cases that differ only in their data share their programs."""
    data = (EDGE,) if recipe.edge in OF_DATA else ()
    params = recipe.case.params.items()
    return recipe.op.name, *(
        (name, label) for name, label in params if not name.endswith(".values") and name not in data
    )


def _dry_run(context: WorkerContext, trials: Iterable[tuple[Check, Recipe | Sample]]) -> DryRun:
    dry_run: DryRun = DryRun(
        context.backend, context.source.impl, lambda sample: Trial(sample, dry_run).baseline.function
    )
    for check, case in trials:
        with suppress(Exception), undoing_changes():
            check.run(Trial(case if isinstance(case, Sample) else context.source.sample(case), dry_run))
    return dry_run


def compile_in_batches(context: WorkerContext, trials: Sequence[tuple[Check, Recipe | Sample]]) -> None:
    context.heartbeat.enter(Phase.BATCH)
    firsts: dict[object, tuple[Check, Recipe | Sample]] = {}
    for check, case in trials:
        firsts.setdefault((check.name, program_of(case.recipe if isinstance(case, Sample) else case)), (check, case))
    members = _dry_run(context, firsts.values()).members.values()
    # A backend tends to refuse whole dtypes, and a failed batch is split into runs of neighbours.
    context.compiler.build(sorted(members, key=lambda member: [str(t.dtype) for t in member.inputs[:1]]))
    context.heartbeat.beat()


def is_likely_to_raise(context: WorkerContext, check: Check, sample: Sample) -> bool:
    return any(map(context.compiler.is_likely_to_raise, _dry_run(context, [(check, sample)]).members.values()))


def compile_together(context: WorkerContext, request: CompileTogether) -> Iterator[None]:
    context.compiler.clear()
    checks = {chunk.check: check_of(chunk.check, request.judge_support) for chunk in request.chunks}
    compile_in_batches(
        context, [(checks[chunk.check], recipe) for chunk in request.chunks for recipe in recipes_of(context, chunk)]
    )
    context.compiled_together = set(request.chunks)
    yield None


def run_oracle(context: WorkerContext, request: RunOracle) -> Iterator[None]:
    check = load_check(request.check)
    context.heartbeat.enter(Phase.ORACLE)
    _dry_run(context, [(check, check.recipe(context.source.ops[request.op], request.case))])
    yield None
