"""Shrinking a call on a backend that compiles, where a batch of programs costs little more than one."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opwright.inputs.sample import Sample
from opwright.repro.shrink_passes import Labels, SamplePasses
from opwright.worker.batches import compile_in_batches, is_likely_to_raise, program_of
from opwright.worker.context import WorkerContext

_PROGRAMS_IN_A_BATCH = 12


class _Change(NamedTuple):
    labels: Labels
    #: They share a program, and differ in their values.
    candidates: Sequence[Sample]


def _key(sample: Sample, labels: Labels) -> Hashable:
    """A dimension's number means something else at another rank."""
    return tuple(labels.items()), tuple(spec.ndim for spec in sample.recipe.tensors)


@dataclass
class BatchedPass:
    """A pass for the reducer. It tries single changes in one batch, and proposes all that keep the failure at once."""

    context: WorkerContext
    simpler: SamplePasses
    fails: Callable[[Sample], bool]
    #: The failure is a wrong answer, so a program that does not compile cannot show it.
    needs_an_answer: bool
    #: Each change that cured the failure, with the program that it was tried on. It is not compiled for another.
    _cures: dict[Hashable, Hashable] = field(default_factory=dict)

    def prepare(self, samples: Sequence[Sample]) -> None:
        """Compile a program along with the first changes to it."""
        if samples:
            self._compile(samples, list(itertools.islice(self._changes(samples[0]), _PROGRAMS_IN_A_BATCH)))

    def __call__(self, sample: Sample) -> Iterator[Sample]:
        changes = self._changes(sample)
        while some := list(itertools.islice(changes, _PROGRAMS_IN_A_BATCH)):
            self._compile((), some)
            found, later_labels = self._failing(sample, some)
            if later_labels:
                self.prepare(together := list(self.simpler.with_labels(found[0], later_labels)))
                yield from together
            yield from found

    def _changes(self, sample: Sample) -> Iterator[_Change]:
        program = program_of(sample.recipe)
        for labels in self.simpler.changes_of_program(sample):
            if self._cures.get(_key(sample, labels), program) != program:
                continue
            candidates = list(self.simpler.with_labels(sample, labels))
            if candidates and not (self.needs_an_answer and self._would_raise(candidates[0])):
                yield _Change(labels, candidates)

    def _would_raise(self, sample: Sample) -> bool:
        return is_likely_to_raise(self.context, self.simpler.check, sample)

    def _compile(self, samples: Sequence[Sample], changes: Sequence[_Change]) -> None:
        firsts = (*samples[:1], *(change.candidates[0] for change in changes))
        compile_in_batches(self.context, [(self.simpler.check, each) for each in firsts])

    def _failing(self, sample: Sample, changes: Sequence[_Change]) -> tuple[list[Sample], Labels]:
        """For each draw, the first change that keeps the failure. Also the labels of all of those but the first."""
        found: list[Sample] = []
        taken: set[str] = set()
        later_labels: dict[str, str] = {}
        for labels, candidates in changes:
            if not taken.isdisjoint(labels):
                continue
            if (failing := next(filter(self.fails, candidates), None)) is None:
                # Other values need no compile, so they can always be tried again.
                if program_of(candidates[0].recipe) != program_of(sample.recipe):
                    self._cures[_key(sample, labels)] = program_of(sample.recipe)
                continue
            if found:
                later_labels |= labels
            found.append(failing)
            taken |= labels.keys()
        return found, later_labels
