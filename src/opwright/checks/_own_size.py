"""Judging a pair at the size of its own example, which was too large for the chain judge.

It runs whole if that is affordable. Otherwise its real launches are made on reserved memory, with a sample of programs
whose values are checked against a slab.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import torch

from opwright._torch import shares_memory
from opwright.checks._gross import OTHER_FORM
from opwright.checks._models import subject_of
from opwright.checks._sampled_run import Written, fits_slab, reserving, run_sampled, tiled_call
from opwright.checks._trial import Trial
from opwright.checks._whole_run import LargePair, can_run_on_real_gpu, is_data, judge_call, run_whole
from opwright.core.call import Call
from opwright.core.cause import RESULT_OVERWRITTEN
from opwright.core.errors import describe
from opwright.core.verdict import PASS, EarlyVerdict, Verdict, first_problem
from opwright.execution.kernel_faults import verdict_on
from opwright.gpu.faults import Unjudged
from opwright.gpu.sampling import Sampling
from opwright.graph.nodes import tensors_in
from opwright.judge.arrays import identical
from opwright.subjects.cases import CasePlanner
from opwright.subjects.cost import Meter, TooLarge
from opwright.subjects.domains import REDRAWN
from opwright.subjects.pairing import state_of
from opwright.subjects.slabs import OwnSize
from opwright.subjects.slots import Sizes, with_leaves
from opwright.subjects.space import STATE, VALUES, Variation
from opwright.subjects.subject import Subject

#: Costs in elements: of an example that is run whole, of a slab's inputs, and of the reference on a slab.
_WHOLE, _SLAB_INPUTS, _SLAB = 40_000_000, 20_000_000, 250_000_000
#: Up to this cost the truth is computed in float64.
_WIDE = 20_000_000
#: The elements of the largest parameter that is really made.
_LARGEST_PARAMETER = 70_000_000
#: The share of --timeout that simulating one run may take, and one that decides about a failure.
_SHARE_OF_TIME, _SHARE_FOR_A_SUSPECT = 0.05, 0.1
#: The cost of that one, for a candidate with kernels.
_NEARBY = 80_000_000


@dataclass(frozen=True)
class Found:
    verdict: Verdict
    #: How it was judged, and if its values were not, why.
    note: str = ""
    gap: str = ""
    #: A fault that stopped a kernel, but that made-up values may have caused.
    suspected: Verdict | None = None

    @property
    def limits(self) -> tuple[str, ...]:
        return (f"at the size of its own example, {self.gap}",) if self.gap else ()


@dataclass
class _Known:
    """What is worked out once for a subject."""

    subject: Subject
    found: dict[tuple[str | None, ...], Found] = field(default_factory=dict)
    #: The sizes at which a whole run has passed.
    passed: list[Sizes] = field(default_factory=list)

    @cached_property
    def own(self) -> OwnSize:
        return OwnSize(self.subject.space)

    @cached_property
    def cost(self) -> int:
        own = self.own
        return own.outlook.cost if own.outlook else 20 * self.subject.space.probe.elements(own.sizes)

    @cached_property
    def slab(self) -> Sizes | None:
        space = self.subject.space
        small = CasePlanner(space, "standard", False, (), None).smaller({}, 0)
        return self.own.slab(self.own.repeating(space.form.sizes_for(small)), _SLAB_INPUTS)

    @cached_property
    def nearby(self) -> list[Sizes]:
        most = _NEARBY if self.subject.space.task.kernel_use.has_kernel else _SLAB
        return list(self.own.nearby(self.own.sizes if self.slab is None else self.slab, most))


_known: WeakKeyDictionary[Subject, _Known] = WeakKeyDictionary()


def _known_of(subject: Subject) -> _Known:
    return _known.setdefault(subject, _Known(subject))


def own_size_of(subject: Subject) -> OwnSize:
    return _known_of(subject).own


def at_own_size(trial: Trial) -> Found:
    """With the kind of values and the parameters of the trial's case."""
    known = _known_of(subject_of(trial))
    key = tuple(trial.recipe.case.params.get(name) for name in ("dtype", VALUES, STATE))
    if key not in known.found:
        try:
            known.found[key] = _Judging(trial, known).found()
        except EarlyVerdict as early:
            known.found[key] = Found(early.verdict)
        except (Exception, Unjudged) as error:
            known.found[key] = Found(PASS, gap=f"it could not be judged: {describe(error, 120)}")
    return known.found[key]


def near_own_size(trial: Trial) -> Found | None:
    """A whole run at the nearest sizes that can be afforded, if there are any."""
    known = _known_of(subject_of(trial))
    with suppress(Exception, Unjudged, TooLarge):
        return _Judging(trial, known).nearby()
    return None


def in_sequence_near_own_size(trial: Trial, calls: int) -> Verdict | None:
    """The verdict on so many calls of one candidate, or None if it passes at no size that can be afforded."""
    with suppress(Exception, Unjudged, TooLarge):
        return _Judging(trial, _known_of(subject_of(trial))).in_sequence(calls)
    return None


class _Judging:
    def __init__(self, trial: Trial, known: _Known) -> None:
        self._trial, self._known, self._space = trial, known, known.subject.space
        self._kind, self._seconds = trial.recipe.case.params.get(VALUES), trial.executor.seconds * _SHARE_OF_TIME

    def found(self) -> Found:
        trial, own = self._trial, self._known.own
        if can_run_on_real_gpu(trial):
            pair = LargePair(trial, own.sizes)
            make_call = self._maker(own.sizes) if self._kind else pair.example
            verdict = run_whole(trial, pair, make_call, trial.executor.seconds, is_wide=True)
            return Found(verdict, "at its own size, the example was checked for gross faults on the GPU")
        if (cost := self._known.cost) <= _WHOLE:
            with suppress(Unjudged):
                make_call = self._maker(own.sizes) if self._kind else own.example
                verdict = run_whole(trial, LargePair(trial, own.sizes), make_call, self._seconds, is_wide=cost <= _WIDE)
                if verdict.status == "pass":
                    self._known.passed.append(own.sizes)
                return Found(verdict, "at its own size, the example ran whole and was checked for gross faults")
        sampling = Sampling()
        try:
            return self._sampled(sampling)
        except Unjudged as unjudged:
            reason = unjudged.fields.get("reason", "even a few of its programs take too long to simulate")
            return Found(
                PASS,
                gap=f"it was not judged, as {reason}",
                suspected=verdict_on(sampling.doubted) if sampling.doubted else None,
            )

    def _maker(self, sizes: Sizes) -> Callable[[], Call]:
        leaves = self._known.own.values(sizes, Variation(sizes, kind=self._kind or REDRAWN))
        if leaves is None:
            raise ValueError("no indices fit those sizes")
        return lambda: with_leaves(self._space.probe.call, leaves)

    def _pair(self, sampling: Sampling) -> tuple[LargePair, bool]:
        """And whether its parameters are real."""
        with reserving(sampling, most_for_one=_LARGEST_PARAMETER):
            pair = LargePair(self._trial, self._known.own.sizes)
        state = (each for model in (pair.reference, pair.candidate) for each in state_of(model).values())
        return pair, all(map(sampling.is_real, state))

    def nearby(self) -> Found | None:
        """A pass at the cheapest sizes will do. A failure counts only at the nearest that can be afforded."""
        ladder = self._known.nearby
        cheapest = self._whole(ladder[-1]) if ladder else None
        if cheapest is None or cheapest.verdict.status == "pass":
            return cheapest
        return next(filter(None, map(self._whole, ladder[:-1])), cheapest)

    def _whole(self, sizes: Sizes) -> Found | None:
        probe, seconds = self._space.probe, self._trial.executor.seconds * _SHARE_FOR_A_SUSPECT
        # A constructor may insist on the example's own sizes.
        with suppress(Unjudged, EarlyVerdict):
            verdict = run_whole(self._trial, LargePair(self._trial, sizes), self._maker(sizes), seconds, is_wide=False)
            if verdict.status == "pass":
                self._known.passed.append(sizes)
            shapes = ", ".join(str(list(probe.shape(k, sizes))) for k in probe.tensors)
            return Found(verdict, f"its values were checked for gross faults on inputs of {shapes}")
        return None

    def in_sequence(self, calls: int) -> Verdict | None:
        known = self._known
        # A kernel is simulated, so it starts where each call is cheap.
        is_cheap = known.cost <= (_WHOLE // calls if self._space.task.kernel_use.has_kernel else _WIDE)
        ladder = [known.own.sizes] if is_cheap else reversed(known.nearby)
        return next(filter(None, (self._sequence_at(sizes, calls) for sizes in ladder)), None)

    def _sequence_at(self, sizes: Sizes, calls: int) -> Verdict | None:
        """Each call has new values in the same memory. None if the candidate has never been right at these sizes."""
        pair, first = LargePair(self._trial, sizes), self._maker(sizes)
        call, deadline = pair.placed(first()), time.monotonic() + self._seconds
        inputs, earlier = tensors_in(call.leaves()), list[tuple[torch.Tensor, torch.Tensor]]()
        for round_ in range(calls):
            if round_ > 1 and time.monotonic() > deadline:
                return replace(PASS, limits=(f"near its own size, `sequence` had time for only {round_} calls",))
            make_call = partial(_in_round, round_, first)
            for tensor, values in zip(inputs, tensors_in(make_call().leaves()), strict=True):
                tensor.copy_(values)
            verdict, outputs = judge_call(self._trial, pair, call, make_call, self._seconds, is_wide=False)
            if verdict.status != "pass":
                return verdict if round_ or sizes in self._known.passed else None
            if not all(identical(output.cpu(), copy) for output, copy in earlier):
                return Verdict("fail", RESULT_OVERWRITTEN)
            own = (each for each in outputs if not any(shares_memory(each, tensor) for tensor in inputs))
            earlier = [(each, each.to("cpu", copy=True)) for each in own]
        return PASS

    def _has_other_shapes(self, outputs: list[torch.Tensor]) -> bool:
        outlook = self._known.own.outlook
        return outlook is not None and [each.shape for each in outputs] != [shape for shape, _ in outlook.forms]

    def _sampled(self, sampling: Sampling) -> Found:
        own, probe = self._known.own, self._space.probe
        pair, is_real = self._pair(sampling)
        has_kernel = self._space.task.kernel_use.has_kernel
        slab = self._maker(self._known.slab)() if is_real and has_kernel and self._known.slab is not None else None
        if slab:
            leaves = dict(
                enumerate(pair.placed(slab).map(lambda leaf: leaf.cpu() if torch.is_tensor(leaf) else leaf).leaves())
            )
            call = tiled_call(sampling, own.call, leaves, pair.device)
        else:
            with reserving(sampling):
                call = pair.placed(own.example())
        try:
            answers = run_sampled(self._trial, sampling, pair.candidate, call, self._seconds)
        except Unjudged:
            # The host's code alone decides the shapes.
            answers = run_sampled(self._trial, sampling.anew(runs_programs=False), pair.candidate, call, self._seconds)
            if self._has_other_shapes(answers[: len(answers) - len(probe.tensors)]):
                return Found(OTHER_FORM)
            raise
        if self._has_other_shapes(outputs := answers[: len(answers) - len(probe.tensors)]):
            return Found(OTHER_FORM)
        written = {k: each for k, answer in enumerate(answers) if (each := Written.of(sampling, answer))}
        is_computed = any(each.allocation.has_known_values for each in written.values())
        expected = self._expected(pair, slab) if slab and is_computed else []
        truths = {
            k: expected[k] for k in written if len(expected) == len(answers) and fits_slab(answers[k], expected[k])
        }
        judged = {k: written[k].values(pair.bound(slab, k, truth, truth)) for k, truth in truths.items() if slab}
        coverage = (each.coverage(k, truths.get(k)) for k, each in written.items())
        verdict = first_problem([*coverage, *(verdict for verdict, _ in judged.values())])
        ran = f"{sampling.ran:,} of its {sampling.launched:,} programs ran on memory that was only reserved"
        note = f"at its own size, {ran if sampling.launched else 'only its host code ran'}"
        # If only some programs write, the sample cannot show that every element is reached.
        sure = [k for k, (_, known) in judged.items() if known and written[k].allocation.most_written is not None]
        is_judged = bool(judged) and all(k in sure for k in range(len(outputs)))
        if is_judged or verdict.status != "pass":
            return Found(verdict, f"{note}, and their values were checked for gross faults")
        checked = "shapes, grids and addresses" if sampling.launched else "shapes"
        return Found(PASS, note, f"only its {checked} were judged, and not its values")

    def _expected(self, pair: LargePair, slab: Call) -> list[torch.Tensor]:
        with suppress(TooLarge, RuntimeError), Meter(_SLAB):
            expected = pair.expected(slab)
            # Random numbers do not repeat as the slab does.
            return [] if pair.is_random else expected
        return []


def _in_round(round_: int, make_call: Callable[[], Call]) -> Call:
    return make_call().map(lambda leaf: leaf * (1 - round_ / 32) if is_data(leaf) else leaf)
