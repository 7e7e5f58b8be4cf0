"""An example at its own size, and a slab of it from whose answer the whole one follows.

Along an extent such as a batch, inputs that repeat give an answer that repeats. So the slab has a few places along each
of those, and every other extent at its full length.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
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
from opwright.subjects.slots import Extent, Sizes, slots_of
from opwright.subjects.space import InputSpace, Variation
from opwright.subjects.structure import flatten

#: No stride is likely to be a multiple of these.
_PERIODS = (3, 5, 7)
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
        sampling, meter = Sampling(), Meter(float("inf"))
        try:
            with torch.no_grad(), Reserving(sampling, 100_000), KeepingInTorch(sampling), meter:
                call = self.example()
                with self._task.on_cpu():
                    model = build(self._task.reference, self._probe.init_for(self.sizes), self._space.seed)
                    outputs = flatten(call.apply(model)).values()
        except (Exception, Unjudged):
            return None
        return Outlook(meter.cost.total, [(each.shape, each.dtype) for each in outputs])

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
        integers = self._space.form.integers
        if integers.family or integers.doubt or integers.products or self._task.declared:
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
