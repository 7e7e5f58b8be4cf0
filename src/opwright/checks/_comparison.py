"""Running one program with a user's candidate and then with its reference, and judging the two."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from opwright._torch import IS_ALIAS_SOURCE, POISONING_EMPTY_SOURCE, is_inexact, shares_memory
from opwright.checks._models import (
    Models,
    as_reference,
    build_models,
    drew_the_same,
    is_copy_reliable,
    running_reference,
    subject_of,
)
from opwright.checks._trial import Trial
from opwright.core.cause import FELL_BACK, LEFT_TO_TORCH, MEMORY_FAULTS, Cause
from opwright.core.errors import describe
from opwright.core.result import PLAINLY_WRONG
from opwright.core.timing import step
from opwright.core.verdict import NOT_APPLICABLE, PASS, EarlyVerdict, Mismatch, Verdict, differs
from opwright.execution.dry_run import DryRun
from opwright.execution.executor import Outcome, Tensors
from opwright.execution.program import Program
from opwright.graph.recording import record
from opwright.judge.answer import eager_to_match, judge_answer
from opwright.judge.arrays import identical, same, to_array
from opwright.judge.base import same_form
from opwright.judge.chain import Effort
from opwright.judge.mismatch import wrong_elements
from opwright.subjects.graphs import GraphSubject, is_generated
from opwright.subjects.pairing import state_of
from opwright.subjects.space import STATE

_NOT_PLAIN = Cause("not_plain_tensor", "it returns a tensor subclass, which could put off its work until it is read")
_WRITES_INPUT = Cause("input_modified", "it writes to the input {name}, and the reference does not")
_NEW_ALIAS = Cause("new_alias", "{output} shares memory with the input {name}, and in eager it does not")
_LOST_ALIAS = Cause("lost_alias", "{output} is a copy, and in eager it shares memory with the input {name}")
_REFUSED = Cause("reference_refuses", "the reference raises on this example")
_NO_KERNEL = Cause("no_kernel", "it raises, and so does the reference, for want of a kernel in this dtype")
# Among many thousands of programs, chance alone takes some a little past any bound that is tight enough to be useful.
_MARGINAL = Cause("marginal", "it is past the bound, but too little to rule out rounding")
_UNMATCHED = Cause("state_unmatched", "it differs, but the reference's parameters could not be given to it")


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


def protected(statements: Sequence[str], trial: Trial) -> list[str]:
    """In eager mode, fresh memory is filled with NaN, so that no answer can be found lying in it."""
    if trial.backend.compiles:
        return list(statements)
    start, stop = POISONING_EMPTY_SOURCE
    return [start, "try:", *(f"    {line}" for line in statements), "finally:", f"    {stop}"]


def compare(trial: Trial, observe: Callable[[Trial, Models], Observation]) -> Verdict:
    """Judge the candidate with the reference's state copied into it.

    A candidate that packs its weights in its constructor cannot be given others afterwards. So before it is accused,
    it is also tried with the state that it made itself, from the same seed.
    """
    subject = subject_of(trial)
    try:
        copied = build_models(trial, copy_state=True, may_reuse=trial.backend.compiles)
        verdict = _judge(trial, copied, observe)
        if (
            verdict.failed
            and verdict.cause.code not in MEMORY_FAULTS
            and state_of(copied.reference)
            and subject.space.task.has_candidate
        ):
            verdict = _second_opinion(trial, copied, observe)
    except EarlyVerdict as early:
        verdict = early.verdict
    if is_generated(subject):
        is_marginal = verdict.failed and (verdict.nearness or PLAINLY_WRONG) < PLAINLY_WRONG
        return Verdict("inconclusive", _MARGINAL, verdict.detail, nearness=verdict.nearness) if is_marginal else verdict
    if verdict.status in ("error", "unsupported"):
        # An example must run. Anything else may be refused.
        may_refuse = subject.axis(trial.recipe) or (subject.space.examples.scaled and _is_assertion(verdict.error))
        verdict = replace(verdict, status="unsupported" if may_refuse else "error")
    elif verdict.status in ("pass", "inconclusive") and trial.executor.watches:
        verdict = _with_proof_of_work(trial, verdict)
    if verdict is NOT_APPLICABLE or subject.axis(trial.recipe):
        return verdict
    return replace(verdict, notes=(*subject.notes, *verdict.notes))


def _is_assertion(error: BaseException | None) -> bool:
    """A kernel for one size may refuse the smaller one that its example was scaled to."""
    return type(error) in (AssertionError, ValueError)


def _with_proof_of_work(trial: Trial, verdict: Verdict) -> Verdict:
    """Leaving other inputs than the examples to PyTorch is a way to refuse them. Catching a failed launch is not."""
    watch = trial.executor.watches[-1]
    if not watch.shortfall:
        return verdict
    if subject_of(trial).axis(trial.recipe) and not watch.handed_over:
        return Verdict("unsupported", LEFT_TO_TORCH, watch.shortfall)
    return Verdict("fallback", FELL_BACK.of(operators=watch.shortfall))


def _second_opinion(trial: Trial, copied: Models, observe: Callable[[Trial, Models], Observation]) -> Verdict:
    source = subject_of(trial).space.task.candidate
    is_reliable = is_copy_reliable(copied)
    # A module that is already built cannot be given random parameters in any other way.
    if isinstance(source, type) or STATE not in trial.recipe.drawn:
        own = build_models(trial, copy_state=False)
        is_same_draw = drew_the_same(own)
        verdict = _judge(trial, own, observe)
        if not verdict.failed:
            return replace(
                verdict, notes=("it keeps the state that its constructor made from the same seed", *verdict.notes)
            )
        if is_same_draw and not (is_reliable and len(own.names) == len(copied.names)):
            return verdict
    if is_reliable:
        # It runs again because a script quotes the latest run.
        return _judge(trial, build_models(trial, copy_state=True), observe)
    missing = [name for name in state_of(copied.reference) if name not in copied.names]
    detail = (
        f"it has no match by name, or by order and shape, for {', '.join(missing[:6])}"
        if missing
        else "it holds other tensors"
    )
    return Verdict("inconclusive", _UNMATCHED, detail, notes=(f"the reference's state could not be copied: {detail}",))


def _judge(trial: Trial, models: Models, observe: Callable[[Trial, Models], Observation]) -> Verdict:
    """The candidate runs first, while the reference's answer does not exist."""
    seen = observe(trial, models)
    try:
        outcome: Outcome | Verdict = trial.run(seen.program, seen.tensors())
    except EarlyVerdict as raised:
        outcome = raised.verdict
    if isinstance(trial.executor, DryRun):
        return PASS
    step("recording")
    is_varied = subject_of(trial).axis(trial.recipe) or is_generated(trial.op)
    try:
        with running_reference(trial):
            graph, eager = record(as_reference(models, seen.program), seen.tensors())
    except Exception as error:
        # The reference defines the domain.
        return NOT_APPLICABLE if is_varied else Verdict("skipped", _REFUSED, describe(error))
    eager = [each.detach() for each in eager]
    count = len(eager) - len(seen.inputs) - len(seen.buffers)
    given = dict(zip(seen.program.inputs, seen.tensors(), strict=True))
    if is_varied and _is_finite(list(given.values())) and not _is_finite(eager):
        return NOT_APPLICABLE
    if isinstance(outcome, Verdict):
        return Verdict("skipped", _NO_KERNEL) if graph.lacks_kernel else outcome
    labels = [*seen.labels(count), *(f"the updated {name}" for name in (*seen.inputs, *seen.buffers))]
    with running_reference(trial):
        reference = as_reference(models, seen.program)
        eager = list(eager_to_match(graph, eager, outcome.outputs, lambda: reference(*seen.tensors())))
    if (form := _same_form(outcome, eager, labels, count)).failed:
        return form
    # Something that neither side has changed needs no judging.
    written = [k for k, name in enumerate(seen.inputs, count) if not identical(eager[k], given[name])]
    judged = [*range(count), *written, *range(len(eager) - len(seen.buffers), len(eager))]
    with running_reference(trial):
        in_float64 = partial(_in_float64, trial, models.copied, observe)
        step("judging")
        results = [*range(count), *written]
        verdict = judge_answer(graph, eager, outcome.outputs, labels, judged, results, in_float64, _effort(trial))
    for k, name in () if verdict.failed else enumerate(seen.inputs, count):
        if k not in written and not identical(outcome.outputs[k], given[name]):
            actual, expected = to_array(outcome.outputs[k]), to_array(given[name])
            cause = _WRITES_INPUT.of(name=name)
            return wrong_elements(f"out[{k}]", actual, expected, ~same(actual, expected), cause=cause)
    is_due = seen.shows_aliases and "views" in trial.backend.capabilities and not verdict.failed
    if is_due and (aliases := _same_aliases(outcome.raw, eager, seen.inputs, labels[:count])).failed:
        return aliases
    return verdict


def _same_aliases(answers: Tensors, eager: Tensors, inputs: Sequence[str], labels: Sequence[str]) -> Verdict:
    """A caller who writes to a result changes the inputs that share its memory. Both lists end with the inputs."""
    for (k, label), (j, name) in itertools.product(enumerate(labels), enumerate(inputs, len(labels))):
        if (shares := shares_memory(answers[k], answers[j])) != shares_memory(eager[k], eager[j]):
            cause = (_NEW_ALIAS if shares else _LOST_ALIAS).of(output=label or "the result", name=name)
            return differs(cause, f"{IS_ALIAS_SOURCE}(out[{k}], out[{j}])", shares, not shares)
    return PASS


def judge_outputs(trial: Trial, models: Models, inputs: Tensors, answers: Tensors) -> Verdict:
    """Judge what the plain call gave for these inputs. The reference's buffers move on as the candidate's did."""
    reference = as_reference(models, models.program)
    with running_reference(trial), torch.no_grad():
        torch.manual_seed(0)
        graph, recorded = record(reference, inputs)
        eager = eager_to_match(graph, recorded, answers, lambda: reference(*inputs))
        labels, positions = [""] * len(eager), range(len(eager))
        if not _is_finite(eager):
            return NOT_APPLICABLE
        if (form := same_form(answers, eager, labels)).failed:
            return form
        effort = _effort(trial)
        return judge_answer(graph, eager, answers, labels, positions, positions, lambda each: reference(*each), effort)


def _effort(trial: Trial) -> Effort:
    return Effort(trial.sample.rng("rounding"), trial.executor.show_progress, isinstance(trial.op, GraphSubject))


def _in_float64(
    trial: Trial, copied: bool, observe: Callable[[Trial, Models], Observation], tensors: Tensors
) -> Tensors:
    """The reference itself, in the dtype of these tensors, for when it cannot be recorded."""
    wide = any(each.dtype == torch.float64 for each in tensors)
    models = build_models(trial, copy_state=copied, device="cpu")
    if wide and isinstance(models.reference, torch.nn.Module):
        models.reference.double()
    return as_reference(models, observe(trial, models).program)(*tensors)


def _is_finite(tensors: Tensors) -> bool:
    return all(each.isfinite().all() for each in tensors if is_inexact(each.dtype))


def _same_form(outcome: Outcome, eager: Tensors, labels: Sequence[str], count: int) -> Verdict:
    extra = len(outcome.outputs) - len(eager)
    if extra:
        verdict = same_form(outcome.outputs, eager, labels)
        return replace(verdict, detail=f"expected {count}, got {count + extra}")
    for k, (raw, own) in enumerate(zip(outcome.raw, eager, strict=True)):
        if type(raw) not in (torch.Tensor, torch.nn.Parameter, type(own)):
            mismatch = Mismatch(f"type(out[{k}]).__name__", type(raw).__name__, "Tensor")
            return Verdict("fail", _NOT_PLAIN, type(raw).__name__, mismatch)
    return same_form(outcome.outputs, eager, labels)
