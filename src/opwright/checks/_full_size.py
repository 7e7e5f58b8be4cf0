"""A pair at the size of its own example, which a real GPU can afford where the CPU's judge cannot.

Both sides run on the GPU, and the truth is the reference there in float64. That finds gross faults, such as a capped
grid or an offset that wraps. Rounding is judged on the example that was scaled down.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from opwright.checks._models import subject_of
from opwright.checks._trial import Trial
from opwright.core.call import Call
from opwright.core.cause import AT_FULL_SIZE
from opwright.core.errors import describe
from opwright.core.verdict import PASS, Verdict, first_problem
from opwright.execution.device_health import is_out_of_memory
from opwright.execution.gpus import is_real_gpu
from opwright.execution.kernel_watch import KernelWatch
from opwright.gpu.faults import KernelFault
from opwright.judge.arrays import C
from opwright.subjects.pairing import make_pair, move_module
from opwright.subjects.structure import flatten

#: Among millions of elements, a few may lie on a step or a tie that rounding sends the other way.
_BY_CHANCE = 1e-4


def can_run_at_full_size(trial: Trial) -> bool:
    space = subject_of(trial).space
    return bool(space.examples.scaled) and is_real_gpu(trial.backend.device) and not trial.backend.compiles


def _cast(dtype: torch.dtype | None, device: str, leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    return leaf.detach().to(device, dtype if leaf.is_floating_point() else None, copy=True)


class FullSize:
    def __init__(self, trial: Trial) -> None:
        space, self._trial = subject_of(trial).space, trial
        self._task, self._seed, self._device = space.task, space.seed, trial.backend.device
        self._dtype = trial.recipe.dtype if space.dtype not in (None, trial.recipe.dtype) else None
        self.reference, self.candidate, *_ = make_pair(
            self._task.reference,
            self._task.candidate,
            tuple(self._task.make_init()),
            seed=space.seed,
            dtype=self._dtype,
            device=self._device,
            random_state=False,
            copy_state=not self._task.is_built,
            around_candidate=partial(self._task.as_candidate, self._device),
        )
        self._wide = self.reference
        if isinstance(self.reference, torch.nn.Module):
            move_module(self.reference, self._device, None, None)
            move_module(wide := copy.deepcopy(self.reference), self._device, torch.float64, None)
            self._wide = wide

    def example(self, number: int = 0) -> Call:
        """The same one each time for a number, in memory of its own."""
        torch.manual_seed(self._seed + number)
        with torch.device(self._device):
            return self._task.make_examples()[0].map(partial(_cast, self._dtype, self._device))

    def judge(self, answers: list[torch.Tensor], number: int = 0) -> Verdict:
        def results(model: Any, dtype: torch.dtype | None) -> list[torch.Tensor]:
            self._trial.executor.show_progress()
            call = self.example(number).map(partial(_cast, dtype, self._device))
            torch.manual_seed(0)
            with torch.no_grad():
                return list(flatten(call.apply(model)).values())

        own, truths = results(self.reference, None), results(self._wide, torch.float64)
        if [(each.shape, each.dtype) for each in answers] != [(each.shape, each.dtype) for each in own]:
            return Verdict("fail", AT_FULL_SIZE.of(fault="its outputs have other shapes or dtypes"))
        has_tf32 = bool(self._trial.executor.arithmetic.tf32)
        return first_problem(_judged(*each, has_tf32=has_tf32) for each in zip(answers, own, truths, strict=True))


def _judged(answer: torch.Tensor, own: torch.Tensor, truth: torch.Tensor, *, has_tf32: bool) -> Verdict:
    """An element is wrong if it has lost more than half of its digits, and more than the reference has."""
    answer = answer.to(truth.device)
    if truth.is_floating_point() or truth.is_complex():
        is_finite = truth.isfinite() & own.isfinite()
        digits = torch.float16 if has_tf32 and own.dtype == torch.float32 else own.dtype
        scale = truth.abs().where(is_finite, 0).max() if truth.numel() else 0
        lost = (own.to(truth.dtype) - truth).abs().where(is_finite, 0).max() if truth.numel() else 0
        allowed = max(torch.finfo(digits).eps ** 0.5 * float(scale), C * float(lost))
        wrong = is_finite & ~((answer.to(truth.dtype) - truth).abs() <= allowed)
    else:
        wrong = (answer != truth) & (answer != own)
    if not (count := int(wrong.sum())):
        return PASS
    detail = f"{count:,} of {wrong.numel():,} elements, the first at {wrong.nonzero()[0].tolist()}"
    status = "fail" if count > _BY_CHANCE * wrong.numel() else "inconclusive"
    return Verdict(status, AT_FULL_SIZE.of(fault="it gives wrong values"), detail)  # type: ignore[arg-type]


def _run_candidate(trial: Trial, pair: FullSize, call: Call) -> list[torch.Tensor] | Verdict:
    task, executor = subject_of(trial).space.task, trial.executor
    watch = KernelWatch(task.kernel_use, trial.backend.device, executor.configuration, executor.seconds)
    executor.watches.append(watch)
    torch.manual_seed(0)
    try:
        with task.candidates_turn(), torch.no_grad(), watch.watching():
            result = call.apply(pair.candidate)
        answers = list(flatten(result).values())
        trial.backend.synchronize()
        watch.guarding.heap.check(answers)
    except KernelFault as fault:
        return Verdict("fail", AT_FULL_SIZE.of(fault=fault.kind.template.format_map(fault.fields)), fault.detail)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return Verdict("fail", AT_FULL_SIZE.of(fault=f"it raises {type(error).__name__}"), describe(error))
    return answers


def at_full_size(trial: Trial, passed: Verdict) -> Verdict:
    """`passed` is the verdict on the example that was scaled down."""
    try:
        pair = FullSize(trial)
        answers = _run_candidate(trial, pair, pair.example())
        verdict = answers if isinstance(answers, Verdict) else pair.judge(answers)
    except Exception as error:
        limit = f"the example's own size could not be judged on this GPU: {describe(error, 120)}"
        return replace(passed, limits=(limit, *passed.limits))
    if verdict.status != "pass":
        return verdict
    return replace(
        passed, notes=(*passed.notes, "at its own size, the example was checked for gross faults on the GPU")
    )
