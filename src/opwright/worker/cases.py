"""Running a check on cases, and turning each verdict into a result."""

import logging
import os
import re
import time
import traceback
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec

from opwright.checks import subject_checks
from opwright.checks._check import Check, load_check
from opwright.checks._models import located_graph
from opwright.checks._trial import Trial
from opwright.core.backend import WHOLE_CALL
from opwright.core.cause import BROKEN_DECLARATION, FELL_BACK, INTERNAL_ERROR, OUT_OF_MEMORY
from opwright.core.errors import DeclarationError, describe
from opwright.core.heartbeat import Phase
from opwright.core.names import dtype_label
from opwright.core.result import FAILURES, WRONG, Result
from opwright.core.verdict import PASS, EarlyVerdict, Verdict
from opwright.execution.backend_executor import BackendExecutor
from opwright.execution.device_health import has_device, is_out_of_memory, is_spoilt
from opwright.execution.executor import Executor, Tensors
from opwright.execution.kernel_watch import KernelUse, KernelWatch
from opwright.execution.process_state import Change, leak_verdict
from opwright.execution.program import Program
from opwright.inputs.recipe import Recipe
from opwright.inputs.recorded import modules_of
from opwright.inputs.sample import Sample, make_sample
from opwright.repro.culprit import fallback_culprit
from opwright.repro.details import details
from opwright.repro.error_map import error_map
from opwright.subjects.graphs import GraphSubject
from opwright.subjects.subject import Subject
from opwright.worker.batches import check_of, compile_in_batches, program_of, recipes_of
from opwright.worker.context import WorkerContext
from opwright.worker.messages import BlankResult, RunCases

_log = logging.getLogger(__name__)
#: Once so many programs of an operator and check have been wrong alone in one way, batches are believed on that.
_ENOUGH_CONFIRMATIONS = 3


class Attempt(NamedTuple):
    verdict: Verdict
    native: bool | None = None
    narrow_truth: bool = False
    #: The number of the autotune configuration that was run, and how many there are.
    configuration: int = 0
    configurations: int = 1
    fell_back: tuple[str, ...] = ()
    used_batch: bool = False

    def is_same_fault(self, failure: Result) -> bool:
        """For a part of a model, whose outputs and inputs have other names than the whole's."""
        is_same_kind = (self.verdict.status, self.verdict.cause.code) == (failure.status, failure.code)
        # A compiler numbers its nodes, as in `copy_to_3`. And a long cause is cut, so one may end before the other.
        shorter, longer = sorted(
            (re.sub(r"[_\d]", "", str(each)) for each in (self.verdict.cause, failure.cause)), key=len
        )
        return is_same_kind and (self.verdict.failed or longer.startswith(shorter))

    def fails_like(self, failure: Result) -> bool:
        return (self.verdict.status, str(self.verdict.cause)) == (failure.status, failure.cause)


def run_cases(context: WorkerContext, request: RunCases) -> Iterator[Result]:
    chunk = request.chunk
    op, check = context.ops[chunk.op], check_of(chunk.check, request.judge_support)
    if context.setup.fuzzes:
        # Generating a program runs it in eager PyTorch, which may crash.
        context.heartbeat.enter(Phase.BATCH if request.batch else Phase.ORACLE)
    recipes = recipes_of(context, chunk)
    is_compiled = request.batch and chunk in context.compiled_together
    if context.backend.compiles and (context.setup.fuzzes or not check.spec.for_subjects) and not is_compiled:
        context.compiled_together.clear()
        # The checks of generated programs follow each other, and the later ones reuse what the first compiled.
        if not context.setup.fuzzes or check.name == subject_checks(backward=False)[0]:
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
    check = load_check(request.check)
    if context.setup.fuzzes:
        # Generating the program may be what ended the worker.
        yield Result(
            op=request.op, case=request.case, check=check.name, backend=context.setup.backend, dtype="", status="pass"
        )
        return
    yield _result(context, check, check.recipe(context.ops[request.op], request.case), Attempt(PASS))


def attempt(
    context: WorkerContext,
    check: Check,
    sample: Sample,
    *,
    use_batches: bool = True,
    trusts_batches: bool = False,
    before_run: Callable[[Sample, Program, Tensors], None] | None = None,
) -> Attempt:
    """Run a check on one sample, once for each configuration of any autotuned kernel, until one of them fails.

    Cases of `verify` that differ only in their values take one configuration each, so as to share them out.
    A failure in a batch is run again alone, unless the caller `trusts_batches` or its like have often held up.
    """

    def once(configuration: int) -> Attempt:
        run = partial(_attempt_once, context, check, sample, configuration, use_batches, before_run)
        outcome = _with_gpu_if_needed(run, context.kernel_use(op))
        fault = op.name, check.name, outcome.verdict.status, str(outcome.verdict.cause)
        is_trusted = trusts_batches or (
            outcome.verdict.failed and len(context.confirmed[fault]) >= _ENOUGH_CONFIRMATIONS
        )
        is_doubtful = outcome.verdict.status in (*FAILURES, "unsupported") and not is_trusted
        if outcome.used_batch and (is_doubtful or context.is_spoilt):
            _log.info("retrying the case alone, because it was a %s in its batch", outcome.verdict.status)
            outcome = _attempt_once(context, check, sample, configuration, False, before_run)
            # Each generated program is a fault of its own.
            if fault[2:] == (outcome.verdict.status, str(outcome.verdict.cause)) and not context.setup.fuzzes:
                context.confirmed[fault].add(program_of(recipe))
        return outcome

    op, recipe = sample.recipe.op, sample.recipe
    takes_one = isinstance(op, Subject) and op.axis(recipe) not in (None, "sizes")
    first = zlib.crc32(recipe.case.id.encode()) if takes_one else 0
    outcomes = [once(first)]
    while not takes_one and outcomes[-1].verdict.status not in FAILURES and len(outcomes) < outcomes[-1].configurations:
        outcomes.append(once(len(outcomes)))
    return next((each for each in reversed(outcomes) if each.verdict.status != "pass"), outcomes[0])


def _with_gpu_if_needed(run: Callable[[], Attempt], use: KernelUse | None) -> Attempt:
    """Code that raises on tensors which say that they are on the CPU is tried on some that say otherwise."""
    if use is None or use.is_for_gpu or not use.pretence.may_begin:
        return run()
    first, pretence = run(), use.pretence
    if pretence.is_on:
        # It asked for a GPU halfway through, and was told the truth before that.
        return run()
    if first.verdict.error is None or pretence.runs_without:
        pretence.runs_without |= first.verdict.status == "pass"
        return first
    pretence.is_on = True
    second = run()
    pretence.is_on = second.verdict.cause != first.verdict.cause
    return second


def _attempt_once(
    context: WorkerContext,
    check: Check,
    sample: Sample,
    configuration: int,
    use_batches: bool,
    before_run: Callable[[Sample, Program, Tensors], None] | None,
) -> Attempt:
    """A right answer that did not run natively becomes a `fallback`."""
    context.require_device()
    context.reset_state()
    executor = BackendExecutor(
        context.backend,
        context.impl,
        context.compiler,
        context.heartbeat,
        use_batches,
        before_run,
        kernel_use=context.kernel_use(sample.recipe.op),
        configuration=configuration,
    )
    context.heartbeat.enter(Phase.SUBJECT)
    verdict = _with_leak(_verdict(check, sample, executor), executor.state_changes)
    if has_device(context.backend) and (executor.errors or verdict.failed or verdict.cause == INTERNAL_ERROR):
        verdict = _after_device_error(context, verdict, executor.errors)
    evidence = executor.evidence
    is_right = verdict.status in ("pass", "inconclusive") and verdict.cause != OUT_OF_MEMORY
    # Most generated programs have some operator that a compiler leaves to eager, and the rest is still under test.
    may_fall_back = check.spec.invalid_calls or (context.setup.fuzzes and WHOLE_CALL not in evidence.fell_back)
    if is_right and evidence.native is False and not may_fall_back:
        operators = ", ".join(evidence.fell_back) or "it did not run natively"
        verdict = Verdict("fallback", FELL_BACK.of(operators=operators))
    if verdict.status in FAILURES and verdict.sample is None and executor.latest:
        # A check stops at its first failure, so the latest run is the one to show.
        verdict = replace(verdict, sample=executor.latest[0], other_inputs=executor.latest[1])
    count = max((watch.configuration_count for watch in executor.watches), default=1)
    native = False if verdict.status == "fallback" else evidence.native
    verdict = _with_kernels(verdict, executor.watches)
    return Attempt(
        verdict, native, executor.narrow_truth, configuration, count, tuple(evidence.fell_back), executor.used_batch
    )


def _with_kernels(verdict: Verdict, watches: Sequence[KernelWatch]) -> Verdict:
    if not watches or not verdict.applies:
        return verdict
    notes = dict.fromkeys((*verdict.notes, *(note for watch in watches for note in watch.notes)))
    tuned = [f"{kernel} had the configuration {chosen}" for kernel, chosen in watches[-1].configurations.items()]
    detail = ". ".join(filter(None, [verdict.detail, *tuned])) if verdict.status in WRONG else verdict.detail
    kernels = dict.fromkeys(name for watch in watches for name in watch.kernels)
    operators = dict.fromkeys(name for watch in watches for name in watch.operators if kernels)
    return replace(verdict, detail=detail, notes=tuple(notes), kernels=tuple(kernels), left_to_torch=tuple(operators))


def _after_device_error(context: WorkerContext, verdict: Verdict, errors: Sequence[BaseException]) -> Verdict:
    """Running out of memory says nothing of the operator, whatever the check made of that error."""
    if exhausted := next(filter(is_out_of_memory, errors), None):
        context.is_spoilt = True
        return Verdict("inconclusive", OUT_OF_MEMORY, describe(exhausted))
    context.is_spoilt = is_spoilt(context.backend)
    return verdict


def _with_leak(verdict: Verdict, changes: list[Change]) -> Verdict:
    """Changing the state of the process is a failure. Where the case fails anyway, the change is added to that."""
    if not changes or verdict.cause.code == BROKEN_DECLARATION.code:
        return verdict
    leak = leak_verdict(changes)
    if verdict.status not in WRONG:
        return leak
    return replace(verdict, detail=f"{verdict.detail}. Also, {leak.cause}".lstrip(". "))


def _verdict(check: Check, sample: Sample, executor: Executor) -> Verdict:
    try:
        return check.run(Trial(sample, executor))
    except EarlyVerdict as early:
        return early.verdict
    except DeclarationError as error:
        return Verdict("skipped", BROKEN_DECLARATION, str(error))
    except Exception as error:
        frames = [
            each for each in traceback.extract_tb(error.__traceback__) if f"{os.sep}opwright{os.sep}" in each.filename
        ]
        where = " < ".join(f"{os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames[:-4:-1])
        return Verdict("skipped", INTERNAL_ERROR, f"{describe(error)} (at {where})")


def _run_case(context: WorkerContext, check: Check, recipe: Recipe) -> Result:
    try:
        sample = make_sample(recipe, context.setup.seed)
    except DeclarationError as error:
        return _result(context, check, recipe, Attempt(Verdict("skipped", BROKEN_DECLARATION, str(error))))
    outcome = attempt(context, check, sample)
    lines = details(sample, outcome.verdict) if outcome.verdict.status in FAILURES else ()
    result = _result(context, check, recipe, outcome, lines)
    if result.status == "fallback" and outcome.fell_back and context.setup.is_model(result.op):
        return _with_places(context, result, sample, outcome.fell_back)
    return result


def _with_places(context: WorkerContext, result: Result, sample: Sample, fell_back: Sequence[str]) -> Result:
    """A model's fallback, with the modules and lines that make those calls."""
    if (graph := located_graph(Trial(sample, Executor(context.backend, None)))) is None:
        return result
    culprit, remark = fallback_culprit(graph, fell_back)
    notes = (*result.notes, *[remark] * bool(remark and not result.axis))
    return msgspec.structs.replace(result, culprit=culprit, modules=culprit.modules, notes=notes)


def _result(
    context: WorkerContext, check: Check, recipe: Recipe, outcome: Attempt, lines: tuple[str, ...] = ()
) -> Result:
    verdict, subject = outcome.verdict, recipe.op if isinstance(recipe.op, Subject) else None
    axis, binding = (subject.axis(recipe) or "", subject.binds(recipe)) if subject else ("", True)
    return Result(
        op=recipe.op.name,
        case=recipe.case.id,
        check=check.name,
        backend=context.setup.backend,
        dtype=dtype_label(recipe.dtype),
        status=verdict.status,
        message=verdict.detail if verdict.stage else verdict.message,
        native=outcome.native,
        cause=str(verdict.cause),
        code=verdict.cause.code,
        stage=verdict.stage or ("compare" if verdict.failed else None),
        size=max((spec.numel for spec in recipe.tensors), default=0),
        extent=max((extent for spec in recipe.tensors for extent in spec.shape), default=0),
        empty=recipe.empty,
        narrow_truth=outcome.narrow_truth,
        axis=axis,
        binding=binding,
        expected=not binding,
        reason="" if binding else f"the axis `{axis}` does not bind",
        nearness=verdict.nearness and round(verdict.nearness, 3),
        notes=verdict.notes,
        limits=verdict.limits,
        diagnosis=verdict.diagnosis,
        lost_bits=verdict.lost_bits,
        vacuous=verdict.vacuous,
        kernels=verdict.kernels,
        left_to_torch=verdict.left_to_torch,
        timing=verdict.timing,
        details=lines,
        modules=modules_of(recipe),
        reached=subject.reached
        if isinstance(subject, GraphSubject) and check.spec.one_in == 1 and not check.spec.backward
        else (),
        error_map=error_map(verdict.mismatch) if verdict.failed else None,
    )
