"""Finding which extents must agree, by asking the reference. Two that are merely equal can then vary apart."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Slot(NamedTuple):
    """A place where a size stands: a dimension of an input tensor, or a whole number among the arguments."""

    kind: Literal["tensor", "argument", "init"]
    #: Among the leaves of the call, or of the constructor's arguments.
    position: int
    dim: int = 0


@dataclass(frozen=True)
class Extent:
    """Slots that must hold the same size."""

    slots: tuple[Slot, ...]
    size: int


#: Gives the shapes of the outputs and parameters with other sizes in some slots, or None if those are refused.
Probe = Callable[[Mapping[Slot, int]], Sequence[tuple[int, ...]] | None]
#: A smaller number that only the constructor is given is more likely an option than a size.
_LEAST_OUTPUT_SIZE = 6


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
    yield from itertools.combinations(slots, 3)


def find_extents(sizes: Mapping[Slot, int], probe: Probe, most_probes: int) -> list[Extent]:
    """The smallest sets of slots whose size can be doubled. Doubling keeps any divisibility that is needed."""
    by_size = defaultdict(list)
    for slot, size in sizes.items():
        by_size[size].append(slot)
    found: list[Extent] = []
    for size, slots in sorted(by_size.items(), reverse=True):
        free, tried = set(slots), set[tuple[Slot, ...]]()
        allowance = most_probes // len(by_size)
        # If the model is too costly to try many, the likeliest is that equal extents must all agree.
        likeliest = [tuple(slots)] if allowance < len(slots) else []
        for subset in itertools.chain(likeliest, _subsets(slots)):
            has_tensor = any(slot.kind == "tensor" for slot in subset)
            may_be_size = has_tensor or (size >= _LEAST_OUTPUT_SIZE and all(slot.kind == "init" for slot in subset))
            # An extent of 1 may be there to broadcast, so it is never tied to another.
            if not (may_be_size and free.issuperset(subset)) or subset in tried or (size <= 1 and len(subset) > 1):
                continue
            if len(tried) >= allowance:
                break
            tried.add(subset)
            shapes = probe(dict.fromkeys(subset, 2 * size or 2))
            if shapes is not None and (has_tensor or _shows_in_shapes(probe({}), shapes, size)):
                found.append(Extent(subset, size))
                free -= set(subset)
    return sorted(found, key=lambda extent: [(slot.kind != "tensor", slot) for slot in extent.slots])


def _shows_in_shapes(before: Sequence[tuple[int, ...]] | None, after: Sequence[tuple[int, ...]], size: int) -> bool:
    pairs = (pair for shapes in zip(before or (), after, strict=False) for pair in zip(*shapes, strict=False))
    return (size, 2 * size) in pairs
