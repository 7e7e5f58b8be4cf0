"""Pairs in a worker."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from opwright.checks._check import Check, load_check
from opwright.core.backend import Backend
from opwright.core.errors import UsageError
from opwright.core.names import dtype_label
from opwright.core.opinfo import OpInfo
from opwright.core.settings import Pair, Selection
from opwright.core.setup import Setup
from opwright.core.timing import step
from opwright.execution.kernel_watch import KernelUse
from opwright.inputs.choices import Rejected, Replay, Scope
from opwright.inputs.recipe import Recipe, distinct, draw_recipe
from opwright.sources.loaded import LoadedSource, Planned, Standing, by_id
from opwright.sources.pairs.source import Pairs
from opwright.subjects.cases import CasePlanner, Site
from opwright.subjects.scaling import workable_examples
from opwright.subjects.space import SIZE, InputSpace
from opwright.subjects.subject import Subject
from opwright.subjects.task import task_from_files


class _Subjects(Mapping[str, OpInfo]):
    """Each is loaded when it is first asked for, so that a worker imports only the files of the pair that it runs."""

    def __init__(self, pairs: Mapping[str, Pair], load: Callable[[Pair], Subject]) -> None:
        self._pairs, self._load = pairs, load
        self._loaded: dict[str, Subject] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, name: str) -> Subject:
        if name not in self._loaded:
            self._loaded[name] = self._load(self._pairs[name])
        return self._loaded[name]


def _subject(op: OpInfo) -> Subject:
    assert isinstance(op, Subject)
    return op


class LoadedPairs(LoadedSource):
    is_batched = False

    def __init__(self, setup: Setup, open_backend: Callable[[], Backend], given: Any) -> None:
        """A Python caller gives a function that makes its task for a placement."""
        super().__init__(setup, open_backend, given)
        assert isinstance(setup.source, Pairs)
        self._source, self._make_task = setup.source, given
        # It binds its clock as it is imported, which has to be before any candidate can patch that.
        load_check("speed")
        self.ops = _Subjects(setup.source.by_name, self._load)

    def _load(self, pair: Pair) -> Subject:
        if pair.candidate is None and self.setup.backend == "cpu":
            raise UsageError(f"there is nothing to compare {pair.reference} with. Give a candidate, or a --backend")
        step("recording")
        seed = self.setup.seed % 2**62
        task = self._make_task(self.placement) if self._make_task else task_from_files(pair, self.placement)
        if self._source.as_shipped and task.has_candidate:
            task = replace(task, is_shipped=True)
        space = InputSpace(task, workable_examples(task, seed), seed, varies_sizes="sizes" in pair.binding)
        dtypes = self._source.casts or ([dtype_label(space.dtype)] if space.dtype else [])
        return Subject(
            task.reference,
            space,
            name=pair.name,
            space=space,
            binding=pair.binding,
            dtypes=dtypes,
            backward=self._source.backward,
        )

    def applies(self, op: OpInfo, check: Check) -> bool:
        subject = _subject(op)
        if check.spec.for_models and (subject.space.task.has_candidate or self.obstacle(check)):
            return False
        if check.spec.for_candidates and not subject.space.task.has_candidate:
            return False
        return subject.owes_gradients or not check.spec.backward

    def plan(self, op: OpInfo, check: Check, selection: Selection, spare: float) -> Iterator[Planned]:
        """The examples come first and apart, since a candidate that fails to run them is tried no further."""
        subject = _subject(op)
        # A candidate that does not load is reported once, and not for each case.
        self.kernel_use(subject)
        if selection.case is not None:
            yield by_id([check.recipe(subject, selection.case)])
            return
        planner = CasePlanner(
            subject.space, selection.depth, self.backend.compiles, subject.binding, self._site(subject)
        )
        assert check.variations is not None
        examples = planner.examples()
        for cases in (examples if check.on_examples else [], list(check.variations(subject, planner))):
            recipes = []
            for dtype, params in itertools.product(subject.dtypes or [""], cases):
                with suppress(Rejected):
                    choices = Replay({"dtype": dtype, **params} if dtype else params)
                    recipes.append(draw_recipe(subject, choices, Scope()))
            own = [each for each in distinct(recipes) if selection.shard.holds(op.name, check.name, each.case.id)]
            if own:
                yield by_id(own)

    def _site(self, subject: Subject) -> Site | None:
        if self.backend.compiles or not subject.space.task.has_candidate:
            return None
        needs_gpu = self.placement.spare_gpu and subject.space.task.kernel_use.need.is_certain
        return Site("cuda" if needs_gpu else self.backend.device, self.setup.simulation_seconds)

    def standing(self, check: Check, recipe: Recipe) -> Standing:
        subject = _subject(recipe.op)
        return Standing(subject.axis(recipe) or "", subject.binds(recipe))

    def kernel_use(self, op: OpInfo) -> KernelUse | None:
        return _subject(op).space.task.kernel_use

    def takes_one_configuration(self, recipe: Recipe) -> bool:
        return SIZE in recipe.case.params or _subject(recipe.op).axis(recipe) not in (None, "sizes")
