"""Recognising what an example's integers are, by their values and by how the reference uses them."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import torch

from opwright.core.errors import some_of
from opwright.subjects.integers.indices import Indices, Paging
from opwright.subjects.integers.limits import Entry, Reach, products_beside
from opwright.subjects.integers.sequences import FORMS, Lengths
from opwright.subjects.integers.structure import Integers
from opwright.subjects.probing import Probe
from opwright.subjects.slots import Extent, Limit, Slot

#: Narrower ones hold data, such as quantized weights.
_INDEX_TYPES = (torch.int16, torch.int32, torch.int64)
_ONE_FOR_EACH_TOKEN = ("sequence numbers", "positions")


def _rises(values: Sequence[int]) -> bool:
    """Sorted ids mostly repeat, and offsets mostly do not."""
    steps = [b - a for a, b in itertools.pairwise(values)]
    return bool(steps) and min(steps) >= 0 and 2 * sum(map(bool, steps)) > len(steps)


def _steps(values: Sequence[int]) -> tuple[int, ...]:
    return tuple(b - a for a, b in itertools.pairwise(values))


def _is_distinct(values: torch.Tensor) -> bool:
    return len(values.unique()) == values.numel()


class Recognition:
    """First `integers` is good enough to find the extents with. `settle` then completes it."""

    def __init__(self, probe: Probe, *, has_candidate: bool) -> None:
        self._probe, self._has_candidate = probe, has_candidate
        examples = {k: each for k, each in probe.tensors.items() if each.dtype in _INDEX_TYPES and each.numel()}
        self.integers = Integers(examples, probe.slots)
        self._entries = {k: Entry(probe, k) for k, each in examples.items() if each.max() >= 0}
        self._reaches: dict[int, Reach] = {}
        if probe.allowance >= 4:
            self._recognise()

    @property
    def _unknown(self) -> list[int]:
        return sorted(self._entries.keys() - self.integers.positions - self._reaches.keys())

    def _vector(self, position: int) -> list[int] | None:
        example = self.integers.examples[position]
        return example.tolist() if example.ndim == 1 and example.min() >= 0 else None

    def _recognise(self) -> None:
        integers = self.integers
        for k in self._unknown:
            self._as_partition(k)
        for k in self._unknown:
            if not self._as_other_form(k) and (reach := self._entries[k].reach()):
                self._as_reaching(k, reach)
        for k in self._unknown:
            self._as_counts(k)
        for k in [*self._unknown, *self._reaches]:
            if k not in integers.positions and self._as_other_form(k):
                self._reaches.pop(k, None)
        for k in self._unknown:
            self._as_sum(k)
        integers.family.sort(key=lambda each: (bool(each.terms), each.total is None, sum(each.example)))
        self._recognise_numbers()
        if doubt := self._doubt():
            self.integers, self._reaches = Integers(integers.examples, integers.slots, doubt=doubt), {}

    def _total(self, position: int, value: int) -> Limit | None:
        slots = [slot for slot, size in self._probe.slots.items() if size == value and slot[:2] != ("tensor", position)]
        slots.sort(key=lambda slot: slot.kind != "tensor")
        return (
            Limit(tuple((slot,) for slot in slots if slot.kind != "init"))
            if slots and slots[0].kind == "tensor"
            else None
        )

    def _add(self, position: int, form: str, lengths: Sequence[int], **limits: Limit) -> None:
        count = Slot("tensor", position), int(form == "offsets")
        self.integers.family.append(Lengths(tuple(lengths), count, inputs={position: form}, **limits))  # type: ignore[arg-type]

    def _as_partition(self, position: int) -> None:
        values = self._vector(position)
        if not values or self._as_other_form(position) or not (total := self._total(position, values[-1])):
            return
        if values[0] == 0 and _rises(values):
            self._add(position, "offsets", _steps(values), total=total)
        elif len(values) > 1 and _rises(values) and not self._has_row_for_each(len(values), total):
            self._add(position, "ends", _steps([0, *values]), total=total)

    def _has_row_for_each(self, count: int, limit: Limit) -> bool:
        """Lengths may rise to their capacity too, but then each sequence has a row of its own."""
        slots = (slot for slot in limit.slots if slot.kind == "tensor")
        return any(count in self._probe.tensors[slot.position].shape[: slot.dim] for slot in slots) and not any(
            slot.kind == "tensor" and slot.dim == 0 for slot in limit.slots
        )

    def _as_other_form(self, position: int) -> bool:
        values = self.integers.examples[position].flatten().tolist()
        for lengths, (form, make) in itertools.product(self.integers.family, FORMS.items()):
            is_too_long = form in _ONE_FOR_EACH_TOKEN and (not lengths.total or sum(lengths.example) != len(values))
            # One sequence starts at 0, and so does any lone index.
            if not is_too_long and any(values) and make(lengths.example) == values:
                lengths.inputs[position] = form
                return True
        return False

    def _as_reaching(self, position: int, reach: Reach) -> None:
        values, value = self._vector(position), reach.limit.at(self._probe.slots)
        if reach.use == "index":
            self._reaches[position] = reach
        elif (
            values and len(values) > 1 and values[0] == 0 and _rises(values) and (total := self._total(position, value))
        ):
            self._add(position, "starts", _steps([*values, value]), total=total)
        elif values and not (values[:-1] and values[-1] == value and self._total(position, sum(values))):
            # Otherwise they are counts, whose last cannot grow either.
            self._reaches[position] = reach
            self._add(position, "lengths", values, capacity=reach.limit)

    def _as_counts(self, position: int) -> None:
        values, entry = self._vector(position), self._entries[position]
        if not values or self._as_other_form(position) or not (total := self._total(position, sum(values))):
            return
        if entry.answer(entry.value + 1) in (None, self._probe.own_answer):
            self._add(position, "lengths", values, total=total)

    def _as_sum(self, position: int) -> None:
        """As the whole length is the cached tokens and the new ones."""
        values, family = self._vector(position), list(self.integers.family)
        for (first, second), sign in itertools.product(itertools.permutations(family, 2), (1, -1)):
            if values == [a + sign * b for a, b in zip(first.example, second.example, strict=False)]:
                self._add(position, "lengths", values or [])
                self.integers.family[-1].terms = [(1, first), (sign, second)]
                return

    def _recognise_numbers(self) -> None:
        integers, probe = self.integers, self._probe
        sizes = {size for slot, size in probe.slots.items() if slot.kind == "tensor"}
        for k, value in enumerate(probe.leaves):
            if type(value) is not int or value < 1:
                continue
            longest = [each for each in integers.family if max(each.example) == value]
            if longest and (value > 1 or probe.ignores(k)):
                integers.maxima[k] = longest[0]
            elif value in sizes or not self._has_candidate:
                continue
            elif (product := self._product(value)) and probe.ignores(k):
                integers.products[k] = product
            elif integers.family and all(max(each.example) < value for each in integers.family) and probe.ignores(k):
                integers.bounds[k] = value

    def _product(self, value: int) -> Limit | None:
        """Neighbouring dimensions of a tensor, such as all of them."""
        for k, tensor in self._probe.tensors.items():
            spans = sorted(itertools.combinations(range(tensor.ndim + 1), 2), key=lambda span: span[0] - span[1])
            for start, end in spans:
                if end - start > 1 and tensor.shape[start:end].numel() == value:
                    return Limit((tuple(Slot("tensor", k, dim) for dim in range(start, end)),))
        return None

    def _doubt(self) -> str:
        """An integer input that is not understood may be tied to the others in any way."""
        integers, unknown = self.integers, self._unknown
        if ignored := [f"x{k}" for k in unknown if self._has_candidate and self._probe.ignores(k)]:
            return f"the reference makes no use of {some_of(ignored)}"
        counts = {len(each.example) + more for each in integers.family for more in (0, 1)}
        for k in unknown:
            if not (values := self._vector(k)) or len(values) < 2 or max(values) < 2:
                continue
            entry, others = self._entries[k], (each for j, each in integers.examples.items() if j != k and each.ndim)
            has_peers = len(values) in counts or any(len(values) - len(each) in (-1, 0, 1) for each in others)
            is_offsets = values[0] == 0 and _rises(values) and values != list(range(len(values)))
            beyond = 2 * max([*values, *products_beside(self._probe, k)])
            is_cut_off = entry.answer(beyond) is not None and entry.answer(beyond) == entry.answer(beyond + 1)
            if is_offsets or len(values) in counts or (has_peers and is_cut_off):
                return f"it is not clear what x{k} holds"
        for a, b, c in itertools.permutations([each for each in integers.family if not each.terms], 3):
            if c.example == tuple(map(sum, zip(a.example, b.example, strict=False))):
                return f"x{next(iter(c.inputs))} is the sum of other lengths, and each has a limit of its own"
        return ""

    # For finding the extents

    def groups(self) -> Iterator[Collection[Slot]]:
        """Slots that vary together."""
        integers, sizes = self.integers, self._probe.slots
        for lengths in integers.family:
            if lengths.total:
                yield lengths.total.slots
            rows = (Slot("tensor", k) for k, each in integers.examples.items() if each.ndim)
            yield [slot for slot in rows if sizes[slot] - self.surpluses.get(slot, 0) == len(lengths.example)]
        for reach in self._reaches.values():
            twins = defaultdict(list)
            for slot in (each for each in reach.limit.slots if each.kind == "tensor"):
                twins[self._probe.tensors[slot.position].shape, slot.dim].append(slot)
            yield from twins.values()

    @property
    def surpluses(self) -> dict[Slot, int]:
        forms = (pair for lengths in self.integers.family for pair in lengths.inputs.items())
        return {Slot("tensor", k): 1 for k, form in forms if form == "offsets"}

    @property
    def capacities(self) -> set[Slot]:
        return {slot for reach in self._reaches.values() for slot in reach.limit.slots}

    def fixed(self) -> Iterator[Slot]:
        """Numbers that follow from others, and the batch of 1 that packed sequences lie in."""
        integers = self.integers
        yield from (Slot("argument", k) for k in (*integers.maxima, *integers.products, *integers.bounds))
        for total in (slot for each in integers.family if each.total for slot in each.total.slots):
            before = (Slot("tensor", total.position, dim) for dim in range(total.dim))
            yield from (slot for slot in before if self._probe.slots[slot] == 1)

    def settle(self, extents: Sequence[Extent]) -> Integers:
        integers = self.integers
        limits = {k: self._entries[k].narrowed(reach, extents) for k, reach in self._reaches.items()}
        for lengths in (each for each in integers.family if each.capacity):
            lengths.capacity = next(limits[k] for k in lengths.inputs if k in limits)
        for k in sorted(k for k, reach in self._reaches.items() if reach.use == "index"):
            if indices := self._indices(k, limits[k]):
                integers.indices[k] = self._beside_earlier(k, indices)
        return integers

    def _paging(self, position: int) -> Paging | None:
        width = Slot("tensor", position, 1)
        for lengths in self.integers.family:
            for product in lengths.capacity.products if lengths.capacity else ():
                if len(product) == 2 and product[0] == width and self.integers.examples[position].ndim == 2:
                    is_own = len(lengths.example) == len(self.integers.examples[position])
                    return Paging(lengths, product[1]) if is_own else None
        return None

    def _indices(self, position: int, limit: Limit) -> Indices | None:
        example = self.integers.examples[position]
        rows = example.reshape(-1, example.shape[-1] if example.ndim else 1)
        live, paging = rows >= 0, self._paging(position)
        if paging:
            size = self._probe.slots[paging.page_size]
            used = torch.arange(rows.shape[1]) * size < torch.tensor(paging.lengths.example)[:, None]
            is_padded = len(rows[~used].unique()) == 1 and rows[~used][0] <= 0
            live = used if is_padded else live
        if len(sentinels := rows[~live].unique()) > 1:
            return None
        values, indices = rows[live], Indices(limit, paging=paging)
        if len(sentinels):
            indices.sentinel, indices.sentinels_trail = int(sentinels), bool((live[:, 1:] <= live[:, :-1]).all())
            indices.lowest = int(indices.sentinel == 0 and values.min() > 0)
        # A single slot shows nothing, but several may have to be distinct.
        if _is_distinct(values):
            indices.distinct = "throughout"
        elif min(rows.shape) > 1 and all(_is_distinct(row[own]) for row, own in zip(rows, live, strict=True)):
            indices.distinct = "in each row"
        # A plain count is what an example has for want of anything better.
        is_count = bool((values.diff() == 1).all())
        is_sorted = bool((rows.cummax(1).values == rows)[live].all()) and int(live.sum()) > len(rows) + 1
        indices.is_sorted = is_sorted and not (is_count or paging)
        return indices

    def _beside_earlier(self, position: int, indices: Indices) -> Indices:
        example, sizes = self.integers.examples[position], self._probe.slots
        for k, other in self.integers.indices.items():
            theirs = self.integers.examples[k]
            if indices.sentinel is not None or other.sentinel is not None or indices.paging or indices.is_sorted:
                continue
            are_distinct = indices.distinct == other.distinct == "throughout"
            if (
                are_distinct
                and other.limit.at(sizes) == indices.limit.at(sizes)
                and not torch.isin(example, theirs).any()
            ):
                return replace(indices, apart_from=k)
            may_pair = theirs.shape == example.shape and not (indices.distinct or other.distinct)
            if may_pair and _is_distinct(theirs.long() * indices.limit.at(sizes) + example):
                return replace(indices, paired_with=k)
        return indices
