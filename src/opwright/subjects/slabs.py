"""An example at its own size, and a slab of it from whose answer the whole one follows.

Along an extent such as a batch, inputs that repeat give an answer that repeats. So the slab has a few places along each
of those, and every other extent at its full length.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from opwright.core.call import Call
from opwright.gpu.faults import Unjudged
from opwright.gpu.sampling import Sampling
from opwright.inputs.choices import Rejected
from opwright.subjects.cost import Meter, TooLarge
from opwright.subjects.domains import REDRAWN
from opwright.subjects.pairing import build
from opwright.subjects.probing import repeated
from opwright.subjects.reserving import KeepingInTorch, Reserving
from opwright.subjects.scaling import Resizing
from opwright.subjects.slots import Extent, Sizes, Slot, slots_of, with_leaves
from opwright.subjects.space import InputSpace, Variation
from opwright.subjects.structure import flatten

#: No stride is likely to be a multiple of these.
_PERIODS = (3, 5, 7)
#: An extent is not halved below one of these while anything else can be.
_TILES = (256, 64, 32)
_MOST_FOR_A_TRIAL = 3_000_000


@dataclass(frozen=True)
class Outlook:
    """What the reference would do at some sizes, found without computing it."""

    #: In elements, with its inputs and parameters.
    cost: int
    forms: Sequence[tuple[torch.Size, torch.dtype]]


class OwnSize:
    def __init__(self, space: InputSpace) -> None:
        self._space, self._probe, self._task = space, space.probe, space.task
        with self._task.on_cpu(), torch.device("meta"), Resizing({}, "meta"):
            #: Its tensors are on the meta device.
            self.call: Call = self._task.make_examples()[0]
            init = tuple(self._task.make_init())
        own = slots_of(self.call, init if isinstance(self._task.reference, type) else ())
        #: The slots that were scaled down, with their own sizes.
        self.sizes = {slot: own[slot] for slot, size in self._probe.slots.items() if own.get(slot, size) != size}

    def length_of(self, extent: Extent) -> int:
        first = extent.slots[0]
        return self.sizes.get(first, self._probe.slots[first]) - extent.surpluses.get(first, 0)

    def example(self) -> Call:
        """Under `Reserving`, only its small tensors are made."""
        torch.manual_seed(self._space.seed)
        with self._task.on_cpu(), Resizing({}):
            return self._task.make_examples()[0].map(lambda leaf: leaf.detach() if torch.is_tensor(leaf) else leaf)

    @cached_property
    def outlook(self) -> Outlook | None:
        """None if the reference needs to see values."""
        return self._outlook(self.sizes, self.example)

    def _outlook(self, sizes: Sizes, make_call: Callable[[], Call]) -> Outlook | None:
        sampling, meter = Sampling(), Meter(float("inf"))
        try:
            with torch.no_grad(), Reserving(sampling, 100_000), KeepingInTorch(sampling), meter:
                call = make_call()
                with self._task.on_cpu():
                    model = build(self._task.reference, self._probe.init_for(sizes), self._space.seed)
                    outputs = flatten(call.apply(model)).values()
        except (Exception, Unjudged):
            return None
        return Outlook(meter.cost.total, [(each.shape, each.dtype) for each in outputs])

    def _empty_call(self, sizes: Sizes) -> Call:
        probe, leaves = self._probe, self._probe.call.leaves()
        tensors = {k: leaves[k].new_zeros(probe.shape(k, sizes)) for k in probe.tensors}
        return with_leaves(
            probe.call, tensors | {slot.position: size for slot, size in sizes.items() if slot.kind == "argument"}
        )

    def _halvings(self, start: Sizes) -> Iterator[Sizes]:
        """First the batch, then the inputs' other extents, and last the constructor's sizes, all together."""
        sizes, extents = dict(start), self._space.form.extents.values()
        free = [each.slots for each in extents if all(slot in sizes and slot.kind != "init" for slot in each.slots)]
        built = tuple(slot for slot in sizes if not any(slot in slots for slots in free))
        first = Slot("tensor", min(self._probe.tensors), 0)
        has_batch = len(self._probe.shape(first.position, sizes)) > 2

        def is_halved(slots: Sequence[Slot], least: int) -> bool:
            if can := bool(slots) and all(sizes[each] % 2 == 0 and sizes[each] >= 2 * least for each in slots):
                sizes.update({each: sizes[each] // 2 for each in slots})
            return can

        yield dict(sizes)
        while has_batch and any(is_halved(slots, 2) for slots in free if first in slots):
            yield dict(sizes)
        for least in _TILES:
            while any(is_halved(slots, least) for slots in [*sorted(free, key=lambda each: -sizes[each[0]]), built]):
                yield dict(sizes)

    def nearby(self, start: Sizes, most: int) -> Iterator[Sizes]:
        """Sizes near these that cost at most so much, each far less than the one before. They fill the usual tiles."""
        for sizes in () if self._has_structure else self._halvings(start):
            if self._probe.elements(sizes) > most:
                continue
            if (outlook := self._outlook(sizes, partial(self._empty_call, sizes))) and outlook.cost <= most:
                yield sizes
                most = outlook.cost // 3

    @property
    def _has_structure(self) -> bool:
        integers = self._space.form.integers
        return bool(integers.family or integers.doubt or integers.products or self._task.declared)

    def _results(self, sizes: Sizes, leaves: dict[int, Any]) -> list[torch.Tensor]:
        inputs = self._probe.inputs(sizes, leaves)
        with Meter(4 * _MOST_FOR_A_TRIAL), torch.no_grad():
            return [*self._probe.results(sizes, inputs), *(inputs[k] for k in self._probe.tensors)]

    def _repeats_along(self, extent: Extent, small: Sizes) -> bool:
        """It is tried at its full length if that is affordable, since a reference may treat late places otherwise."""
        short = {**small, **extent.sizes(_PERIODS[0])}
        for length in dict.fromkeys((self.length_of(extent), extent.size)):
            if self._probe.elements(long := {**small, **extent.sizes(length)}) > _MOST_FOR_A_TRIAL:
                continue
            try:
                leaves = self._space.values(Variation(short, kind=REDRAWN))
                tiles = {k: repeated(leaves[k], self._probe.shape(k, long)) for k in self._probe.tensors}
                pairs = list(zip(self._results(short, leaves), self._results(long, tiles), strict=True))
            except TooLarge:
                continue
            except Exception:
                return False
            count = len(pairs) - len(self._probe.tensors)
            is_in_outputs = all(few.shape != many.shape for few, many in pairs[:count])
            return length > _PERIODS[0] + 1 and is_in_outputs and all(_is_tile(*pair, length) for pair in pairs)
        return False

    def repeating(self, small: Sizes) -> list[Extent]:
        """The extents along which the answer repeats. `small` makes the others cheap."""
        integers = self._space.form.integers
        bound = {slot for limit in integers.limits for slot in limit.slots}
        written = {k for k, each in integers.indices.items() if each.is_sorted or each.paging}
        return [
            extent
            for extent in self._space.form.extents.values()
            if not (extent.ratios or extent.surpluses or bound.intersection(extent.slots))
            and all(slot.kind == "tensor" and slot.position not in written for slot in extent.slots)
            and self._repeats_along(extent, {slot: size for slot, size in small.items() if slot not in extent.slots})
        ]

    def slab(self, repeating: Sequence[Extent], most_elements: int) -> Sizes | None:
        """Its sizes, or None if its inputs are too large or cannot be tiled."""
        if self._has_structure:
            return None
        for periods in (_PERIODS, (2,)):
            sizes = dict(self.sizes)
            for extent, period in zip(repeating, itertools.cycle(periods)):
                sizes |= extent.sizes(min(period, self.length_of(extent)))
            if self._probe.elements(sizes) <= most_elements:
                return sizes
        return None

    def values(self, sizes: Sizes, case: Variation) -> dict[int, Any] | None:
        try:
            return self._space.values(replace(case, sizes=sizes))
        except Rejected:
            return None


def _is_tile(few: torch.Tensor, many: torch.Tensor, length: int) -> bool:
    sizes = zip(few.shape, many.shape, strict=False)
    if few.ndim != many.ndim or any(a != b and (a, b) != (_PERIODS[0], length) for a, b in sizes):
        return False
    wide = torch.complex128 if few.is_complex() else torch.float64
    expected, actual = repeated(few, many.shape).to(wide), many.to(wide)
    slack = 32 * torch.finfo(few.dtype).eps if few.is_floating_point() or few.is_complex() else 0
    scale = float(actual.abs().nan_to_num(0, 0).max()) if actual.numel() else 0
    return torch.allclose(expected, actual, 0, min(slack, 0.02) * scale, equal_nan=True)
