"""Two actors of one launch touch one address, with a plain write and no order between them."""

import numpy as np

from opwright.gpu.access import Access
from opwright.gpu.checkers.base import Checker
from opwright.gpu.faults import Kind
from opwright.gpu.history import Past, Touches
from opwright.gpu.memory import Allocation

RACE = Kind("race", "{kernel} has a race between programs on {argument} at {place}")
RACE_OF_BLOCKS = Kind("race", "{kernel} has a race between blocks on {argument} at {place}")


class Races(Checker):
    """A write of the value that is there already harms nobody."""

    def __init__(self) -> None:
        #: By allocation and the size of an element: those to which several actors have written one value.
        self._shared: dict[tuple[Allocation, int], np.ndarray] = {}

    def meeting(self, access: Access, past: Past) -> None:
        if access.stored is not None:
            self._check_write(access, past, *access.stored)
        elif past.writer:
            shared = self._shared.get((access.region.allocation, access.size))
            for own in past.own:
                racing = access.order.unordered(past.writer.segments, own.segments)
                _refuse(access, racing if shared is None else racing & ~shared[access.index], past.writer, "writes")

    def _check_write(self, access: Access, past: Past, old: np.ndarray, new: np.ndarray) -> None:
        own, changes = past.own[0].segments, old != new
        if past.winner:
            lost, collides = access.region.allocation.held(access.index, new.dtype) != new, past.winner.segments != own
            _refuse(access, lost & collides, past.winner, "writes")
            self._note_shared(access, collides)
        if past.writer:
            after_another = access.order.unordered(past.writer.segments, own)
            _refuse(access, after_another & changes, past.writer, "writes")
            self._note_shared(access, after_another)
        for reader in past.readers:
            _refuse(access, access.order.unordered(reader.segments, own) & changes, reader, "reads")

    def _note_shared(self, access: Access, which: np.ndarray) -> None:
        if not which.any():
            return
        key = access.region.allocation, access.size
        if key not in self._shared:
            self._shared[key] = np.zeros(key[0].room // access.size, bool)
        self._shared[key][access.elements[which]] = True


def _refuse(access: Access, racing: np.ndarray, others: Touches, verb: str) -> None:
    if racing.any():
        other = access.order.actor_of(int(others.segments[position := int(racing.argmax())]))
        kind = RACE if access.order.block is None else RACE_OF_BLOCKS
        raise access.fault(kind, position, f"{other} {verb} it too, with no order between them")
