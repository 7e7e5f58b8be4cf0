"""Running a check on cases, and turning each verdict into a result."""

import logging
import time
from collections.abc import Iterator, Sequence

import msgspec

from opwright.checks._check import Check, load_check
from opwright.checks._layers import first_difference
from opwright.checks._models import located_graph
from opwright.checks._trial import Trial
from opwright.core.cause import BROKEN_DECLARATION
from opwright.core.errors import DeclarationError
from opwright.core.heartbeat import Phase, untimed
from opwright.core.names import dtype_label
from opwright.core.result import FAILURES, Explanation, InputSizes, Judging, Result, Work
from opwright.core.verdict import PASS, Verdict, not_applicable
from opwright.execution.executor import Executor
from opwright.inputs.recipe import Recipe
from opwright.inputs.recorded import modules_of
from opwright.inputs.sample import Sample
from opwright.judge.mismatch import has_values
from opwright.layers.blaming import COMPUTATION
from opwright.repro.culprit import fallback_culprit, layer_culprit
from opwright.repro.details import details
from opwright.repro.error_map import error_map
from opwright.worker.attempts import Attempt, attempt
from opwright.worker.batches import check_of, compile_in_batches, recipes_of
from opwright.worker.context import WorkerContext
from opwright.worker.messages import BlankResult, RunCases

_log = logging.getLogger(__name__)


def run_cases(context: WorkerContext, request: RunCases) -> Iterator[Result]:
    chunk, source = request.chunk, context.source
    op, check = source.ops[chunk.op], check_of(chunk.check, request.judge_support)
    if context.setup.source.is_generated:
        # Generating a case runs it in eager PyTorch, which may crash.
        context.heartbeat.enter(Phase.BATCH if request.batch else Phase.ORACLE)
    recipes = recipes_of(context, chunk)
    is_compiled = request.batch and chunk in context.compiled_together
    if context.backend.compiles and source.is_batched and not is_compiled:
        context.compiled_together.clear()
        if source.starts_compiling_anew(check):
            context.compiler.clear()
        if request.batch and not check.spec.invalid_calls:
            compile_in_batches(context, [(check, recipe) for recipe in recipes])
    for recipe in recipes:
        context.require_device()
        _log.debug("starting %s, %s, %s", op.name, check.name, recipe.case.id)
        started = time.perf_counter()
        result = _run_case(context, check, recipe)
        seconds = time.perf_counter() - started
        _log.info("%s, %s, %s: %s in %.3f s", op.name, check.name, recipe.case.id, result.status, seconds)
        yield result


def blank_result(context: WorkerContext, request: BlankResult) -> Iterator[Result]:
    if context.setup.source.is_generated:
        # Generating the case may be what ended the worker.
        yield context.blank(request.op, request.check, request.case)
        return
    check = load_check(request.check)
    yield _result(context, check, check.recipe(context.source.ops[request.op], request.case), Attempt(PASS))


def _run_case(context: WorkerContext, check: Check, recipe: Recipe) -> Result:
    try:
        sample = context.source.sample(recipe)
    except DeclarationError as error:
        verdict = Verdict("skipped", BROKEN_DECLARATION, str(error))
        if recipe.has_rare_dtype:
            verdict = not_applicable("the declaration cannot build its inputs in this dtype")
        return _result(context, check, recipe, Attempt(verdict))
    outcome = attempt(context, check, sample)
    lines = details(sample, outcome.verdict) if outcome.verdict.status in FAILURES else ()
    result = _result(context, check, recipe, outcome, lines)
    if result.status == "fallback" and outcome.fell_back and context.setup.source.is_model(result.op):
        return _with_places(context, result, sample, outcome.fell_back)
    if result.status == "fail" and result.binding and check.name == "outputs" and has_values(outcome.verdict):
        return _with_first_layer(context, result, sample)
    return result


def _with_first_layer(context: WorkerContext, result: Result, sample: Sample) -> Result:
    context.heartbeat.enter(Phase.ORACLE)
    with untimed():
        found = first_difference(Trial(sample, Executor(context.backend, None)))
    if isinstance(found, str):
        notes = (*result.judging.notes, found) if found else result.judging.notes
        return msgspec.structs.replace(result, judging=msgspec.structs.replace(result.judging, notes=notes))
    blame, errors = found
    diagnosis = f"the cause is {blame.cause}" + (
        f". In the candidate, that layer is {blame.counterpart}" if blame.counterpart else ""
    )
    # That it is the same function, but unstable or imprecise, says more than that its computation differs.
    if not (blame.cause == COMPUTATION and "same function" in result.judging.diagnosis):
        result = msgspec.structs.replace(result, judging=msgspec.structs.replace(result.judging, diagnosis=diagnosis))
    return result.blaming(layer_culprit([node for layer in blame.layers for node in layer.nodes], errors))


def _with_places(context: WorkerContext, result: Result, sample: Sample, fell_back: Sequence[str]) -> Result:
    """A model's fallback, with the modules and lines that make those calls."""
    if (graph := located_graph(Trial(sample, Executor(context.backend, None)))) is None:
        return result
    culprit, remark = fallback_culprit(graph, fell_back)
    if remark and not result.axis:
        judging = msgspec.structs.replace(result.judging, notes=(*result.judging.notes, remark))
        result = msgspec.structs.replace(result, judging=judging)
    return result.blaming(culprit)


def _result(
    context: WorkerContext, check: Check, recipe: Recipe, outcome: Attempt, lines: tuple[str, ...] = ()
) -> Result:
    verdict, standing = outcome.verdict, context.source.standing(check, recipe)
    return Result(
        op=recipe.op.name,
        case=recipe.case.id,
        check=check.name,
        backend=context.setup.backend,
        dtype=dtype_label(recipe.dtype),
        axis=standing.axis,
        binding=standing.binding,
        status=verdict.status,
        message=verdict.detail if verdict.stage else verdict.message,
        cause=str(verdict.cause),
        code=verdict.cause.code,
        stage=verdict.stage or ("compare" if verdict.failed else None),
        native=outcome.native,
        inputs=InputSizes(
            size=max((spec.numel for spec in recipe.tensors), default=0),
            extent=max((extent for spec in recipe.tensors for extent in spec.shape), default=0),
            empty=recipe.empty,
        ),
        judging=Judging(
            nearness=verdict.nearness and round(verdict.nearness, 3),
            narrow_truth=outcome.narrow_truth,
            notes=verdict.notes,
            limits=verdict.limits,
            diagnosis=verdict.diagnosis,
            lost_bits=verdict.lost_bits,
            vacuous=verdict.vacuous,
        ),
        work=Work(verdict.kernels, verdict.left_to_torch, verdict.timing, modules_of(recipe), standing.reached),
        explanation=Explanation(details=lines, error_map=error_map(verdict.mismatch) if verdict.failed else None),
    )
