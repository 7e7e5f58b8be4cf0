"""How far one of an example's integers can go, and whether it is an index or a length, by how the reference uses it."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import torch

from opwright.subjects.probing import Probe, repeated
from opwright.subjects.slots import Extent, Limit, Sizes, Slot


class Reach(NamedTuple):
    #: An index stays below its limit, and a length may equal it.
    use: Literal["index", "length"]
    limit: Limit


def products_beside(probe: Probe, position: int) -> dict[int, Limit]:
    """By value: each slot, neighbouring dimensions of a tensor, and a table's width times the size of a page."""
    slots = [slot for slot in probe.slots if slot.kind == "init" or slot.position != position]
    tensors = [slot for slot in slots if slot.kind == "tensor"]
    products: list[tuple[Slot, ...]] = [(slot,) for slot in slots]
    products += [pair for pair in itertools.pairwise(tensors) if pair[0].position == pair[1].position]
    widths = [slot for slot in tensors if slot.dim == 1 and not probe.tensors[slot.position].is_floating_point()]
    products += [(width, slot) for width in widths for slot in slots if slot[:2] != width[:2]]
    by_value = defaultdict(list)
    for product in products:
        sizes = [probe.slots[slot] for slot in product]
        if len(product) == 1 or min(sizes) > 1:
            by_value[sizes[0] * (sizes[1] if sizes[1:] else 1)].append(product)
    return {value: Limit(tuple(by_value[value])) for value in sorted(by_value)}


class Entry:
    """One element of an integer input, and the reference's answers when it alone is changed."""

    def __init__(self, probe: Probe, position: int) -> None:
        self._probe, self._position, self._example = probe, position, probe.tensors[position]
        live = (self._example.flatten() >= 0).nonzero().flatten()
        # The last count has no others after it to move, and the first entry of a table is always in use.
        self._place = int(live[-1 if self._example.ndim == 1 else 0])
        self.value = int(self._example.flatten()[self._place])
        self.answer = cache(self.answer_at)

    def answer_at(self, value: int, sizes: Sizes | None = None) -> bytes | None:
        if value > torch.iinfo(self._example.dtype).max:
            return None
        values = self._example.flatten().clone()
        values[self._place] = value
        shape = self._probe.shape(self._position, sizes or {})
        return self._probe.answer({self._position: repeated(values.view(self._example.shape), shape)}, sizes)

    def reach(self) -> Reach | None:
        most = int(self._example.max())
        candidates = [each for each in products_beside(self._probe, self._position).items() if each[0] >= most]
        candidates = candidates[: self._probe.allowance // 4]
        for value, limit in candidates:
            if self.answer(value) is None:
                return Reach("index", limit) if value > most and self.answer(value - 1) is not None else None
            if self.answer(value + 1) is None or self.answer(value + 1) == self.answer(value) != self.answer(value - 1):
                # Past its limit, an index that is only compared matches nothing, just as -1 does.
                if value > most and self.answer(value + 1) == self.answer(value) == self.answer(-1):
                    return Reach("index", limit)
                if self.answer(value + 1) is None and any(each == value + 1 for each, _ in candidates):
                    continue
                return Reach("length", limit)
        if self._example.ndim == 1 and int(self._example.min()) >= 0:
            for value, limit in candidates:
                if read := [each for each in limit.products if self._reads_up_to(each, value)]:
                    return Reach("length", Limit(tuple(read)))
        return None

    def _reads_up_to(self, product: Sequence[Slot], value: int) -> bool:
        """Whether the last place along a dimension counts only at the full length. A mean still moves past that."""
        slot, probe = product[0], self._probe
        if len(product) > 1 or slot.kind != "tensor" or not probe.tensors[slot.position].is_floating_point():
            return False
        changed = probe.tensors[slot.position].float().clone()
        changed.narrow(slot.dim, -1, 1).add_(3)

        def counts(length: int) -> bool:
            lengths = {self._position: torch.full_like(self._example, length)}
            return probe.answer(lengths) != probe.answer({**lengths, slot.position: changed})

        return value > 1 and counts(value) and not counts(value - 1)

    def narrowed(self, reach: Reach, extents: Sequence[Extent]) -> Limit:
        """Without the products that only happen to be equal: the limit does not move when they grow."""
        limit, value = reach.limit, reach.limit.at(self._probe.slots)
        if len(limit.products) == 1:
            return limit
        last = value - 1 if reach.use == "index" else value

        @cache
        def moves_with(slot: Slot) -> bool:
            extent = next((each for each in extents if slot in each.slots), None)
            if extent is None:
                return False
            sizes = extent.sizes(2 * extent.size)
            answers = [self.answer_at(last + step, sizes) for step in (1, 2)]
            return None not in answers and (self.answer(last + 1) is None or answers[0] != answers[1])

        kept = tuple(product for product in limit.products if all(map(moves_with, product)))
        return replace(limit, products=kept or limit.products)
