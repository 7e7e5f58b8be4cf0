"""Running one program with a user's candidate and then with its reference, and judging the two."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import torch

from opwright._torch import POISONING_EMPTY_SOURCE
from opwright.checks._models import Models, Outline, as_reference, build_models, in_eager, running_reference, subject_of
from opwright.checks._repeats import judged_once
from opwright.checks._shipped import as_shipped, with_loss
from opwright.checks._state import may_be_due_to_state, missing_from, passes_the_example, second_opinion
from opwright.checks._trial import Trial
from opwright.core.cause import FELL_BACK, LEFT_TO_TORCH, MEMORY_FAULTS, RANDOM_REFERENCE, Cause
from opwright.core.errors import describe, some_of
from opwright.core.result import PLAINLY_WRONG
from opwright.core.timing import step
from opwright.core.verdict import PASS, EarlyVerdict, Verdict, first_problem, not_applicable
from opwright.execution.dry_run import DryRun
from opwright.execution.executor import Outcome, Tensors
from opwright.execution.gpus import kit_session
from opwright.execution.process_state import undoing_changes
from opwright.execution.program import Program
from opwright.execution.refusals import is_refusal
from opwright.gpu.faults import Stopped
from opwright.graph.flow import draws_for
from opwright.graph.nodes import Graph
from opwright.graph.recording import record
from opwright.judge import comparison
from opwright.judge.answer import Proof
from opwright.judge.base import same_structure
from opwright.judge.chain import Effort
from opwright.judge.comparison import NO_FINITE_ANSWER, Answer, Recorded, Reference, record_reference, with_uncompared
from opwright.judge.mismatch import is_gross
from opwright.subjects.graphs import GraphSubject, is_generated

_REFUSED = Cause("reference_refuses", "the reference raises on this example")
_NO_KERNEL = Cause("no_kernel", "it raises, and so does the reference, for want of a kernel in this dtype")
# Among many thousands of programs, chance alone takes some a little past any bound that is tight enough to be useful.
_MARGINAL = Cause("marginal", "it is past the bound, but too little to rule out rounding")
_REACHES_REFERENCE = Cause(
    "reaches_reference", "it replaces ATen's own kernel for {operators}, so the reference cannot be trusted beside it"
)


@dataclass(frozen=True)
class Observation:
    """What a check wants to see of both sides."""

    #: It returns some results, and then the inputs and the buffers below as the call left them.
    program: Program
    #: Makes the program's inputs afresh.
    tensors: Callable[[], list[torch.Tensor]]
    #: Names the results, given how many there are.
    labels: Callable[[int], Sequence[str]]
    inputs: Sequence[str] = ()
    buffers: Sequence[str] = ()
    #: Which results share memory with which inputs is part of the answer.
    shows_aliases: bool = False
    proof: Proof = "any"


Observe = Callable[[Trial, Models], Observation]


def protected(statements: Sequence[str], trial: Trial) -> list[str]:
    """In eager mode, fresh memory is filled with NaN, so that no answer can be found lying in it."""
    if trial.backend.compiles:
        return list(statements)
    start, stop = POISONING_EMPTY_SOURCE
    return [start, "try:", *(f"    {line}" for line in statements), "finally:", f"    {stop}"]


def compare(trial: Trial, observe: Observe, *, is_forward_right: bool = False) -> Verdict:
    """Judge the candidate with the reference's state copied into it."""
    subject = subject_of(trial)
    try:
        copied = build_models(trial, copy_state=True, may_reuse=trial.backend.compiles)
        verdict = _judge(trial, copied, observe)
        if subject.space.task.is_shipped:
            verdict = as_shipped(trial, copied, verdict)
        elif may_be_due_to_state(trial, copied, verdict):
            verdict = _with_second_opinion(trial, copied, observe, verdict, is_forward_right=is_forward_right)
        elif verdict.failed and subject.space.task.is_built and (unlike := missing_from(copied)):
            note = f"the modules were compared as they came, and they do not share {some_of(unlike)}"
            verdict = replace(verdict, notes=(note, *verdict.notes))
        if copied.replaced and not subject.axis(trial.recipe):
            limit = f"the reference's values replaced the candidate's own in {some_of(copied.replaced)}"
            limit += ". --as-shipped keeps them"
            verdict = replace(verdict, limits=(limit, *verdict.limits))
    except EarlyVerdict as early:
        verdict = early.verdict
    if is_generated(subject):
        is_marginal = verdict.failed and (verdict.nearness or PLAINLY_WRONG) < PLAINLY_WRONG
        return Verdict("inconclusive", _MARGINAL, verdict.detail, nearness=verdict.nearness) if is_marginal else verdict
    if verdict.status in ("error", "unsupported"):
        verdict = replace(verdict, status="unsupported" if _is_refusal(trial, observe, verdict) else "error")
    elif verdict.status in ("pass", "inconclusive") and trial.executor.watches:
        verdict = _with_proof_of_work(trial, verdict)
    isolation = subject.space.task.isolation
    if verdict.status == "pass" and isolation and subject.space.task.has_candidate and isolation.replaced_kernels:
        verdict = Verdict("inconclusive", _REACHES_REFERENCE.of(operators=some_of(isolation.replaced_kernels)))
    if subject.axis(trial.recipe) or isinstance(subject, GraphSubject):
        return verdict
    limits = subject.limits
    # Otherwise `full_size` goes on to the example's own size.
    if subject.scaling and (trial.backend.compiles or not subject.space.task.has_candidate):
        limits.insert(0, f"{subject.scaling}, so their own size was never tried")
    return replace(verdict, notes=(*subject.notes, *verdict.notes), limits=(*limits, *verdict.limits))


def _run_candidate(trial: Trial, seen: Observation) -> Outcome | Verdict:
    try:
        with subject_of(trial).space.task.candidates_turn():
            return trial.run(seen.program, seen.tensors())
    except EarlyVerdict as raised:
        return raised.verdict


def _with_second_opinion(
    trial: Trial, copied: Models, observe: Observe, failure: Verdict, *, is_forward_right: bool
) -> Verdict:
    judged = [copied]

    def judge(other: Trial, models: Models) -> Verdict:
        judged.append(models)
        return _judge(other, models, observe)

    verdict, models = second_opinion(trial, copied, failure, judge, is_forward_right=is_forward_right)
    if models is not None and models is not judged[-1]:
        # A script quotes the latest run.
        _run_candidate(trial, observe(trial, build_models(trial, copy_state=models.copied)))
    return verdict


def _is_refusal(trial: Trial, observe: Observe, raised: Verdict) -> bool:
    """An example must run, unless it was scaled down. Anything else may be refused, if that is deliberate."""
    subject = subject_of(trial)
    if not (subject.axis(trial.recipe) or subject.space.examples.scaled):
        return False
    if not subject.space.task.has_candidate:
        return raised.status == "unsupported" and bool(subject.axis(trial.recipe))

    def run_again() -> BaseException | None:
        try:
            seen = observe(trial, build_models(trial, copy_state=True))
        except EarlyVerdict as early:
            return early.verdict.error
        if not trial.backend.compiles:
            return outcome.error if isinstance(outcome := _run_candidate(trial, seen), Verdict) else None
        try:
            with undoing_changes(), subject.space.task.as_candidate(trial.backend.device):
                in_eager(seen.program)(*map(trial.backend.place, seen.tensors()))
        except Exception as error:
            return error
        return None

    # A compiler wraps what the candidate raises in an error of its own.
    error = run_again() if trial.backend.compiles else raised.error
    return raised.status == "unsupported" if error is None else is_refusal(error, run_again)


def _with_proof_of_work(trial: Trial, verdict: Verdict) -> Verdict:
    """To use PyTorch for other inputs than the examples is a way to refuse them. Catching a failed launch is not."""
    proof = trial.executor.watches[-1].proof
    if not proof.shortfall:
        return verdict
    is_all_zero = proof.answer_from_numbers and not any(each.any() for each in proof.answer_from_numbers)
    if is_all_zero and subject_of(trial).axis(trial.recipe):
        trial.executor.forget_evidence()
        return not_applicable("with inputs of zero, no number that a kernel gives can show in the answer")
    if subject_of(trial).axis(trial.recipe) and not proof.handed_over:
        return Verdict("unsupported", LEFT_TO_TORCH, proof.shortfall)
    return Verdict("fallback", FELL_BACK.of(operators=proof.shortfall))


def _record_candidate(
    trial: Trial, copied: bool, observe: Observe, outlines: list[Outline] | None = None
) -> tuple[Graph, Tensors] | None:
    """A fresh candidate's ATen calls on the CPU, or with its launches where they run. None if that fails."""
    task = subject_of(trial).space.task
    has_launched = any(each.session.kernels for each in trial.executor.watches)
    if not task.has_candidate or (task.file and task.file.suffix.lower() == ".onnx"):
        return None
    if task.kernel_use.has_kernel or has_launched:
        return _record_with_launches(trial, copied, observe) if has_launched and not trial.backend.compiles else None
    with suppress(Exception):
        seen = observe(trial, build_models(trial, copy_state=copied, device="cpu"))
        with undoing_changes(), task.as_candidate("cpu"):
            graph, outputs = record(in_eager(seen.program, outlines), seen.tensors())
        return graph, [each.detach() for each in outputs]
    return None


def _record_with_launches(trial: Trial, copied: bool, observe: Observe) -> tuple[Graph, Tensors] | None:
    task, device = subject_of(trial).space.task, trial.backend.device
    session = kit_session(device, trial.executor.configuration, trial.executor.seconds)
    with suppress(Exception, Stopped), task.reference_need.paused():
        seen = observe(trial, build_models(trial, copy_state=copied))
        placed = [trial.backend.place(each) for each in seen.tensors()]
        with undoing_changes(), task.candidates_turn(), session.opened():
            graph, outputs = record(in_eager(seen.program), placed, session=session)
        # What a kernel in C++ has done is in no node.
        if len(graph.launches) == session.launches:
            return graph, [each.detach().cpu() for each in outputs]
    return None


def _judge(trial: Trial, models: Models, observe: Observe) -> Verdict:
    verdict, graph = _judge_with_draws(trial, models, observe, None)
    if verdict.cause != RANDOM_REFERENCE or graph is None:
        return verdict
    recorded = _record_candidate(trial, models.copied, observe)
    if recorded is None or (draws := draws_for(graph, recorded[0])) is None:
        return verdict
    shared = _judge_with_draws(trial, build_models(trial, copy_state=models.copied), observe, draws)[0]
    # A mask has one meaning. Other draws can be put to an equally right use, as `u < 0.7` is for `u > 0.3`.
    is_plain_use = all(node.name == "bernoulli_" for node in graph.nodes if node.drawn is not None)
    if is_plain_use or not is_gross(shared):
        return shared
    if not passes_the_example(trial, partial(_judge, observe=observe), copy_state=models.copied):
        return verdict
    _run_candidate(trial, observe(trial, build_models(trial, copy_state=models.copied)))  # For the script.
    return shared


def _judge_with_draws(
    trial: Trial, models: Models, observe: Observe, draws: Tensors | None
) -> tuple[Verdict, Graph | None]:
    """The candidate runs first, while the reference's answer does not exist. That then takes these random `draws`."""
    seen, outlines = observe(trial, models), list[Outline]()
    outcome = _run_candidate(trial, seen)
    if isinstance(trial.executor, DryRun):
        return PASS, None
    step("recording")
    reference = _reference(trial, models, observe, seen, outlines)
    try:
        recorded = record_reference(reference, draws)
    except Exception as error:
        # The reference defines the domain.
        if reference.is_varied:
            return replace(not_applicable("the reference raises on this input"), detail=describe(error)), None
        return Verdict("skipped", _REFUSED, describe(error)), None
    if isinstance(outcome, Verdict):
        verdict = _without_answer(recorded, outcome)
    else:
        step("judging")
        is_aligned = len(outcome.outputs) == len(recorded.eager)
        answer = Answer(
            outcome.outputs,
            outcome.raw,
            seen.shows_aliases and "views" in trial.backend.capabilities,
            lambda: _same_structure(trial, models, observe, outlines) if is_aligned else PASS,
            partial(_record_candidate, trial, models.copied, observe),
        )
        if models.stored_as and is_aligned:
            # Its weights were rounded, so in float64 it would always be another function.
            answer = replace(
                answer, values=list(map(_in_dtype_of, outcome.outputs, recorded.eager)), record=lambda: None
            )
        judge = partial(comparison.compare, recorded, answer, _effort(trial, models))
        is_tuned = draws is None and any(each.session.tuning.count > 1 for each in trial.executor.watches)
        question = seen.program.setup, *recorded.labels
        verdict = judged_once(trial.sample, question, outcome.outputs, judge) if is_tuned else judge()
        if models.stored_as and verdict.status == "pass" and not reference.is_varied:
            verdict = with_loss(
                verdict, models.stored_as, [(answer.values[k], recorded.eager[k]) for k in recorded.outputs]
            )
    return with_uncompared(verdict, outlines[0] if outlines else {}), recorded.graph


def _in_dtype_of(answer: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    return answer.to(expected.dtype) if answer.is_floating_point() and expected.is_floating_point() else answer


def _reference(trial: Trial, models: Models, observe: Observe, seen: Observation, outlines: list[Outline]) -> Reference:
    return Reference(
        as_reference(models, seen.program, outlines),
        seen.tensors,
        partial(_in_float64, trial, models.copied, observe),
        seen.labels,
        {name: seen.program.inputs.index(name) for name in seen.inputs},
        seen.buffers,
        "any" if isinstance(trial.op, GraphSubject) else seen.proof,
        is_varied=bool(subject_of(trial).axis(trial.recipe)) or is_generated(trial.op),
        must_be_finite=is_generated(trial.op),
        running=partial(running_reference, trial),
    )


def _without_answer(recorded: Recorded, outcome: Verdict) -> Verdict:
    """The candidate raised or was stopped. The reference accepts this input, so a bad access is a fault in any case."""
    if outcome.failed and (outcome.cause.code in MEMORY_FAULTS or not recorded.undefined):
        return outcome
    if recorded.undefined:
        return NO_FINITE_ANSWER
    # A compiler wraps the error in one of its own.
    lacks_kernel = isinstance(outcome.error, NotImplementedError) or "not implemented for" in str(outcome.error)
    return Verdict("skipped", _NO_KERNEL) if recorded.graph.lacks_kernel and lacks_kernel else outcome


def _same_structure(trial: Trial, models: Models, observe: Observe, expected: list[Outline]) -> Verdict:
    outlines = models.outlines
    if trial.backend.compiles:
        # What a backend compiles returns only tensors, so the candidate is asked once more.
        outlines = []
        _record_candidate(trial, models.copied, observe, outlines)
    probe = f"outline({trial.programs.expression()})" if outlines else ""
    return first_problem(same_structure(probe, *pair) for pair in zip(outlines, expected, strict=False))


def judge_outputs(trial: Trial, models: Models, inputs: Tensors, answers: Tensors) -> Verdict:
    """Judge what the plain call gave for these inputs. The reference's buffers move on as the candidate's did."""
    function = as_reference(models, models.program)
    reference = Reference(
        function, lambda: inputs, lambda others: function(*others), lambda count: [""] * count, must_be_finite=True
    )
    answer = Answer(answers, record=partial(_record_plain_call, trial, models.copied, inputs))
    with running_reference(trial), torch.no_grad():
        torch.manual_seed(0)
        return comparison.compare(record_reference(reference), answer, _effort(trial, models))


def _record_plain_call(trial: Trial, copied: bool, inputs: Tensors) -> tuple[Graph, Tensors] | None:
    def observe(_: Trial, models: Models) -> Observation:
        return Observation(models.program, lambda: [each.clone() for each in inputs], lambda count: [""] * count)

    torch.manual_seed(0)
    return _record_candidate(trial, copied, observe)


def _effort(trial: Trial, models: Models) -> Effort:
    executor, is_hasty = trial.executor, isinstance(trial.op, GraphSubject)
    half = None if models.stored_as == torch.int8 else models.stored_as
    return Effort(trial.sample.rng("rounding"), executor.show_progress, is_hasty, executor.arithmetic.tf32, half)


def _in_float64(trial: Trial, copied: bool, observe: Observe, tensors: Tensors) -> Tensors:
    """The reference itself, in the dtype of these tensors, for when it cannot be recorded."""
    wide = any(each.dtype == torch.float64 for each in tensors)
    models = build_models(trial, copy_state=copied, device="cpu")
    if wide and isinstance(models.reference, torch.nn.Module):
        models.reference.double()
    return as_reference(models, observe(trial, models).program)(*tensors)
