"""All that is known of an example's integers, and the integers of another case."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from opwright.subjects.integers.indices import Indices, draw_indices
from opwright.subjects.integers.sequences import FORMS, RAGGED, Lengths, draw_lengths
from opwright.subjects.slots import Limit, Sizes, Slot


@dataclass
class Integers:
    #: The example's integer tensors by position, and all of its slots.
    examples: dict[int, torch.Tensor]
    slots: Sizes
    #: In the order in which they are drawn.
    family: list[Lengths] = field(default_factory=list)
    indices: dict[int, Indices] = field(default_factory=dict)
    #: Python integers by position: the longest of some sequences, a product of slots, and a bound on every length.
    maxima: dict[int, Lengths] = field(default_factory=dict)
    products: dict[int, Limit] = field(default_factory=dict)
    bounds: dict[int, int] = field(default_factory=dict)
    #: Why all of them, and so all sizes, stay as the example has them.
    doubt: str = ""

    @property
    def positions(self) -> set[int]:
        """The leaves that `draw` gives."""
        if self.doubt:
            return set(self.examples)
        return {*self.indices, *self.maxima, *self.products, *(k for each in self.family for k in each.inputs)}

    @property
    def limits(self) -> list[Limit]:
        capacities = [each.capacity for each in self.family if each.capacity]
        return [*capacities, *(each.limit for each in self.indices.values())]

    def _ceiling(self, lengths: Lengths, sizes: Sizes) -> int:
        limit = lengths.total or lengths.capacity
        return min([limit.at(sizes) if limit else 2**31, *self.bounds.values()])

    def _ceiling_for_pages(self, lengths: Lengths, sizes: Sizes) -> int:
        """With distinct pages, each sequence can count on only its share of them."""
        ceilings = [self._ceiling(lengths, sizes)]
        for each in self.indices.values():
            if each.paging and each.paging.lengths is lengths and each.distinct == "throughout":
                share = (each.limit.at(sizes) - each.lowest) // max(lengths.number(sizes), 1)
                ceilings.append(share * sizes[each.paging.page_size])
        return min(ceilings)

    def lengths(self, changed: Sizes, pattern: str, seed: int) -> list[list[int]] | None:
        """For each member of the family, or None if the example's own will do. Raises `Rejected`."""
        sizes = {**self.slots, **changed}
        touched = {
            slot for each in self.indices.values() if each.paging for slot in (*each.limit.slots, each.paging.page_size)
        }
        is_same = all(each.fits(sizes, self._ceiling(each, sizes)) for each in self.family)
        is_same &= all(each.capacity.at(sizes) == each.capacity.at(self.slots) for each in self.family if each.capacity)
        if not self.family or (is_same and not pattern and touched.isdisjoint(changed)):
            return None
        ceilings = [self._ceiling_for_pages(each, sizes) for each in self.family]
        return draw_lengths(self.family, sizes, ceilings, pattern or RAGGED, random.Random(seed))

    def draw(
        self, changed: Sizes, seed: int, *, redraws: bool = False, lengths: str = "", indices: str = ""
    ) -> dict[int, Any]:
        """The leaves at these sizes, with lengths and indices of these patterns. Raises `Rejected` if none fit."""
        if self.doubt:
            return dict(self.examples)
        sizes, drawn = {**self.slots, **changed}, self.lengths(changed, lengths, seed)
        vectors = dict(zip(map(id, self.family), drawn or (each.example for each in self.family), strict=True))
        leaves: dict[int, Any] = {k: product.at(sizes) for k, product in self.products.items()}
        leaves |= {k: max(vectors[id(each)]) for k, each in self.maxima.items()}
        for member in self.family:
            for k, form in member.inputs.items():
                leaves[k] = torch.tensor(FORMS[form](vectors[id(member)])).view(self._shape(k, sizes))
        is_new = redraws or bool(indices) or drawn is not None
        is_new |= any(self._shape(k, sizes) != self.examples[k].shape for k in self.indices)
        is_new |= any(each.limit.at(sizes) != each.limit.at(self.slots) for each in self.indices.values())
        if not is_new:
            return leaves | {k: self.examples[k] for k in self.indices}
        generator = torch.Generator().manual_seed(seed)
        for k, each in self.indices.items():
            paging, pages = each.paging, None
            if paging:
                pages = [-(-length // sizes[paging.page_size]) for length in vectors[id(paging.lengths)]]
            other = next((leaves[j] for j in (each.apart_from, each.paired_with) if j is not None), None)
            pattern = indices if indices in each.patterns else ""
            leaves[k] = draw_indices(
                each, self._shape(k, sizes), each.limit.at(sizes), generator, pattern, pages, other
            )
        return leaves

    def _shape(self, position: int, sizes: Sizes) -> tuple[int, ...]:
        return tuple(sizes[Slot("tensor", position, dim)] for dim in range(self.examples[position].ndim))

    def shortfalls(self, changed: Sizes) -> Iterator[tuple[Slot, int]]:
        """Slots that are too small beside these sizes, each with a size that would do."""
        sizes = {**self.slots, **changed}
        for each in self.family:
            if each.total and each.total.at(sizes) < each.number(sizes):
                yield each.total.products[0][0], 3 * each.number(sizes) + 1
        for k, indices in self.indices.items():
            shape, limit = self._shape(k, sizes), indices.limit.at(sizes)
            if not indices.distinct or (shape == self.examples[k].shape and limit >= indices.limit.at(self.slots)):
                continue
            needed = math.prod(shape if indices.distinct == "throughout" else shape[-1:]) + indices.lowest
            needed *= 1 if indices.apart_from is None else 2
            if 0 < limit < needed:
                first = indices.limit.products[0][0]
                yield first, -(-sizes[first] * needed // limit)

    def described(self) -> Iterator[str]:
        for each in self.family:
            for k, form in each.inputs.items():
                if each.total:
                    yield f"x{k} holds the {form} of sequences that fill {each.total}"
                elif each.capacity:
                    yield f"x{k} holds the {form} of sequences of at most {each.capacity}"
                else:
                    yield f"x{k} holds {form} that follow from the others"
        for k, indices in self.indices.items():
            traits = [f"distinct {indices.distinct}"] if indices.distinct else []
            if indices.is_sorted:
                traits.append("sorted")
            if indices.sentinel is not None:
                traits.append(f"with {indices.sentinel} for none")
            yield ", ".join([f"x{k} holds {'pages' if indices.paging else 'indices'} below {indices.limit}", *traits])
        yield from (f"x{k} is the longest length" for k in self.maxima)
        yield from (f"x{k} is {product}" for k, product in self.products.items())
        yield from (f"x{k} may bound every length" for k in self.bounds)
