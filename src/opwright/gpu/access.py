"""The one record that every checker reads: who touched which bytes, where in the source, and how."""

import linecache
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.memory import Index, Region, typed
from opwright.gpu.order import Order

#: An update is an atomic. Each is the verb that messages use.
AccessKind = Literal["reads", "writes", "updates"]


class Place(NamedTuple):
    file: str
    line: int
    column: int = 0

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()


@dataclass
class Access:
    """A batch: all the elements that one instruction touches in one region, for all the actors that run in step."""

    kernel: str
    place: Place
    kind: AccessKind
    order: Order
    #: The lanes: a block for each actor, or one block if all have the same. The mask picks those that take part.
    shape: tuple[int, ...]
    mask: np.ndarray | None
    region: Region
    #: In bytes from the start of the allocation, with the least and the greatest. And the bytes in each element.
    offsets: np.ndarray
    extremes: tuple[int, int]
    size: int
    #: Its addresses come from no argument, and `region` is only the nearest.
    is_wild: bool = False
    #: What the memory held matters to it.
    uses_old_values: bool = True
    #: Once a write is made: the bits of each element before it, and those that were to be stored.
    stored: tuple[np.ndarray, np.ndarray] | None = None

    @cached_property
    def elements(self) -> np.ndarray:
        """Counted among those that the allocation holds."""
        return self.region.allocation.placed(self.offsets) >> (self.size.bit_length() - 1)

    @cached_property
    def index(self) -> Index:
        """The same, as a slice if they lie side by side in order, which is many times as fast."""
        (least, greatest), offsets = self.extremes, self.offsets
        is_span = self.region.allocation.is_dense and greatest - least == (len(offsets) - 1) * self.size
        if is_span and (offsets[1:] > offsets[:-1]).all():
            return slice(least // self.size, greatest // self.size + 1)
        return self.elements

    @cached_property
    def lanes(self) -> np.ndarray:
        """For each element, its position among all the lanes."""
        return np.arange(len(self.offsets)) if self.mask is None else np.flatnonzero(self.mask)

    def marked(self, marks: np.ndarray) -> np.ndarray:
        """For each element, whether any of its bytes is marked among the allocation's."""
        return typed(marks, f"u{self.size}")[self.index] != 0

    def actor(self, position: int) -> str:
        actor, *thread = np.unravel_index(self.lanes[position], self.shape)
        return self.order.actor_of(int(self.order.segments[actor]), thread)

    @property
    def fields(self) -> dict[str, object]:
        return {"kernel": self.kernel, "verb": self.kind, "argument": self.region.name, "place": self.place}

    def fault(self, kind: Kind, position: int, remark: str) -> KernelFault:
        offset = self.region.element_at(int(self.offsets[position]))
        detail = f"{self.actor(position)} {self.kind} {offset} in `{self.place.source}`, and {remark}"
        return KernelFault(kind, detail, **self.fields)
