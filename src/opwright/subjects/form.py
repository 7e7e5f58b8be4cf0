"""The form that every case keeps of its example: which sizes vary together, and what its integers mean."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import torch

from opwright.core.errors import some_of
from opwright.inputs.choices import Rejected
from opwright.subjects.domains import ValueDomain
from opwright.subjects.extents import Evidence, ExtentFinder, Shapes
from opwright.subjects.integers.recognition import Recognition
from opwright.subjects.integers.structure import Integers
from opwright.subjects.probing import Accepted, Probe, repeated
from opwright.subjects.slots import Extent, Sizes, Slot

#: What a case may cost with one extent at its full length, in elements.
_MOST_AT_FULL_LENGTH = 6_000_000


class Form:
    def __init__(
        self, probe: Probe, *, has_candidate: bool, is_generated: bool, is_fixed: Callable[[Slot], bool]
    ) -> None:
        """The integers of a generated program mean nothing, and its operators may not check them."""
        self._probe, self._has_candidate, self._is_generated = probe, has_candidate, is_generated
        self._is_fixed = is_fixed
        self._answers: dict[tuple[Any, ...], Accepted | None] = {}
        self._doubtful_ones: list[Slot] = []

    @cached_property
    def _found(self) -> tuple[Integers, dict[str, Extent]]:
        probe = self._probe
        most_probes = max(len(set(probe.slots.values())), probe.allowance)
        if self._is_generated:
            integers = Integers({}, probe.slots)
            finder = ExtentFinder(Evidence(probe.slots, lambda sizes: self._shapes(integers, sizes), most_probes))
            return integers, _named(finder.find())
        recognition = Recognition(probe, has_candidate=self._has_candidate)
        if (integers := recognition.integers).doubt:
            return integers, {}
        evidence = Evidence(
            probe.slots,
            lambda sizes: self._shapes(integers, sizes),
            most_probes,
            lambda sizes: self._ignores_surplus(integers, sizes),
            probe.ignores,
            list(recognition.groups()),
            recognition.surpluses,
            recognition.capacities,
            integers.examples.keys(),
            set(recognition.fixed()),
        )
        extents = (finder := ExtentFinder(evidence)).find()
        self._doubtful_ones = finder.doubtful
        self._answers.clear()
        return recognition.settle(extents), _named(
            [each for each in extents if not any(map(self._is_fixed, each.slots))]
        )

    @property
    def integers(self) -> Integers:
        return self._found[0]

    @property
    def extents(self) -> dict[str, Extent]:
        return self._found[1]

    def _grown(self, integers: Integers, sizes: Sizes) -> dict[int, Any]:
        """The example's indices and lengths still hold where sizes only grow. Offsets have to end elsewhere."""
        changed = {**self._probe.slots, **sizes}
        is_same = all(each.fits(changed, 2**62) for each in integers.family if each.total)
        if is_same:
            return {k: product.at(changed) for k, product in integers.products.items()}
        return integers.draw(sizes, 0)

    def _asked_for_growth(self, integers: Integers, sizes: Sizes) -> Accepted | None:
        if (key := tuple(sorted(sizes.items()))) not in self._answers:
            try:
                self._answers[key] = (
                    self._probe.ask(sizes, self._grown(integers, sizes)) if self._is_square(sizes) else None
                )
            except (Rejected, RuntimeError):
                self._answers[key] = None
        return self._answers[key]

    def _shapes(self, integers: Integers, sizes: Sizes) -> Shapes | None:
        return (found := self._asked_for_growth(integers, sizes)) and found.shapes  # type: ignore[return-value]

    def _ignores_surplus(self, integers: Integers, sizes: Sizes) -> bool:
        probe, found = self._probe, self._asked_for_growth(integers, sizes)
        if not self._has_candidate or found is None or found.digest != probe.own_answer:
            return False
        # A maximum or a mean is the same over repeated values, so the surplus is given others.
        leaves = self._grown(integers, sizes)
        for k, example in probe.tensors.items():
            if (shape := probe.shape(k, sizes)) != example.shape and k not in leaves:
                grown = repeated(example, shape)
                leaves[k] = torch.full_like(grown, torch.nan) if grown.is_floating_point() else torch.zeros_like(grown)
                leaves[k][tuple(map(slice, example.shape))] = example
        return probe.answer(leaves, sizes) == probe.own_answer

    @cached_property
    def _symmetric(self) -> list[int]:
        return [k for k, each in self._probe.tensors.items() if ValueDomain.is_symmetric(each)]

    def _is_square(self, sizes: Sizes) -> bool:
        return all(len({*self._probe.shape(k, sizes)[-2:]}) == 1 for k in self._symmetric)

    def sizes_for(self, chosen: Mapping[str, int]) -> dict[Slot, int]:
        """The slots that differ from the example's. One that is not chosen grows to hold the indices, if it has to."""
        changed = {name: size for name, size in chosen.items() if size != self.extents[name].size}
        sizes = {slot: own for name, size in changed.items() for slot, own in self.extents[name].sizes(size).items()}
        for slot, needed in list(self.integers.shortfalls(sizes)) if sizes else ():
            extent = next((each for each in self.extents.values() if slot in each.slots), None)
            if extent and slot not in sizes and slot not in extent.ratios:
                sizes |= extent.sizes(needed)
        return sizes

    def _integers_at(self, sizes: Sizes) -> dict[int, Any] | None:
        is_short = any(
            each.only_grows and sizes.get(each.slots[0], each.size) < each.size for each in self.extents.values()
        )
        if (
            is_short
            or not self._is_square(sizes)
            or any(self.integers.shortfalls(sizes))
            or min(sizes.values(), default=0) < 0
        ):
            return None
        try:
            return self.integers.draw(sizes, 0)
        except Rejected:
            return None

    def is_possible(self, sizes: Sizes) -> bool:
        """Whether the integers can keep their structure. The reference is not asked."""
        return self._integers_at(sizes) is not None

    def accepted(
        self, sizes: Sizes, scalars: Mapping[int, Any] | None = None, *, is_long: bool = False
    ) -> Accepted | None:
        """None if the reference refuses these sizes and scalars, or they cost too much."""
        most = max(self._probe.most_elements, _MOST_AT_FULL_LENGTH if is_long else 0)
        key = (most, *sorted(sizes.items()), *(scalars or {}).items())
        _ = self._found
        if key not in self._answers:
            leaves = self._integers_at(sizes) if 2 * self._probe.elements(sizes) <= most else None
            self._answers[key] = None
            if leaves is not None:
                leaves = self._other_integers(sizes, leaves) | dict(scalars or {})
                self._answers[key] = self._probe.ask(sizes, leaves, most_elements=most)
        return self._answers[key]

    def _other_integers(self, sizes: Sizes, leaves: dict[int, Any]) -> dict[int, Any]:
        for k in self._probe.tensors.keys() - leaves.keys():
            if (limit := self.index_limit(k, sizes)) is not None:
                values = repeated(self._probe.tensors[k], self._probe.shape(k, sizes))
                leaves[k] = torch.where(values >= limit, values % max(limit, 1), values)
        return leaves

    def index_limit(self, position: int, sizes: Sizes) -> int | None:
        """Integers of unknown use may be indices into any extent that is above them all, and must shrink with it."""
        example = self._probe.tensors[position]
        if example.is_floating_point() or example.is_complex() or example.dtype == torch.bool or not example.numel():
            return None
        others = (slot for slot in sizes if slot.kind != "tensor" or slot.position != position)
        most = int(example.max())
        return min((sizes[slot] for slot in others if self._probe.slots[slot] > most >= sizes[slot]), default=None)

    @cached_property
    def ignored_numbers(self) -> list[int]:
        """The positions of Python integers that only the candidate uses. What they may be is its own affair."""
        probe, known = self._probe, self._numbers_in_structure
        numbers = (k for k, leaf in enumerate(probe.leaves) if type(leaf) is int and k not in known)
        return [k for k in numbers if self._has_candidate and probe.ignores(k)]

    @property
    def _numbers_in_structure(self) -> set[int]:
        sizes = {slot.position for extent in self.extents.values() for slot in extent.slots if slot.kind == "argument"}
        return {*sizes, *self.integers.positions, *self.integers.bounds}

    @property
    def settled_numbers(self) -> set[int]:
        """The positions of the Python integers that are not to be varied by themselves."""
        limits = {slot.position for each in self.integers.limits for slot in each.slots if slot.kind == "argument"}
        if self.integers.doubt:
            limits = {k for k, leaf in enumerate(self._probe.leaves) if type(leaf) is int}
        return {*self._numbers_in_structure, *self.ignored_numbers, *limits}

    def described(self) -> Iterator[str]:
        yield from self.integers.described()
        for name, extent in self.extents.items():
            yield from (f"{slot} is {name} / {ratio}" for slot, ratio in extent.ratios.items())

    def limits(self) -> Iterator[str]:
        if doubt := self.integers.doubt:
            yield f"the integers and sizes stay the example's, since {doubt}. `draw_inputs` can say how they vary"
            return
        if self._doubtful_ones:
            names = some_of(list(map(str, self._doubtful_ones)))
            yield f"{names} stays 1, since some input may be meant to broadcast along it"
        if self.ignored_numbers:
            names = some_of([f"x{k}" for k in self.ignored_numbers])
            yield f"never tried with another {names}, which the reference makes no use of"


def _named(extents: list[Extent]) -> dict[str, Extent]:
    """Each after its first slot."""
    named = {}
    for extent in extents:
        first = extent.slots[0]
        named[f"x{first.position}.sequences" if first in extent.surpluses else str(first)] = extent
    return named
