"""Running one program with a user's candidate and then with its reference, and judging the two."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from opwright._torch import POISONING_EMPTY_SOURCE, is_inexact
from opwright.checks._trial import Trial
from opwright.core.cause import FELL_BACK, LEFT_TO_TORCH, MEMORY_FAULTS, Cause
from opwright.core.errors import describe
from opwright.core.verdict import NOT_APPLICABLE, EarlyVerdict, Mismatch, Verdict
from opwright.execution.cuda_on_cpu import cuda_on_cpu
from opwright.execution.executor import Outcome, Tensors
from opwright.execution.program import Program, literal
from opwright.graph.recording import record
from opwright.judge.answer import judge_answer
from opwright.judge.arrays import identical, same, to_array
from opwright.judge.base import same_form
from opwright.judge.mismatch import wrong_elements
from opwright.subjects.pairing import flatten, make_pair, state_of
from opwright.subjects.space import STATE
from opwright.subjects.subject import Subject

_NOT_BUILT = Cause("not_built", "its constructor raised {error}")
_NOT_PLAIN = Cause("not_plain_tensor", "it returns a tensor subclass, which could put off its work until it is read")
_WRITES_INPUT = Cause("input_modified", "it writes to the input {name}, and the reference does not")
_REFUSED = Cause("reference_refuses", "the reference raises on this example")
_NO_KERNEL = Cause("no_kernel", "it raises, and so does the reference, for want of a kernel in this dtype")
_UNMATCHED = Cause("state_unmatched", "it differs, but the reference's parameters could not be given to it")


@dataclass(frozen=True)
class Models:
    """The two sides, built for one case."""

    reference: Any
    candidate: Any
    #: The candidate's name for each parameter and buffer of the reference's that it holds too.
    names: dict[str, str]
    copied: bool
    #: The plain call with the candidate as `op`. `state` has its tensors under the reference's names.
    program: Program

    def named(self, *, parameters: bool) -> list[str]:
        """The shared parameters that require grad, or the shared buffers."""
        state = state_of(self.reference)
        return [
            name
            for name in self.names
            if (state[name].requires_grad if parameters else type(state[name]) is torch.Tensor)
        ]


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


def subject_of(trial: Trial) -> Subject:
    assert isinstance(trial.op, Subject)
    return trial.op


@contextmanager
def running_reference(trial: Trial) -> Iterator[None]:
    with trial.executor.running_oracle(trial.op), subject_of(trial).space.task.on_cpu():
        yield


def standing_in_for_gpu(trial: Trial, device: str) -> AbstractContextManager[None]:
    task = subject_of(trial).space.task
    return (
        cuda_on_cpu()
        if device == "cpu" and (task.is_reference_for_gpu or task.kernel_use.is_for_gpu)
        else nullcontext()
    )


def protected(statements: Sequence[str], trial: Trial) -> list[str]:
    """In eager mode, fresh memory is filled with NaN, so that no answer can be found lying in it."""
    if trial.backend.compiles:
        return list(statements)
    start, stop = POISONING_EMPTY_SOURCE
    return [start, "try:", *(f"    {line}" for line in statements), "finally:", f"    {stop}"]


def _build(trial: Trial, *, copy_state: bool, dtype: torch.dtype | None = None, device: str | None = None) -> Models:
    space, drawn = subject_of(trial).space, trial.recipe.drawn
    init = space.init_for(space.sizes_for({name: drawn[name] for name in space.extents if name in drawn}))
    dtype = dtype or (trial.recipe.dtype if space.dtype not in (None, trial.recipe.dtype) else None)
    options = {"seed": space.seed, "dtype": dtype, "device": device or trial.backend.device}
    options |= {"random_state": STATE in drawn, "copy_state": copy_state}
    sources = {"Reference": space.task.reference, "Candidate": space.task.candidate, "make_pair": make_pair}
    sources |= {"state_of": state_of, "flatten": flatten}
    constants: dict[str, Any] = {}
    keywords = ", ".join(f"{key}={value!r}" if key != "dtype" else f"dtype={value}" for key, value in options.items())
    setup = (
        f"reference, op, names = make_pair(Reference, Candidate, {literal(init, constants)}, {keywords})\n"
        "state = {name: state_of(op)[own] for name, own in names.items()}\n"
    )
    names: dict[str, Any] = {"torch": torch, **sources, **constants}
    try:
        with standing_in_for_gpu(trial, device or trial.backend.device):
            exec(setup, names)
    except Exception as error:
        raise EarlyVerdict(
            Verdict("error", _NOT_BUILT.of(error=type(error).__name__), describe(error), stage="run")
        ) from error
    body = [f"return tuple(flatten({trial.programs.expression()}).values())"]
    program = trial.programs.with_body(body, op=names["op"], state=names["state"], flatten=flatten)
    own_constants = {name: value for name, value in program.names.items() if name not in ("op", "state")}
    program = replace(program, setup=setup, setup_names={**sources, **constants, **own_constants})
    return Models(names["reference"], names["op"], names["names"], copy_state, program)


def _held_tensors(model: Any) -> list[torch.Tensor]:
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    return [
        *state_of(model).values(),
        *(each for module in modules for each in flatten(list(vars(module).values())).values() if each.ndim),
    ]


def _is_copy_reliable(models: Models) -> bool:
    """Whether all state was copied, and the candidate holds nothing else that could come from the old state."""
    ours, theirs = ({id(each) for each in _held_tensors(model)} for model in (models.reference, models.candidate))
    return len(models.names) == len(state_of(models.reference)) and len(theirs) <= len(ours)


def _drew_the_same(models: Models) -> bool:
    """Whether the candidate's constructor made the reference's parameters from the same seed, however arranged."""
    theirs = torch.cat(
        [torch.empty(0), *(each.detach().flatten().float().cpu() for each in _held_tensors(models.candidate))]
    )
    ours = (each.detach().flatten()[:256].float() for each in state_of(models.reference).values() if each.requires_grad)
    return all(torch.isin(each, theirs).all() for each in ours if len(each.unique()) > 1)


def compare(trial: Trial, observe: Callable[[Trial, Models], Observation]) -> Verdict:
    """Judge the candidate with the reference's state copied into it.

    A candidate that packs its weights in its constructor cannot be given others afterwards. So before it is accused,
    it is also tried with the state that it made itself, from the same seed.
    """
    subject = subject_of(trial)
    try:
        copied = _build(trial, copy_state=True)
        verdict = _judge(trial, copied, observe)
        if (
            verdict.failed
            and verdict.cause.code not in MEMORY_FAULTS
            and state_of(copied.reference)
            and subject.space.task.candidate is not subject.space.task.reference
        ):
            verdict = _second_opinion(trial, copied, observe)
    except EarlyVerdict as early:
        verdict = early.verdict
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
    is_reliable = _is_copy_reliable(copied)
    # A module that is already built cannot be given random parameters in any other way.
    if isinstance(source, type) or STATE not in trial.recipe.drawn:
        own = _build(trial, copy_state=False)
        drew_the_same = _drew_the_same(own)
        verdict = _judge(trial, own, observe)
        if not verdict.failed:
            return replace(
                verdict, notes=("it keeps the state that its constructor made from the same seed", *verdict.notes)
            )
        if drew_the_same and not (is_reliable and len(own.names) == len(copied.names)):
            return verdict
    if is_reliable:
        # It runs again because a script quotes the latest run.
        return _judge(trial, _build(trial, copy_state=True), observe)
    missing = [name for name in state_of(copied.reference) if name not in copied.names]
    detail = (
        f"it has no match by name, or by order and shape, for {', '.join(missing[:6])}"
        if missing
        else "it holds other tensors"
    )
    return Verdict("inconclusive", _UNMATCHED, detail, notes=(f"the reference's state could not be copied: {detail}",))


def as_reference(models: Models, program: Program) -> Callable[..., Any]:
    state = {name: state_of(models.reference)[name] for name in models.names}
    program = replace(program, names={**program.names, "op": models.reference, "state": state})
    return program.around(program.inner())


def _judge(trial: Trial, models: Models, observe: Callable[[Trial, Models], Observation]) -> Verdict:
    """The candidate runs first, while the reference's answer does not exist."""
    seen = observe(trial, models)
    try:
        outcome: Outcome | Verdict = trial.run(seen.program, seen.tensors())
    except EarlyVerdict as raised:
        outcome = raised.verdict
    try:
        with running_reference(trial):
            graph, eager = record(as_reference(models, seen.program), seen.tensors())
    except Exception as error:
        # The reference defines the domain.
        return NOT_APPLICABLE if subject_of(trial).axis(trial.recipe) else Verdict("skipped", _REFUSED, describe(error))
    eager = [each.detach() for each in eager]
    count = len(eager) - len(seen.inputs) - len(seen.buffers)
    given = dict(zip(seen.program.inputs, seen.tensors(), strict=True))
    if subject_of(trial).axis(trial.recipe) and _is_finite(list(given.values())) and not _is_finite(eager):
        return NOT_APPLICABLE
    if isinstance(outcome, Verdict):
        return Verdict("skipped", _NO_KERNEL) if graph.lacks_kernel else outcome
    labels = [*seen.labels(count), *(f"the updated {name}" for name in (*seen.inputs, *seen.buffers))]
    if (form := _same_form(outcome, eager, labels, count)).failed:
        return form
    # Something that neither side has changed needs no judging.
    written = [k for k, name in enumerate(seen.inputs, count) if not identical(eager[k], given[name])]
    judged = [*range(count), *written, *range(len(eager) - len(seen.buffers), len(eager))]
    with running_reference(trial):
        in_float64 = partial(_in_float64, trial, models.copied, observe)
        rng = trial.sample.rng("rounding")
        results = [*range(count), *written]
        verdict = judge_answer(graph, eager, outcome.outputs, labels, judged, results, in_float64, rng)
    for k, name in () if verdict.failed else enumerate(seen.inputs, count):
        if k not in written and not identical(outcome.outputs[k], given[name]):
            actual, expected = to_array(outcome.outputs[k]), to_array(given[name])
            cause = _WRITES_INPUT.of(name=name)
            return wrong_elements(f"out[{k}]", actual, expected, ~same(actual, expected), cause=cause)
    return verdict


def fresh_models(trial: Trial) -> Models:
    """Both sides, with the reference's state copied if that is known to work."""
    copied = _build(trial, copy_state=True)
    return copied if _is_copy_reliable(copied) else _build(trial, copy_state=False)


def judge_outputs(trial: Trial, models: Models, inputs: Tensors, answers: Tensors) -> Verdict:
    """Judge what the plain call gave for these inputs. The reference's buffers move on as the candidate's did."""
    reference = as_reference(models, models.program)
    with running_reference(trial), torch.no_grad():
        torch.manual_seed(0)
        graph, eager = record(reference, inputs)
        labels, positions = [""] * len(eager), range(len(eager))
        if not _is_finite(eager):
            return NOT_APPLICABLE
        if (form := same_form(answers, eager, labels)).failed:
            return form
        rng = trial.sample.rng("rounding")
        return judge_answer(graph, eager, answers, labels, positions, positions, lambda each: reference(*each), rng)


def _in_float64(
    trial: Trial, copied: bool, observe: Callable[[Trial, Models], Observation], tensors: Tensors
) -> Tensors:
    """The reference itself, in the dtype of these tensors, for when it cannot be recorded."""
    wide = any(each.dtype == torch.float64 for each in tensors)
    models = _build(trial, copy_state=copied, device="cpu")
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
