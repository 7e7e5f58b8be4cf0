"""A pair on large inputs, computed whole and judged for gross faults.

On a real GPU both sides run there, and the truth is the reference in float64. Otherwise the reference runs on the host.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from opwright._torch.random_state import has_drawn_since, random_state
from opwright.checks._gross import FEW_WRONG, ON_A_STEP, OTHER_FORM, verdict_on_wrong, wrong_elements
from opwright.checks._models import subject_of
from opwright.checks._trial import Trial
from opwright.core.call import Call
from opwright.core.cause import AT_FULL_SIZE, FELL_BACK, Cause
from opwright.core.errors import describe
from opwright.core.verdict import EarlyVerdict, Verdict, first_problem
from opwright.execution.device_health import is_out_of_memory
from opwright.execution.gpus import is_real_gpu
from opwright.execution.kernel_watch import KernelWatch
from opwright.execution.process_state import undoing_changes
from opwright.gpu.faults import KernelFault
from opwright.graph.nodes import tensors_in
from opwright.subjects.pairing import make_pair, move_module
from opwright.subjects.slots import Sizes
from opwright.subjects.space import STATE
from opwright.subjects.structure import flatten

#: Among millions of elements, a few may lie on a step or a tie.
_BY_CHANCE = 1e-4
#: Hundreds of roundings in float32, so that many elements cross any step that the reference has.
_NUDGE = 2.0**-14
WITHIN_SPREAD = Cause("within_spread", "it draws other random numbers, so it was held only to the reference's spread")
_SAME_DRAWS = Cause(
    "same_draws", "at the size of its own example, it draws as many random numbers and answers otherwise"
)


def can_run_on_real_gpu(trial: Trial) -> bool:
    space = subject_of(trial).space
    return bool(space.examples.scaled) and is_real_gpu(trial.backend.device) and not trial.backend.compiles


def _cast(old: torch.dtype | None, new: torch.dtype | None, device: str, leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    is_cast = leaf.is_floating_point() and old in (None, leaf.dtype)
    return leaf.detach().to(device, new if is_cast else None, copy=True)


def _nudged(generator: torch.Generator, leaf: Any) -> Any:
    if not (isinstance(leaf, torch.Tensor) and leaf.is_floating_point() and leaf.itemsize > 1):
        return leaf
    signs = torch.randint(2, leaf.shape, generator=generator, dtype=torch.int8).to(leaf.device) * 2 - 1
    return leaf + leaf * signs * max(_NUDGE, 2 * torch.finfo(leaf.dtype).eps)


class LargePair:
    """Both sides, built for some sizes."""

    def __init__(self, trial: Trial, sizes: Sizes) -> None:
        space, self._trial = subject_of(trial).space, trial
        self._task, self._seed, self.device = space.task, space.seed, trial.backend.device
        self._home = self.device if is_real_gpu(self.device) else "cpu"
        self._own_dtype = space.dtype
        #: Whether the reference drew random numbers in its latest call.
        self.is_random = False
        self.dtype = trial.recipe.dtype if space.dtype not in (None, trial.recipe.dtype) else None
        has_random_state = STATE in trial.recipe.case.params and space.can_vary_state
        with self._task.on_cpu() if self.device == "cpu" else nullcontext():
            self.reference, self.candidate, *_ = make_pair(
                self._task.reference,
                self._task.candidate,
                space.probe.init_for(sizes),
                seed=space.seed,
                dtype=self.dtype,
                device=self.device,
                random_state=has_random_state,
                copy_state=has_random_state or not self._task.is_built,
                lists_replaced=False,
                **self._task.pairing,
                around_candidate=partial(self._task.as_candidate, self.device),
            )
        if isinstance(self.reference, torch.nn.Module) and self._home != "cpu":
            move_module(self.reference, self._home, None, None)

    def placed(self, call: Call) -> Call:
        return call.map(partial(_cast, self._own_dtype, self.dtype, self.device))

    def example(self, number: int = 0) -> Call:
        """On a real GPU: the same one each time for a number, in memory of its own."""
        torch.manual_seed(self._seed + number)
        with torch.device(self.device):
            return self.placed(self._task.make_examples()[0])

    def expected(self, call: Call, *, is_wide: bool = False, seed: int = 0) -> list[torch.Tensor]:
        """The reference's outputs, and then its inputs as it has left them."""
        self._trial.executor.show_progress()
        model = self.reference
        if isinstance(model, torch.nn.Module) and is_wide:
            move_module(model := copy.deepcopy(model), self._home, torch.float64, None)
        cast = (None, torch.float64) if is_wide else (self._own_dtype, self.dtype)
        call = call.map(partial(_cast, *cast, self._home))
        torch.manual_seed(seed)
        state = random_state()
        with torch.no_grad(), self._task.on_cpu() if self._home == "cpu" else nullcontext():
            outputs = list(flatten(call.apply(model)).values())
        self.is_random = has_drawn_since(state)
        return [*outputs, *tensors_in(call.leaves())]

    def judge(self, answers: list[torch.Tensor], make_call: Callable[[], Call], *, is_wide: bool = True) -> Verdict:
        """It directly follows the candidate's run, whose random state it reads. `answers` may end before the inputs."""
        after_candidate = random_state()
        own = truths = self.expected(call := make_call())
        has_same_draws = not has_drawn_since(after_candidate)
        # A wider dtype would take other draws.
        if is_wide and not self.is_random:
            try:
                truths = self.expected(call, is_wide=True)
            except (RuntimeError, TypeError) as error:
                if is_out_of_memory(error):
                    raise
        forms = [[(each.shape, each.dtype) for each in some] for some in (answers, own)]
        if forms[0] not in (forms[1], forms[1][: len(own) - len(tensors_in(call.leaves()))]):
            return OTHER_FORM
        verdict = self._compared(answers, own, truths)
        if verdict.status == "pass" or not self.is_random:
            return self.excused_by_steps(verdict, call, own)
        by_spread = self._compared(answers, self.expected(call, seed=1), own)
        if by_spread.failed:
            return by_spread
        if has_same_draws and verdict.failed:
            return Verdict("inconclusive", _SAME_DRAWS, verdict.detail)
        return Verdict("inconclusive", WITHIN_SPREAD)

    def excused_by_steps(self, verdict: Verdict, call: Call, own: list[torch.Tensor]) -> Verdict:
        """A few wrong elements are excused only if the reference itself jumps when its inputs are nudged."""
        if verdict.cause != FEW_WRONG:
            return verdict
        moved = self.expected(call.map(partial(_nudged, torch.Generator().manual_seed(0))))
        is_smooth = [each.shape for each in moved] == [each.shape for each in own]
        is_smooth = is_smooth and self._compared(moved, own, own).status == "pass"
        return verdict if is_smooth else replace(verdict, cause=ON_A_STEP)

    def _compared(self, answers: list[torch.Tensor], own: list[torch.Tensor], truths: list[torch.Tensor]) -> Verdict:
        has_tf32 = bool(self._trial.executor.arithmetic.tf32)
        return first_problem(_judged(*each, has_tf32=has_tf32) for each in zip(answers, own, truths, strict=False))


def _judged(answer: torch.Tensor, own: torch.Tensor, truth: torch.Tensor, *, has_tf32: bool) -> Verdict:
    if answer.itemsize > 1 and torch.equal(answer.to(own.device), own):
        return Verdict("pass")
    wrong = wrong_elements(answer, own, truth, has_tf32=has_tf32)
    first = (
        [int(each) for each in torch.unravel_index(wrong.flatten().byte().argmax(), wrong.shape)]
        if wrong.ndim and wrong.any()
        else []
    )
    return verdict_on_wrong(
        wrong, f"{int(wrong.sum()):,} of {wrong.numel():,} elements, the first at {first}", _BY_CHANCE
    )


@contextmanager
def failing_at_full_size() -> Iterator[None]:
    """Surrounds the candidate. What goes wrong is raised as an `EarlyVerdict`."""
    try:
        yield
    except KernelFault as fault:
        cause = AT_FULL_SIZE.of(fault=fault.kind.template.format_map(fault.fields))
        raise EarlyVerdict(Verdict("fail", cause, fault.detail)) from None
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error) or isinstance(error, EarlyVerdict):
            raise
        cause = AT_FULL_SIZE.of(fault=f"it raises {type(error).__name__}")
        raise EarlyVerdict(Verdict("fail", cause, describe(error))) from None


def watched_outputs(trial: Trial, watch: KernelWatch, candidate: Any, call: Call) -> list[torch.Tensor]:
    """Raises `EarlyVerdict` for a fault or a fallback, and `Unjudged`."""

    def outputs(*_: torch.Tensor) -> list[torch.Tensor]:
        return list(flatten(call.apply(candidate)).values())

    torch.manual_seed(0)
    with failing_at_full_size():
        with subject_of(trial).space.task.candidates_turn(), undoing_changes(), torch.no_grad(), watch.watching():
            answers: list[torch.Tensor] = watch.proof.proving(outputs)(*tensors_in(call.leaves()))
        trial.backend.synchronize()
    if watch.proof.shortfall and watch.proof.answer_from_numbers is None:
        cause = FELL_BACK.of(operators=watch.proof.shortfall).under("at the size of its own example")
        raise EarlyVerdict(Verdict("fallback", cause))
    return answers


def run_whole(
    trial: Trial, pair: LargePair, make_call: Callable[[], Call], seconds: float, *, is_wide: bool
) -> Verdict:
    """Raises `Unjudged`."""
    return judge_call(trial, pair, pair.placed(make_call()), make_call, seconds, is_wide=is_wide)


def judge_call(
    trial: Trial, pair: LargePair, call: Call, make_call: Callable[[], Call], seconds: float, *, is_wide: bool
) -> Verdict:
    """The candidate gets `call`, and the reference the same values from `make_call`. Raises `Unjudged`."""
    executor = trial.executor
    watch = KernelWatch(subject_of(trial).space.task.kernel_use, pair.device, executor.configuration, seconds)
    executor.watches.append(watch)
    try:
        answers = watched_outputs(trial, watch, pair.candidate, call)
        with failing_at_full_size():
            watch.guarding.heap.check(answers)
        return pair.judge([*answers, *tensors_in(call.leaves())], make_call, is_wide=is_wide)
    except EarlyVerdict as early:
        return early.verdict
