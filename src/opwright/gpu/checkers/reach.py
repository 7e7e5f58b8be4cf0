"""How much a sampled launch can have written, from how much each program in the sample has."""

import math

import numpy as np

from opwright.gpu.access import Access
from opwright.gpu.checkers.base import Checker
from opwright.gpu.sampling import PagedAllocation


class Reach(Checker):
    def __init__(self, sampled: int) -> None:
        self._sampled = sampled
        self._bytes: dict[PagedAllocation, np.ndarray] = {}

    def after(self, access: Access) -> None:
        allocation = access.region.allocation
        assert isinstance(allocation, PagedAllocation)
        actors = access.order.segments[access.lanes // math.prod(access.shape[1:])]
        # Every thread of a block may store to the same element.
        actors = np.unique(np.stack([actors, access.offsets]), axis=1)[0] if access.order.block else actors
        counts = np.bincount(access.order.programs_of(actors), minlength=self._sampled) * access.size
        self._bytes[allocation] = self._bytes.get(allocation, 0) + counts

    def settle(self, programs: int) -> None:
        """Where most programs of the sample write the same amount, none is taken to write more than those."""
        for allocation, counts in self._bytes.items():
            is_even = 2 * np.count_nonzero(counts == counts.max()) > len(counts)
            if allocation.most_written is None or not (is_even or programs == self._sampled):
                allocation.most_written = None
            else:
                allocation.most_written += int(counts.sum() + counts.max() * (programs - self._sampled))
