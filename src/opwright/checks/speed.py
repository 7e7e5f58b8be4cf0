"""`speed`: how long a right candidate takes beside its reference. The answer of every timed call is judged."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.checks import outputs
from opwright.checks._check import Check
from opwright.checks._comparison import compare, judge_outputs
from opwright.checks._models import as_reference, subject_of
from opwright.checks._own_size import own_size_of
from opwright.checks._state import fresh_models
from opwright.checks._stopwatch import timed
from opwright.checks._trial import Trial
from opwright.checks._whole_run import LargePair, can_run_on_real_gpu
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.errors import describe
from opwright.core.result import Timing
from opwright.core.verdict import Verdict, not_applicable
from opwright.execution.executor import Tensors
from opwright.execution.gpus import simulated_gpu_of
from opwright.inputs.choices import Replay, Scope
from opwright.inputs.recipe import draw_recipe
from opwright.inputs.sample import make_sample
from opwright.subjects.cases import CasePlanner
from opwright.subjects.domains import REDRAWN
from opwright.subjects.kinds import Params
from opwright.subjects.space import DRAW, EXAMPLE, VALUES
from opwright.subjects.structure import flatten
from opwright.subjects.subject import Subject

_SIMULATED = Cause("not_timed", "it was not timed, because a simulated kernel says nothing of its speed on a GPU")
_RAISED = Cause("raised_when_timed", "it raises when it is timed")
_WARM_UP, _CALLS = 3, 15


def _kept(results: Iterable[torch.Tensor], device: str) -> Tensors:
    """What is written after the clock has stopped is not part of the answer."""
    return [each.detach().to(device, copy=True) for each in results]


def _timing(seconds: np.ndarray) -> Timing:
    ours, theirs = (tuple(np.quantile(each[_WARM_UP:], [0.25, 0.5, 0.75]).tolist()) for each in seconds)
    return Timing(ours, theirs, _CALLS)


def _in_timed_call(failure: Verdict) -> Verdict:
    return replace(failure, cause=failure.cause.under("in a timed call"), mismatch=None)


def _measure_at_full_size(trial: Trial) -> Verdict:
    subject, device = subject_of(trial), trial.backend.device
    pair, task = LargePair(trial, own_size_of(subject).sizes), subject.space.task
    seconds = np.zeros((2, _WARM_UP + _CALLS))
    for call in range(_WARM_UP + _CALLS):
        example = pair.example(call)
        torch.manual_seed(0)
        with task.as_candidate(device):
            seconds[0, call], result = timed(partial(example.apply, pair.candidate), device)
        verdict = pair.judge(list(_kept(flatten(result).values(), device)), partial(pair.example, call))
        if verdict.status != "pass":
            return _in_timed_call(verdict)
        seconds[1, call], _ = timed(partial(pair.example(call).apply, pair.reference), device)
    return Verdict("pass", timing=_timing(seconds))


def _measure(trial: Trial) -> Verdict:
    backend, recipe = trial.backend, trial.recipe
    models, beside = fresh_models(trial), fresh_models(trial)
    if isinstance(beside.reference, torch.nn.Module):
        beside.reference.to(backend.device)

    def inputs(number: int) -> list[torch.Tensor]:
        params = {**recipe.case.params, VALUES: REDRAWN, DRAW: str(number)}
        return make_sample(draw_recipe(trial.op, Replay(params), Scope()), trial.sample.seed).fresh()

    # Noting each result's structure would be timed too.
    plain = replace(models.program, names={**models.program.names, "flatten": flatten})
    compiled = backend.compile(plain.inner(for_compiler=backend.compiles), list(map(backend.place, inputs(0))))
    sides, seconds, answers = [compiled.run, as_reference(beside, beside.program)], np.zeros((2, _WARM_UP + _CALLS)), []
    task = subject_of(trial).space.task
    arounds: list[Callable[[], Any]] = [partial(task.as_candidate, backend.device)]
    arounds.append(task.on_cpu if backend.device == "cpu" else nullcontext)
    for call in range(_WARM_UP + _CALLS):
        # Each side has inputs of its own, so the reference never leaves the candidate's answer in memory.
        for side in (call % 2, 1 - call % 2):
            placed = list(map(backend.place, inputs(2 * call + side)))
            torch.manual_seed(0)
            with arounds[side]():
                seconds[side, call], results = timed(partial(sides[side], *placed), backend.device)
            if side == 0:
                answers.append(_kept(results, "cpu"))
    for call, results in enumerate(answers):
        if (verdict := judge_outputs(trial, models, inputs(2 * call), results)).failed:
            return _in_timed_call(verdict)
    notes: list[str] = []
    if backend.device == "cpu":
        notes.append("the times are for one thread")
    if subject_of(trial).space.examples.scaled:
        notes.append("the times are for the scaled-down example")
    return Verdict("pass", notes=tuple(notes), timing=_timing(seconds))


def run(trial: Trial) -> Verdict:
    if EXAMPLE in trial.recipe.case.params or compare(trial, outputs.observe).status != "pass":
        return not_applicable("only the first example is timed, and only if it passes")
    if simulated_gpu_of(trial.backend.device):
        return Verdict("skipped", _SIMULATED, notes=(str(_SIMULATED),))
    try:
        return _measure_at_full_size(trial) if can_run_on_real_gpu(trial) else _measure(trial)
    except Exception as error:
        return Verdict("fail", _RAISED, describe(error))


def variations(subject: Subject, planner: CasePlanner) -> Iterator[Params]:
    yield from ()


SPEC = CheckSpec("speed", order=230, cost=200, traces=True, for_subjects=True, times=True)
CHECK = Check(SPEC, run, variations=variations)
