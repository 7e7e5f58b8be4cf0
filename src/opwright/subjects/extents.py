"""Finding which sizes must vary together, by asking the reference. Two that are merely equal can then vary apart."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opwright.subjects.slots import Extent, Sizes, Slot

Shapes = Sequence[tuple[int, ...]]
#: A smaller number among the arguments is more likely an option than a size.
_LEAST_SIZE_ARGUMENT = 6


@dataclass
class Evidence:
    """What the reference and the example's integers show. The questions are about other sizes in some slots."""

    sizes: Sizes
    #: The shapes of the outputs and parameters, or None if the sizes are refused.
    shapes: Callable[[Sizes], Shapes | None]
    most_probes: int
    #: Whether the answer stays the example's, whatever the added elements hold.
    ignores_surplus: Callable[[Sizes], bool] = lambda sizes: False
    ignores_argument: Callable[[int], bool] = lambda position: False
    #: Slots that are known to vary together, and those that hold one more than their number, as offsets do.
    groups: Sequence[Collection[Slot]] = ()
    surpluses: Mapping[Slot, int] = field(default_factory=dict)
    #: The slots that some index or length may reach to the end of.
    capacities: Collection[Slot] = ()
    #: The positions of the integer tensors, and the slots that keep their size.
    integers: Collection[int] = ()
    fixed: Collection[Slot] = ()


def _subsets(slots: Sequence[Slot]) -> Iterator[tuple[Slot, ...]]:
    """The likeliest first."""
    yield from itertools.combinations(slots, 1)
    yield from itertools.combinations(slots, 2)
    by_dim = defaultdict(list)
    for slot in slots:
        by_dim[slot.dim if slot.kind == "tensor" else -1].append(slot)
    yield from (tuple(each) for each in by_dim.values())
    yield from (tuple(each + by_dim[-1]) for dim, each in list(by_dim.items()) if dim >= 0 and -1 in by_dim)
    yield tuple(slots)
    yield tuple(slot for slot in slots if slot.kind == "tensor")
    yield from itertools.combinations(slots, 3)


def _has_tensor(slots: Iterable[Slot]) -> bool:
    return any(slot.kind == "tensor" for slot in slots)


def _ratios(large: int, small: int) -> Iterator[int]:
    """What the one may have been divided by to give the other."""
    if not large % small:
        yield large // small
    else:
        yield from (2**bits for bits in range(1, 11) if -(-large // 2**bits) == small > 1)


class ExtentFinder:
    """Most questions double some slots, since that keeps any divisibility that is needed."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._further_probes = evidence, evidence.most_probes
        self._size = {
            slot: size - evidence.surpluses.get(slot, 0)
            for slot, size in evidence.sizes.items()
            if slot not in evidence.fixed
        }
        self._found: list[Extent] = []
        self._with_surplus: set[Slot] = set()
        #: Extents of 1 that were left so, since some input may be meant to broadcast along them.
        self.doubtful: list[Slot] = []

    def find(self) -> list[Extent]:
        by_size = self._free_by_size()
        for size, slots in by_size.items():
            if size != 1:
                self._find_equal(size, slots, self._evidence.most_probes // len(by_size))
        self._place_those_with_surplus()
        self._find_ratios()
        self._find_followers()
        self._find_ones()
        self._tie_numbers()
        ordered = (replace(each, slots=tuple(sorted(each.slots, key=_plainest(each)))) for each in self._found)
        return sorted(ordered, key=lambda extent: [(slot.kind != "tensor", slot) for slot in extent.slots])

    def _free_by_size(self) -> dict[int, list[Slot]]:
        taken, by_size = {slot for extent in self._found for slot in extent.slots}, defaultdict(list)
        for slot, size in self._size.items():
            if slot not in taken:
                by_size[size].append(slot)
        return dict(sorted(by_size.items(), reverse=True))

    def _extent(self, slots: Collection[Slot]) -> Extent:
        """Of these slots, which have one size, and of all that are known to vary with them."""
        whole = dict.fromkeys(slots)
        for group in [*self._evidence.groups] * 2:
            if not whole.keys().isdisjoint(group):
                whole |= dict.fromkeys(slot for slot in group if slot in self._size)
        surpluses = {slot: more for slot, more in self._evidence.surpluses.items() if slot in whole}
        return Extent(tuple(whole), self._size[next(iter(whole))], surpluses=surpluses)

    def _accepts(self, sizes: Sizes) -> bool:
        self._further_probes -= 1
        return self._further_probes >= 0 and self._evidence.shapes(sizes) is not None

    def _is_free(self, extent: Extent) -> bool:
        return not any(slot in each.slots for each in self._found for slot in extent.slots)

    def _find_equal(self, size: int, slots: list[Slot], allowance: int) -> None:
        evidence, tried = self._evidence, set[frozenset[Slot]]()
        # If the model is too costly to try many, the likeliest is that equal extents must all agree.
        likeliest = [tuple(slots)] if allowance < len(slots) else []
        for extent in map(self._extent, filter(None, itertools.chain(likeliest, _subsets(slots)))):
            has_tensor, key = _has_tensor(extent.slots), frozenset(extent.slots)
            may_be_size = has_tensor or (size >= _LEAST_SIZE_ARGUMENT and all(slot.kind == "init" for slot in key))
            if not (may_be_size and self._is_free(extent)) or key in tried or (not size and len(key) > 1):
                continue
            if len(tried) >= allowance:
                return
            tried.add(key)
            if (shapes := evidence.shapes(doubled := extent.sizes(2 * size or 2))) is None:
                continue
            if has_tensor and evidence.ignores_surplus(doubled):
                self._with_surplus |= key
            elif has_tensor or _shows_in_shapes(evidence.shapes({}), shapes, size):
                self._found.append(extent)

    def _join(self, extent: Extent) -> bool:
        """Make one extent of this and those of its size, if there are any and the reference allows."""
        peers = [each for each in self._found if each.size == extent.size and _has_tensor(each.slots)]
        for peer in peers:
            extent = peer.joined(extent)
        if not (peers and self._accepts(extent.sizes(2 * extent.size))):
            return False
        self._found = [extent, *(each for each in self._found if each not in peers)]
        return True

    def _place_those_with_surplus(self) -> None:
        """Equal in the example, they are tied by the kernel even where the reference would ignore the difference."""
        for slots in self._free_by_size().values():
            if capacities := [
                slot for slot in slots if slot in self._with_surplus and slot in self._evidence.capacities
            ]:
                self._found.append(self._extent(capacities))
        for slots in self._free_by_size().values():
            if loose := [slot for slot in slots if slot in self._with_surplus]:
                self._join(self._extent(loose))

    def _find_ratios(self) -> None:
        """Slots that can be doubled only beside others of another size, as a weight beside its blocks' scales."""
        groups = [slots for size, slots in self._free_by_size().items() if size > 1]
        groups += [
            tensors for slots in groups if (tensors := [s for s in slots if s.kind == "tensor"]) not in (slots, [])
        ]
        groups.sort(key=lambda slots: -self._size[slots[0]])
        for count in (2, 3):
            for first, *rest in itertools.combinations(groups, count):
                for extent in self._in_proportion(self._extent(first), rest):
                    is_needed = _has_tensor(extent.slots) and not self._with_surplus.issuperset(extent.slots)
                    if is_needed and self._is_free(extent) and self._accepts(extent.sizes(2 * extent.size)):
                        self._found.append(extent)

    def _in_proportion(self, extent: Extent, others: Sequence[Sequence[Slot]]) -> Iterator[Extent]:
        if not others:
            yield extent
            return
        other = self._extent(others[0])
        if other.size == extent.size or not set(other.slots).isdisjoint(extent.slots):
            return
        both = extent.joined(other)
        options = [
            replace(both, ratios={**both.ratios, **dict.fromkeys(other.slots, ratio)})
            for ratio in _ratios(extent.size, other.size)
        ]
        if other.size == extent.size - 1 and not other.surpluses:
            options.append(replace(both, surpluses={**both.surpluses, **dict.fromkeys(other.slots, -1)}))
        for option in options:
            yield from self._in_proportion(option, others[1:])

    def _find_followers(self) -> None:
        """Slots that can grow only with an extent that is free by itself, as key heads do with query heads."""
        for size, slots in self._free_by_size().items():
            if size < 2 or not (tensors := [slot for slot in slots if slot.kind == "tensor"]):
                continue
            extent = self._extent(tensors)
            if self._with_surplus.issuperset(tensors):
                self._found.append(replace(extent, only_grows=True))
                continue
            for leader in [each for each in self._found if each.size == size]:
                if self._accepts(leader.sizes(2 * size) | extent.sizes(2 * size)):
                    if any(slot.kind == "tensor" and slot.position in self._evidence.integers for slot in leader.slots):
                        self._join(extent)
                    else:
                        self._found.append(extent)
                    break

    def _shape(self, position: int) -> tuple[int, ...]:
        sizes = self._evidence.sizes
        return tuple(size for slot, size in sizes.items() if slot[:2] == ("tensor", position))

    def _find_ones(self) -> None:
        """A 1 in tensors of one shape is the same extent. In any other that need not follow, it may broadcast."""
        twins: dict[tuple[tuple[int, ...], int], list[Slot]] = defaultdict(list)
        for slot in self._free_by_size().get(1, ()):
            shape = self._shape(slot.position)
            if max(shape) > 1 or slot.position in self._evidence.integers:
                twins[shape, slot.dim].append(slot)
        # No other slot has this size, so none can be matched by chance.
        size = next(each for each in itertools.count(3) if each not in self._evidence.sizes.values())
        units = [self._extent(slots).slots for slots in twins.values()]

        def accepts(some: Sequence[tuple[Slot, ...]]) -> bool:
            return bool(some) and self._accepts(self._extent([slot for unit in some for slot in unit]).sizes(size))

        by_dim = [[unit for unit in units if unit[0].dim == dim] for dim in sorted({unit[0].dim for unit in units})]
        for some in (*by_dim, *([unit] for unit in units), *map(list, itertools.combinations(units, 2)), units):
            some = [unit for unit in some if unit in units]
            if not accepts(some):
                continue
            extent, others = self._extent([slot for unit in some for slot in unit]), [u for u in units if u not in some]
            unlike = [unit for unit in some if self._may_broadcast(unit[0], extent.slots)]
            is_open = any(accepts([each for each in some if each != unit]) for unit in unlike)
            is_open = is_open or any(accepts([*some, unit]) and not accepts([unit]) for unit in others)
            if is_open:
                self.doubtful.append(extent.slots[0])
            elif self._is_free(extent) and not self._evidence.ignores_surplus(extent.sizes(size)):
                self._found.append(extent)
            units = others

    def _may_broadcast(self, slot: Slot, beside: Sequence[Slot]) -> bool:
        """Whether its tensor has fewer dimensions than another, or more of size 1, as a mask or a table of angles."""
        if slot.position in self._evidence.integers:
            return False
        shape, others = self._shape(slot.position), [self._shape(each.position) for each in beside]
        return any(len(other) > len(shape) or other.count(1) < shape.count(1) for other in others if max(other) > 1)

    def _tie_numbers(self) -> None:
        """An argument that equals an extent may be how the kernel is told of it."""
        for size, slots in self._free_by_size().items():
            for slot in (each for each in slots if each.kind != "tensor"):
                if not any(extent.size == size for extent in self._found):
                    continue
                if size >= _LEAST_SIZE_ARGUMENT or (
                    slot.kind == "argument" and self._evidence.ignores_argument(slot.position)
                ):
                    self._join(Extent((slot,), size))


def _plainest(extent: Extent) -> Callable[[Slot], tuple[object, ...]]:
    """An extent is named after its first slot, so that should hold its very size."""
    return lambda slot: (slot.kind != "tensor", slot in extent.ratios, slot in extent.surpluses, slot)


def _shows_in_shapes(before: Shapes | None, after: Shapes, size: int) -> bool:
    pairs = (pair for shapes in zip(before or (), after, strict=False) for pair in zip(*shapes, strict=False))
    return (size, 2 * size) in pairs
