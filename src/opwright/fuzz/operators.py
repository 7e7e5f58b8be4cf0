"""The operators that programs are made of, and the order in which they are paired."""

import importlib
import itertools
from collections.abc import Iterator, Sequence
from functools import cache
from random import Random

from opwright import catalog
from opwright.core.opinfo import OpInfo

#: How many operators of the walk belong to each program. A short program leaves some of its own untried.
_STRETCH = 3


@cache
def family(names: str) -> list[OpInfo]:
    """The operators of some of the catalog's families."""
    modules = (importlib.import_module(f"{catalog.__name__}.families.{name}") for name in names.split())
    return list(catalog.by_name(op for module in modules for op in catalog.declared_in(module)).values())


class PairWalk:
    """A walk over the operators that takes every ordered pair once before it repeats any.

    It takes steps of one length around a ring whose size is prime, and so meets every operator. Then it takes steps of
    the next length. Any stretch of it follows from an index alone, so workers and shards need share nothing.
    """

    def __init__(self, ops: Sequence[OpInfo], seed: int) -> None:
        size = next(n for n in itertools.count(max(2, len(ops))) if all(n % k for k in range(2, int(n**0.5) + 1)))
        self._ring = list(itertools.islice(itertools.cycle(sorted(ops, key=lambda op: op.name)), size))
        Random(seed).shuffle(self._ring)

    def stretch(self, index: int) -> Iterator[OpInfo]:
        size = len(self._ring)
        for position in itertools.count(index * _STRETCH):
            yield self._ring[position * (1 + position // size % (size - 1)) % size]
