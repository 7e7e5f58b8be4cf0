"""Indices into something of a known size, and other indices that keep what the example's have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from opwright.inputs.choices import Rejected
from opwright.subjects.integers.sequences import Lengths
from opwright.subjects.slots import Limit, Slot

#: All alike, as when every token picks one expert. And mostly the sentinel, in whole rows.
SAME, SENTINELS = "same", "sentinels"


@dataclass(frozen=True)
class Paging:
    """A row of the table lists as many pages as its sequence needs."""

    lengths: Lengths
    page_size: Slot


@dataclass
class Indices:
    limit: Limit
    distinct: Literal["", "in each row", "throughout"] = ""
    is_sorted: bool = False
    #: The value that stands for no index, and whether it only ever ends a row.
    sentinel: int | None = None
    sentinels_trail: bool = False
    #: It is 1 where page 0 only pads a table.
    lowest: int = 0
    paging: Paging | None = None
    #: The position of an earlier input that has none of its values, or with which it forms distinct pairs.
    apart_from: int | None = None
    paired_with: int | None = None

    @property
    def patterns(self) -> list[str]:
        patterns = [] if self.distinct or self.paired_with is not None else [SAME]
        return [*patterns, SENTINELS] if self.sentinel is not None and not self.paging else patterns


def _distinct(rows: int, columns: int, count: int, generator: torch.Generator) -> torch.Tensor:
    """Numbers below `count` that do not repeat in a row. The first row has the last of them."""
    if columns > count:
        raise Rejected
    # Adding its rank to each of some sorted numbers makes them distinct.
    values = torch.randint(count - columns + 1, (rows, columns), generator=generator).sort().values
    values += torch.arange(columns)
    values[:1, -1:] = count - 1
    return values.gather(1, torch.rand(rows, columns, generator=generator).argsort())


def _live(
    indices: Indices, shape: Sequence[int], pages: Sequence[int] | None, pattern: str, generator: torch.Generator
) -> torch.Tensor:
    """By row and column, the entries that hold an index."""
    rows, columns = math.prod(shape[:-1]), shape[-1] if shape else 1
    if indices.sentinel is None:
        return torch.ones(rows, columns, dtype=torch.bool)
    if pages is not None:
        return torch.arange(columns) < torch.tensor(pages)[:, None]
    live = torch.rand(rows, columns, generator=generator) > (0.6 if pattern == SENTINELS else 0.2)
    if pattern == SENTINELS:
        live[1::2] = False
    elif indices.sentinels_trail:
        live[:, 0] = True
    live[0, 0] = True
    return live.sort(descending=True).values if indices.sentinels_trail else live


def draw_indices(
    indices: Indices,
    shape: Sequence[int],
    limit: int,
    generator: torch.Generator,
    pattern: str = "",
    pages: Sequence[int] | None = None,
    other: torch.Tensor | None = None,
) -> torch.Tensor:
    """`pages` is how many each row of a table needs. `other` is the input that it is apart from or paired with."""
    if not math.prod(shape):
        return torch.zeros(shape, dtype=torch.int64)
    if (count := limit - indices.lowest) < 1:
        raise Rejected
    live = _live(indices, shape, pages, pattern, generator)
    if other is not None and indices.apart_from is not None:
        free = torch.arange(limit)[~torch.isin(torch.arange(limit), other)]
        values = free[_distinct(1, live.numel(), len(free), generator)].view(live.shape)
    elif other is not None:
        # Entries that are equal in the other input get different values here.
        order = other.flatten().sort(stable=True)
        ranks = torch.arange(other.numel()) - torch.searchsorted(order.values, order.values)
        if ranks.max() >= count:
            raise Rejected
        shifts = order.values * 7 + torch.randint(count, (), generator=generator)
        values = torch.empty_like(ranks).index_put_((order.indices,), (ranks + shifts) % count).view(live.shape)
    elif indices.distinct == "throughout":
        values = torch.zeros(live.shape, dtype=torch.int64)
        values[live] = _distinct(1, int(live.sum()), count, generator)[0]
    elif indices.distinct:
        values = _distinct(live.shape[0], live.shape[1], count, generator)
    else:
        values = torch.randint(count, live.shape, generator=generator)
        values[-1, -1], values[0, 0] = 0, count - 1
        if pattern == SAME:
            values[...] = count - 1
    values = (values.sort().values if indices.is_sorted else values) + indices.lowest
    return (values if indices.sentinel is None else values.where(live, indices.sentinel)).view(shape)
