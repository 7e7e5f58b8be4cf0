"""The places in an example where a size stands, and the sets of them that vary together."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from opwright.core.call import Call


class Slot(NamedTuple):
    """A dimension of an input tensor, or a whole number among the arguments."""

    kind: Literal["tensor", "argument", "init"]
    #: Among the leaves of the call, or of the constructor's arguments.
    position: int
    dim: int = 0

    def __str__(self) -> str:
        if self.kind == "init":
            return f"init{self.position}"
        return f"x{self.position}.dim{self.dim}" if self.kind == "tensor" else f"x{self.position}"


Sizes = Mapping[Slot, int]


@dataclass(frozen=True)
class Extent:
    """Slots whose sizes follow from one number."""

    slots: tuple[Slot, ...]
    size: int
    #: For a slot that holds less or more than the number: what that is divided by, rounding up, and what is added.
    ratios: Mapping[Slot, int] = field(default_factory=dict)
    surpluses: Mapping[Slot, int] = field(default_factory=dict)
    #: The reference ignores what lies past some length, and a shorter one could only be broadcast.
    only_grows: bool = False

    def sizes(self, size: int) -> dict[Slot, int]:
        return {slot: -(-size // self.ratios.get(slot, 1)) + self.surpluses.get(slot, 0) for slot in self.slots}

    @property
    def unit(self) -> int:
        """Its multiples leave no slot with a part of a group."""
        return math.lcm(1, *self.ratios.values())

    def joined(self, other: "Extent") -> "Extent":
        """Both have the same size."""
        slots, ratios = (*self.slots, *other.slots), {**self.ratios, **other.ratios}
        return Extent(slots, self.size, ratios, {**self.surpluses, **other.surpluses})


@dataclass(frozen=True)
class Limit:
    """A product of slots. Where the example has several of that value, it is the least of them."""

    products: tuple[tuple[Slot, ...], ...]

    def at(self, sizes: Sizes) -> int:
        """`sizes` has every slot."""
        return min(math.prod(sizes[slot] for slot in product) for product in self.products)

    @property
    def slots(self) -> set[Slot]:
        return set(itertools.chain(*self.products))

    def __str__(self) -> str:
        return " * ".join(map(str, self.products[0]))


def with_leaves(call: Call, values: Mapping[int, Any]) -> Call:
    positions = itertools.count()
    return call.map(lambda leaf: values.get(next(positions), leaf))


def slots_of(call: Call, init: tuple[Any, ...]) -> dict[Slot, int]:
    slots = {}
    for position, leaf in enumerate(call.leaves()):
        if type(leaf) is int and leaf > 1:
            slots[Slot("argument", position)] = leaf
        elif hasattr(leaf, "untyped_storage"):
            slots |= {Slot("tensor", position, dim): size for dim, size in enumerate(leaf.shape)}
    numbers = enumerate(Call(init, {}).leaves())
    return slots | {Slot("init", position): leaf for position, leaf in numbers if type(leaf) is int and leaf > 1}
