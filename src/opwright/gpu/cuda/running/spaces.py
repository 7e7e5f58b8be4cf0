"""Where an address leads: to a tensor in global memory, or to a variable in shared or local memory.

A read can race only once something has been written, so its record is put off until then. Most never need one.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from opwright.gpu.access import AccessKind, Place
from opwright.gpu.atomics import Atomics, apply_atomic
from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.checkers.bounds import MISALIGNED, OUT_OF_BOUNDS
from opwright.gpu.checkers.threads import THREAD_RACE_IN_BLOCK, WARP_SIZE
from opwright.gpu.cuda.running.clocks import Clocks, Time
from opwright.gpu.cuda.running.lanes import ALL, Doubt, Lanes, chosen
from opwright.gpu.cuda.running.scratch import Scratch, needed
from opwright.gpu.faults import KernelFault
from opwright.gpu.memory import FIRST_RANGE, RANGE_BITS, Allocation, Region, typed

#: Each variable has a window of addresses, with itself in the middle. A generic address has one of these added.
WINDOW_BITS = 22
GENERIC = {"shared": 1 << 60, "local": 1 << 61}
_MOST_PUT_OFF = 48

Loaded = list[tuple[np.ndarray, Doubt | None]]


class Reference(NamedTuple):
    """What one instruction does to memory."""

    place: Place
    #: "global", "shared", "local", or "" if the address says.
    space: str
    #: The dtype of each element, and how many lie side by side.
    dtype: np.dtype
    count: int  # type: ignore[assignment]
    #: Its modifiers, which say how it is ordered.
    words: frozenset[str] = frozenset()

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.count

    @property
    def is_ordering(self) -> bool:
        return not self.words.isdisjoint(("volatile", "acquire", "release", "relaxed"))


class _Read(NamedTuple):
    reference: Reference
    offsets: np.ndarray
    mask: np.ndarray
    time: Time
    region: Region
    #: It is to be added to the offsets.
    shift: int = 0


class Global(Protocol):
    def load(self, reference: Reference, base: np.ndarray, offset: int) -> list[np.ndarray]: ...

    def store(self, reference: Reference, pointers: np.ndarray, values: list[np.ndarray]) -> None: ...

    def update(self, reference: Reference, kind: str, pointers: np.ndarray, given: list[np.ndarray]) -> np.ndarray: ...


def window_of(number: int) -> int:
    return (2 * number + 3) << (WINDOW_BITS - 1)


def _elements(lanes: Lanes, reference: Reference, starts: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, Any]:
    """Every thread's every element, and their mask."""
    whole = lanes.whole(starts)[..., None]
    whole = whole + np.arange(reference.count) * reference.dtype.itemsize if reference.count > 1 else whole
    return whole, None if mask is ALL else np.broadcast_to(mask[..., None], whole.shape)


class _Span(NamedTuple):
    base: np.ndarray
    mask: np.ndarray
    least: int
    greatest: int
    #: Every bit that any of them has, and their distances from the least by the size of an element.
    bits: int
    distances: np.ndarray
    indices: dict[int, np.ndarray]


class CheckedGlobal:
    def __init__(self, lanes: Lanes, memory: CheckedMemory, atomics: Atomics, clocks: Clocks) -> None:
        self._lanes, self._memory, self._atomics, self._clocks = lanes, memory, atomics, clocks
        self._put_off: defaultdict[Allocation, deque[_Read]] = defaultdict(partial(deque, maxlen=_MOST_PUT_OFF))
        #: An unrolled loop reads at many offsets from a few registers.
        self._spans: deque[_Span] = deque(maxlen=4)

    def _span(self, base: np.ndarray, mask: np.ndarray) -> _Span:
        for span in self._spans:
            if span.base is base and span.mask is mask:
                return span
        used = base
        if mask is not ALL:
            is_needed = needed(mask, base.shape)
            used = np.where(is_needed, base, base.flat[is_needed.argmax()])
        least, greatest = int(used.min()), int(used.max())
        distances = used - least
        self._spans.appendleft(
            _Span(base, mask, least, greatest, int(np.bitwise_or.reduce(distances, None)), distances, {})
        )
        return self._spans[0]

    def _plainly_inside(self, reference: Reference, span: _Span, offset: int) -> tuple[Region, int] | None:
        """Its region and its first byte there, if no checker could object to this read."""
        space, number = self._memory.space, (span.least + offset) >> RANGE_BITS
        if not 0 <= number - FIRST_RANGE < len(space.regions):
            return None
        region, first = space.regions[number - FIRST_RANGE], span.least + offset - space.origin(number)
        allocation, end = region.allocation, first + span.greatest - span.least + reference.size
        is_inside = region.span[0] <= first and end <= region.span[1] and not (first | span.bits) % reference.size
        is_untouched = allocation.is_dense and allocation.writer is None and allocation.unwritten is None
        return (region, first) if is_inside and is_untouched else None

    def load(self, reference: Reference, base: np.ndarray, offset: int) -> list[np.ndarray]:
        mask, size = self._lanes.mask, reference.dtype.itemsize
        span = self._span(base, mask)
        if reference.is_ordering or (found := self._plainly_inside(reference, span, offset)) is None:
            return self._checked_load(reference, base + offset)
        region, first = found
        if size not in span.indices:
            span.indices[size] = span.distances >> (size.bit_length() - 1)
        if "nc" not in reference.words:
            shift = first - span.least
            self._put_off[region.allocation].append(_Read(reference, base, mask, self._clocks.now, region, shift))
        elements = typed(region.allocation.data, reference.dtype)[first // size :]
        return [elements[k:].take(span.indices[size]) for k in range(reference.count)]

    def _aligned(self, reference: Reference, verb: str, pointers: np.ndarray) -> tuple[np.ndarray, Any]:
        """The checkers see a vector's elements, so its own alignment is checked here."""
        lanes = self._lanes
        if reference.count > 1 and (bad := (pointers % reference.size != 0) & lanes.mask).any():
            pointer = int(lanes.whole(pointers).flat[lanes.whole(bad).argmax()])
            region = self._memory.space.region_at(pointer >> RANGE_BITS)[0]
            offset = (pointer - self._memory.space.origin(pointer >> RANGE_BITS)) // region.itemsize
            detail = f"{lanes.first_of(bad)} {verb} offset {offset} in `{reference.place.source}`"
            fields = {"kernel": lanes.kernel, "verb": verb, "argument": region.name, "place": reference.place}
            raise KernelFault(MISALIGNED, f"{detail}, and that is not aligned to {reference.size} bytes", **fields)
        self._clocks.stamp(self._clocks.now._replace(is_volatile=reference.is_ordering))
        return _elements(lanes, reference, pointers, lanes.mask)

    def _checked_load(self, reference: Reference, pointers: np.ndarray) -> list[np.ndarray]:
        where, zero = self._aligned(reference, "reads", pointers), np.zeros(1, reference.dtype)
        if reference.is_ordering:
            values = self._atomics.make(reference.place, "read", reference.words, *where, zero)
        else:
            values = self._memory.load(reference.place, *where, zero)
        return [values[..., k] for k in range(reference.count)]

    def _before_writing(self, pointers: np.ndarray) -> None:
        lanes, space = self._lanes, self._memory.space
        if not self._put_off or not space.regions:
            return
        pointer = int(lanes.whole(pointers).flat[lanes.whole(lanes.mask).argmax()])
        for read in self._put_off.pop(space.region_at(pointer >> RANGE_BITS)[0].allocation, ()):
            self._clocks.stamp(read.time)
            where = _elements(lanes, read.reference, read.offsets + read.shift, read.mask)
            self._memory.note(read.reference.place, "reads", read.region, *where, read.reference.dtype.itemsize)

    def store(self, reference: Reference, pointers: np.ndarray, values: list[np.ndarray]) -> None:
        self._before_writing(pointers)
        where = self._aligned(reference, "writes", pointers)
        stacked = np.stack(list(map(self._lanes.whole, values)), -1) if values[1:] else values[0][..., None]
        if reference.words.isdisjoint(("release", "relaxed")):
            self._memory.store(reference.place, *where, stacked)
            self._atomics.note_store()
        else:
            self._atomics.make(reference.place, "write", reference.words, *where, stacked)

    def update(self, reference: Reference, kind: str, pointers: np.ndarray, given: list[np.ndarray]) -> np.ndarray:
        self._before_writing(pointers)
        where = self._aligned(reference, "updates", pointers)
        return self._atomics.make(reference.place, kind, reference.words, *where, *(each[..., None] for each in given))[
            ..., 0
        ]


class Spaces:
    def __init__(
        self,
        lanes: Lanes,
        memory: CheckedMemory | None,
        outside: Global,
        clocks: Clocks,
        variables: Sequence[Callable[[], Scratch]],
    ) -> None:
        """With no `memory`, races are not looked for."""
        self._lanes, self._memory, self._global, self._clocks = lanes, memory, outside, clocks
        self._variables, self._made = variables, dict[int, Scratch]()
        #: Since the last barrier: the reads that are yet to be recorded, what was written, and the atomics.
        self._put_off: defaultdict[Scratch, deque[_Read]] = defaultdict(partial(deque, maxlen=4 * _MOST_PUT_OFF))
        self._written: set[Scratch] = set()
        self._updates: dict[Scratch, tuple[Place, np.ndarray]] = {}
        #: Called before shared memory is touched.
        self.on_shared: Callable[[Place], None] = lambda place: None
        self.retries_atomics = False

    def pass_barrier(self) -> None:
        self._clocks.pass_barrier()
        self.forget()

    def forget(self) -> None:
        if self._memory:
            for scratch in self._written:
                self._memory.history.forget(scratch.region.allocation)
        self._put_off.clear()
        self._written.clear()
        self._updates.clear()

    def _scratch(self, reference: Reference, verb: str, window: int) -> Scratch:
        if window not in self._made:
            if not 1 <= window <= len(self._variables):
                lanes, argument = self._lanes, f"every variable in {reference.space or 'shared or local'} memory"
                detail = f"{lanes.first_of(lanes.mask)} uses a wild address, in `{reference.place.source}`"
                raise KernelFault(
                    OUT_OF_BOUNDS, detail, kernel=lanes.kernel, verb=verb, argument=argument, place=reference.place
                )
            self._made[window] = self._variables[window - 1]()
        return self._made[window]

    @contextmanager
    def _only(self, mask: np.ndarray) -> Iterator[None]:
        before, self._lanes.mask = self._lanes.mask, mask
        yield
        self._lanes.mask = before

    def _targets(
        self, reference: Reference, verb: str, base: np.ndarray, offset: int
    ) -> Iterator[tuple[Scratch | None, np.ndarray]]:
        """Each variable that running threads lead to, with the offsets in it, or None for global memory.

        Meanwhile only those threads are running.
        """
        addresses = base + offset if offset else base
        windows = addresses >> WINDOW_BITS
        if not reference.space:
            windows = np.where(addresses >= GENERIC["shared"], windows & 1023, -1)
        found = [int(windows.flat[0])]
        if windows.size > 1 and windows.min() != windows.max():
            found = np.unique(windows[needed(self._lanes.mask, windows.shape)]).tolist()
        for window in found:
            with self._only(self._lanes.mask & (windows == window) if found[1:] else self._lanes.mask):
                if window == -1 and not reference.space:
                    yield None, addresses
                    continue
                scratch = self._scratch(reference, verb, window)
                offsets = (addresses & (1 << WINDOW_BITS) - 1) - (1 << WINDOW_BITS - 1)
                if scratch.is_shared:
                    self.on_shared(reference.place)
                yield (
                    scratch,
                    scratch.inside(reference.place, verb, offsets.astype(np.int64, copy=False), reference.size),
                )

    def _record(self, read: _Read, scratch: Scratch, kind: AccessKind, stored: Any = None) -> None:
        assert self._memory is not None
        self._clocks.stamp(read.time._replace(is_volatile=read.reference.is_ordering))
        where = _elements(self._lanes, read.reference, read.offsets + scratch.starts, read.mask)
        self._memory.note(read.reference.place, kind, scratch.region, *where, read.reference.dtype.itemsize, stored)

    def _note(
        self, reference: Reference, scratch: Scratch, offsets: np.ndarray, kind: AccessKind, stored: Any = None
    ) -> None:
        if self._memory is None or not scratch.is_shared:
            return
        now = _Read(reference, offsets, self._lanes.mask, self._clocks.now, scratch.region)
        if kind == "writes" and scratch not in self._written:
            self._written.add(scratch)
            for read in self._put_off.pop(scratch, ()):
                self._record(read, scratch, "reads")
        if scratch in self._written:
            self._record(now, scratch, kind, stored)
        else:
            self._put_off[scratch].append(now)

    def _note_update(self, reference: Reference, scratch: Scratch, offsets: np.ndarray) -> None:
        """For each word, the least and the greatest warp that has changed it."""
        if scratch not in self._updates:
            self._updates[scratch] = reference.place, np.full((2, len(scratch.region.tensor)), -1, np.int8)
        warps, marks = self._warps(), self._updates[scratch][1]
        index, own = scratch.picked((offsets + scratch.starts) >> 2), scratch.picked(warps)
        marks[0, index[::-1]], marks[1, index] = own[::-1], own

    def _warps(self) -> np.ndarray:
        lanes = self._lanes
        return (np.arange(lanes.threads) // WARP_SIZE).reshape(1, *lanes.shape[1:])

    def _refuse_after_update(self, reference: Reference, scratch: Scratch, offsets: np.ndarray) -> None:
        """The record of an atomic conflicts only with a write. A plain read of its result needs a barrier too."""
        lanes, (place, marks) = self._lanes, self._updates[scratch]
        others = marks[:, (offsets + scratch.starts) >> 2]
        if (
            racing := ((others[0] >= 0) & ((others[0] != self._warps()) | (others[1] != self._warps()))) & lanes.mask
        ).any():
            detail = f"{lanes.first_of(racing)} reads it in `{reference.place.source}`, while another warp updates it"
            detail += f" at {place} with no barrier between. {self._clocks.advice}"
            raise KernelFault(
                THREAD_RACE_IN_BLOCK, detail, kernel=lanes.kernel, argument=scratch.name, place=reference.place
            )

    def load(self, reference: Reference, base: np.ndarray, offset: int) -> Loaded:
        if reference.space == "global":
            return [(each, None) for each in self._global.load(reference, base, offset)]
        results: Loaded = []
        for scratch, where in self._targets(reference, "reads", base, offset):
            if scratch is None:
                own: Loaded = [(each, None) for each in self._global.load(reference, where, 0)]
            else:
                self._note(reference, scratch, where, "reads")
                if scratch in self._updates and not (reference.is_ordering or self.retries_atomics):
                    self._refuse_after_update(reference, scratch, where)
                own = scratch.load(reference.place, where, reference.dtype, reference.count)
            results = (
                [self._merged(*pair) for pair in zip(own, results, strict=True)]
                if results
                else [self._merged(each) for each in own]
            )
        return results

    def _merged(
        self, new: tuple[np.ndarray, Doubt | None], old: tuple[np.ndarray, Doubt | None] | None = None
    ) -> tuple[np.ndarray, Doubt | None]:
        mask, (values, doubt) = self._lanes.mask, new
        doubt = doubt and doubt._replace(lanes=doubt.lanes & mask)
        if old is None:
            return values, doubt
        return chosen(mask, values, old[0]), doubt.also(old[1]) if doubt else old[1]

    def store(
        self, reference: Reference, base: np.ndarray, offset: int, values: list[np.ndarray], doubts: list[Doubt | None]
    ) -> None:
        is_global = reference.space == "global"
        for scratch, where in (
            [(None, base + offset)] if is_global else self._targets(reference, "writes", base, offset)
        ):
            if scratch is None:
                for doubt in filter(None, doubts):
                    self._lanes.refuse(doubt, reference.place)
                self._global.store(reference, where, values)
            else:
                stored = scratch.store(where, values, doubts, reference.dtype.itemsize)
                self._note(reference, scratch, where, "writes", stored)

    def complete(self, reference: Reference, addresses: np.ndarray, values: list[np.ndarray]) -> None:
        """The bytes of an asynchronous copy arrive. Other threads may read them only after a barrier."""
        self.store(reference, addresses, 0, values, [None] * len(values))

    def update(
        self,
        reference: Reference,
        kind: str,
        base: np.ndarray,
        offset: int,
        given: list[np.ndarray],
        *,
        needs_old: bool,
    ) -> tuple[np.ndarray, Doubt | None]:
        is_global, result = reference.space == "global", None
        for scratch, where in (
            [(None, base + offset)] if is_global else self._targets(reference, "updates", base, offset)
        ):
            if scratch is None:
                own: tuple[np.ndarray, Doubt | None] = self._global.update(reference, kind, where, given), None
            else:
                self._note(reference, scratch, where, "updates")
                if self._memory is not None:
                    self._note_update(reference, scratch, where)
                own = scratch.update(
                    reference.place, where, given, reference.dtype.itemsize, partial(apply_atomic, kind, needs_old)
                )
            result = self._merged(own, result)
        assert result is not None
        return result
