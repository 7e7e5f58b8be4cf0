"""A pair on large inputs, computed whole and judged for gross faults.

On a real GPU both sides run there, and the truth is the reference in float64. Otherwise the reference runs on the host.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch

from opwright._torch.random_state import has_drawn_since, random_state
from opwright.checks._gross import OTHER_FORM, GrossBound
from opwright.checks._models import subject_of
from opwright.checks._trial import Trial
from opwright.core.call import Call
from opwright.core.cause import AT_FULL_SIZE, FELL_BACK, Cause
from opwright.core.errors import describe
from opwright.core.verdict import PASS, EarlyVerdict, Verdict, first_problem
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
#: Hundreds of roundings in float32, so that an element crosses any step that rounding could take it over.
_NUDGE = 2.0**-14
#: The nudges go each way, by these multiples.
_GAINS = (1, 2, 4)
_OTHER_DRAWS = Cause(
    "other_draws", "at the size of its own example, it answers otherwise than the random reference under the same seed"
)


def can_run_on_real_gpu(trial: Trial) -> bool:
    space = subject_of(trial).space
    return bool(space.examples.scaled) and is_real_gpu(trial.backend.device) and not trial.backend.compiles


def _cast(old: torch.dtype | None, new: torch.dtype | None, device: str, leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    is_cast = leaf.is_floating_point() and old in (None, leaf.dtype)
    return leaf.detach().to(device, new if is_cast else None, copy=True)


def is_data(leaf: Any) -> bool:
    """It has values that can be moved a little."""
    return isinstance(leaf, torch.Tensor) and leaf.is_floating_point() and leaf.itemsize > 1


def _nudged(generator: torch.Generator, gain: int, leaf: Any) -> Any:
    if not is_data(leaf):
        return leaf
    # No two elements move alike, so that ties are broken.
    noise = torch.rand(leaf.shape, generator=generator).mul_(2).sub_(1)
    noise = noise.add_(noise.sign()).mul_(gain * max(_NUDGE / 2, torch.finfo(leaf.dtype).eps))
    return (leaf + leaf * noise.to(leaf.device)).to(leaf.dtype)


class LargePair:
    """Both sides, built for some sizes. Making it raises `EarlyVerdict` if the candidate's constructor does."""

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
                around_candidate=self._building_candidate,
            )
        if isinstance(self.reference, torch.nn.Module) and self._home != "cpu":
            move_module(self.reference, self._home, None, None)

    @contextmanager
    def _building_candidate(self) -> Iterator[None]:
        with failing_at_full_size(), self._task.as_candidate(self.device):
            yield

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
        """`answers` are from a run under the seed 0, and may end before the inputs."""
        own = truths = self.expected(call := make_call())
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
        verdict = self._compared(answers, call, own, truths)
        if not (verdict.failed and self.is_random):
            return verdict
        # Other draws could be as right, unless the answer is further off than the reference's are from each other.
        by_spread = self._compared(answers, call, self.expected(call, seed=1), own)
        return by_spread if by_spread.failed else Verdict("inconclusive", _OTHER_DRAWS, verdict.detail)

    def bound(self, call: Call, position: int, own: torch.Tensor, truth: torch.Tensor) -> GrossBound:
        """For the output at that position."""

        def nudged() -> Iterator[torch.Tensor]:
            for size in _GAINS:
                for gain in (size, -size):
                    yield self.expected(call.map(partial(_nudged, torch.Generator().manual_seed(size), gain)))[position]

        return GrossBound(own, truth, nudged, bool(self._trial.executor.arithmetic.tf32))

    def _compared(
        self, answers: list[torch.Tensor], call: Call, own: list[torch.Tensor], truths: list[torch.Tensor]
    ) -> Verdict:
        return first_problem(_judged(each, self.bound(call, k, own[k], truths[k])) for k, each in enumerate(answers))


def _judged(answer: torch.Tensor, bound: GrossBound) -> Verdict:
    answer = answer.to(bound.own.device)
    if answer.itemsize > 1 and torch.equal(answer, bound.own):
        return PASS
    places = bound.wrong_elements(answer).flatten().nonzero()[:, 0]
    if not len(places):
        return PASS
    first = [int(each) for each in torch.unravel_index(places[0], answer.shape)] if answer.ndim else []
    detail = f"{len(places):,} of {answer.numel():,} elements, the first at {first}"
    return bound.verdict(answer.flatten()[places], places, _BY_CHANCE * answer.numel(), detail)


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
    return judge_call(trial, pair, pair.placed(make_call()), make_call, seconds, is_wide=is_wide)[0]


def judge_call(
    trial: Trial, pair: LargePair, call: Call, make_call: Callable[[], Call], seconds: float, *, is_wide: bool
) -> tuple[Verdict, list[torch.Tensor]]:
    """The verdict, and the candidate's outputs. It gets `call`, and the reference the same values from `make_call`.

    Raises `Unjudged`.
    """
    executor = trial.executor
    watch = KernelWatch(subject_of(trial).space.task.kernel_use, pair.device, executor.configuration, seconds)
    executor.watches.append(watch)
    try:
        answers = watched_outputs(trial, watch, pair.candidate, call)
        with failing_at_full_size():
            watch.guarding.heap.check(answers)
        return pair.judge([*answers, *tensors_in(call.leaves())], make_call, is_wide=is_wide), answers
    except EarlyVerdict as early:
        return early.verdict, []
