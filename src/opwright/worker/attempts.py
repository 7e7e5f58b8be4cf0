"""Running a check on one sample, and completing its verdict with the evidence of what ran."""

import logging
import os
import re
import traceback
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from opwright.checks._check import Check
from opwright.checks._trial import Trial
from opwright.core.backend import WHOLE_CALL
from opwright.core.cause import BROKEN_DECLARATION, FELL_BACK, INTERNAL_ERROR, NOT_SIMULATED, OUT_OF_MEMORY
from opwright.core.errors import DeclarationError, describe
from opwright.core.heartbeat import Phase
from opwright.core.result import FAILURES, WRONG, Result
from opwright.core.verdict import EarlyVerdict, Verdict
from opwright.execution.backend_executor import BackendExecutor
from opwright.execution.device_health import has_device, is_out_of_memory, is_spoilt
from opwright.execution.executor import Executor, Tensors
from opwright.execution.gpus import simulated_gpu_of
from opwright.execution.kernel_watch import KernelWatch
from opwright.execution.on_host import GpuNeed
from opwright.execution.process_state import Change, leak_verdict
from opwright.execution.program import Program
from opwright.inputs.sample import Sample
from opwright.worker.batches import program_of
from opwright.worker.context import WorkerContext

_log = logging.getLogger(__name__)
#: Once so many programs of an operator and check have been wrong alone in one way, batches are believed on that.
_ENOUGH_CONFIRMATIONS = 3
_SIMULATED = "it ran on a simulated {gpu}, where PyTorch's own operators are the CPU's kernels and not its CUDA ones"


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

    A failure in a batch is run again alone, unless the caller `trusts_batches` or its like have often held up.
    """

    def once(configuration: int) -> Attempt:
        run = partial(_attempt_once, context, check, sample, configuration, use_batches, before_run)
        use = context.kernel_use(op) if context.source.placement.spare_gpu else None
        outcome = _with_gpu_if_needed(run, use.need if use else None)
        fault = op.name, check.name, outcome.verdict.status, str(outcome.verdict.cause)
        is_trusted = trusts_batches or (
            outcome.verdict.failed and len(context.confirmed[fault]) >= _ENOUGH_CONFIRMATIONS
        )
        is_doubtful = outcome.verdict.status in (*FAILURES, "unsupported") and not is_trusted
        # A kernel that cannot be simulated may be another member's.
        is_doubtful |= outcome.verdict.cause.code == NOT_SIMULATED.code
        if outcome.used_batch and (is_doubtful or context.is_spoilt):
            _log.info("retrying the case alone, because it was a %s in its batch", outcome.verdict.status)
            outcome = _attempt_once(context, check, sample, configuration, False, before_run)
            is_confirmed = fault[2:] == (outcome.verdict.status, str(outcome.verdict.cause))
            if is_confirmed and not context.setup.source.is_generated:
                context.confirmed[fault].add(program_of(recipe))
        return outcome

    op, recipe = sample.recipe.op, sample.recipe
    takes_one = context.source.takes_one_configuration(recipe)
    first = zlib.crc32(recipe.case.id.encode()) if takes_one else 0
    outcomes = [once(first)]
    while not takes_one and outcomes[-1].verdict.status not in FAILURES and len(outcomes) < outcomes[-1].configurations:
        outcomes.append(once(len(outcomes)))
    return next((each for each in reversed(outcomes) if each.verdict.status != "pass"), outcomes[0])


def _with_gpu_if_needed(run: Callable[[], Attempt], need: GpuNeed | None) -> Attempt:
    """Code that asks for a GPU, or raises without one, is tried on the simulated one."""
    if need is None or need.is_certain or not need.is_possible:
        return run()
    first = run()
    if need.has_asked:
        need.is_certain = True
        return run()
    if first.verdict.error is None or need.runs_without:
        need.runs_without |= first.verdict.status == "pass"
        return first
    need.is_certain = True
    second = run()
    need.is_certain = second.verdict.cause != first.verdict.cause
    return second if need.is_certain else first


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
    backend = context.backend_for(sample.recipe.op)
    executor = BackendExecutor(
        backend,
        context.source.impl,
        context.compiler,
        context.heartbeat,
        use_batches,
        before_run,
        kernel_use=context.kernel_use(sample.recipe.op),
        configuration=configuration,
        seconds=context.setup.simulation_seconds,
        is_on_spare_gpu=backend is not context.backend,
    )
    context.heartbeat.enter(Phase.SUBJECT)
    verdict = _with_leak(_verdict(check, sample, executor), executor.state_changes)
    if has_device(context.backend) and (executor.errors or verdict.failed or verdict.cause == INTERNAL_ERROR):
        verdict = _after_device_error(context, verdict, executor.errors)
    evidence = executor.evidence
    is_right = verdict.status in ("pass", "inconclusive") and verdict.cause != OUT_OF_MEMORY
    # Most generated programs have some operator that a compiler leaves to eager, and the rest is still under test.
    is_partly_tested = context.setup.source.is_generated and WHOLE_CALL not in evidence.fell_back
    may_fall_back = check.spec.invalid_calls or is_partly_tested
    if is_right and evidence.native is False and not may_fall_back:
        operators = ", ".join(evidence.fell_back) or "it did not run natively"
        verdict = Verdict("fallback", FELL_BACK.of(operators=operators))
    if verdict.status in FAILURES and verdict.sample is None and executor.latest:
        # A check stops at its first failure, so the latest run is the one to show.
        verdict = replace(verdict, sample=executor.latest[0], other_inputs=executor.latest[1])
    count = max((watch.session.tuning.count for watch in executor.watches), default=1)
    native = False if verdict.status == "fallback" else evidence.native
    verdict = _with_kernels(verdict, executor.watches)
    if verdict.applies and simulated_gpu_of(backend.device):
        verdict = replace(verdict, notes=(*verdict.notes, _SIMULATED.format(gpu=context.setup.gpu)))
    return Attempt(
        verdict, native, executor.narrow_truth, configuration, count, tuple(evidence.fell_back), executor.used_batch
    )


def _with_kernels(verdict: Verdict, watches: Sequence[KernelWatch]) -> Verdict:
    if not watches or not verdict.applies:
        return verdict
    notes = dict.fromkeys((*verdict.notes, *(note for watch in watches for note in watch.session.notes)))
    tuned = [f"{kernel} had the configuration {chosen}" for kernel, chosen in watches[-1].session.tuning.chosen.items()]
    detail = ". ".join(filter(None, [verdict.detail, *tuned])) if verdict.status in WRONG else verdict.detail
    kernels = dict.fromkeys(name for watch in watches for name in watch.session.kernels)
    operators = dict.fromkeys(name for watch in watches for name in watch.proof.operators if kernels)
    limits = dict.fromkeys((*verdict.limits, *(limit for watch in watches for limit in watch.session.limits or ())))
    verdict = replace(verdict, detail=detail, notes=tuple(notes), limits=tuple(limits))
    return replace(verdict, kernels=tuple(kernels), left_to_torch=tuple(operators))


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
