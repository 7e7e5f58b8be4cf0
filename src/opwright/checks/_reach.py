"""Where a right kernel would stop being right: past some size its grid is refused, or its offsets wrap."""

import bisect
import math
from collections.abc import Iterator
from contextlib import suppress

from opwright.checks._models import subject_of
from opwright.checks._own_size import own_size_of
from opwright.checks._sampled_run import reserved_call, reserving
from opwright.checks._trial import Trial
from opwright.checks._whole_run import LargePair, watched_outputs
from opwright.core.verdict import EarlyVerdict
from opwright.execution.kernel_watch import KernelWatch
from opwright.gpu.faults import KernelFault, Stopped
from opwright.gpu.models import LARGEST_GRID
from opwright.gpu.sampling import Sampling
from opwright.subjects.slots import Extent, Sizes, with_leaves

_INT32 = 2**31
#: No extent is grown further than this to find the grid's limit, and no input past so many elements.
_LONGEST, _MOST_ELEMENTS = 2**27, 2**35
_SECONDS, _MOST_EXTENTS = 0.25, 5


class Reach:
    def __init__(self, trial: Trial) -> None:
        subject = subject_of(trial)
        self._trial, self._space, self._probe = trial, subject.space, subject.space.probe
        self._own = own_size_of(subject).sizes if subject.space.examples.scaled else {}
        self._sampling = Sampling()
        with reserving(self._sampling):
            self._pair = LargePair(trial, self._own)
        # The constructor's sizes stay, since the models are built only once.
        extents = self._space.form.extents.items()
        self._extents = {name: each for name, each in extents if all(slot.kind != "init" for slot in each.slots)}

    def _size(self, extent: Extent) -> int:
        return self._own.get(extent.slots[0], extent.size)

    def _largest_input(self, sizes: Sizes) -> int:
        return max(math.prod(self._probe.shape(k, sizes)) for k in self._probe.tensors)

    def _run(self, sizes: Sizes, *, runs_programs: bool) -> tuple[Sampling, KernelFault | None]:
        sampling, probe, device = self._sampling.anew(runs_programs=runs_programs), self._probe, self._pair.device
        watch = KernelWatch(self._space.task.kernel_use, device, self._trial.executor.configuration, _SECONDS, sampling)
        watch.session.is_a_probe, watch.session.limits = True, None
        numbers = {slot.position: size for slot, size in sizes.items() if slot.kind == "argument"}
        numbers |= {k: each.at({**probe.slots, **sizes}) for k, each in self._space.form.integers.products.items()}
        with suppress(EarlyVerdict, Stopped):
            shapes = {k: probe.shape(k, sizes) for k in probe.tensors}
            call = reserved_call(sampling, with_leaves(probe.call, numbers), shapes, device)
            with reserving(sampling, most_for_one=100_000):
                watched_outputs(self._trial, watch, self._pair.candidate, call)
        stopped = watch.session.stopped
        return sampling, stopped if isinstance(stopped, KernelFault) else None

    def _is_refused(self, extent: Extent, size: int) -> bool:
        grids = self._run({**self._own, **extent.sizes(size)}, runs_programs=False)[0].grids
        return any(own > most for grid in grids for own, most in zip(grid, LARGEST_GRID, strict=True))

    def _most_for_grid(self, extent: Extent) -> int | None:
        size = self._size(extent)
        longest = min(_LONGEST, _MOST_ELEMENTS * size // self._largest_input(self._own))
        if longest <= size or not self._is_refused(extent, longest):
            return None
        return size - 1 + bisect.bisect(range(size, longest), False, key=lambda each: self._is_refused(extent, each))

    def _wrapping(self, extent: Extent, most: int | None) -> str | None:
        """What to say of offsets past 2**31, or None if this extent cannot show them."""
        size, largest = self._size(extent), self._largest_input(self._own)
        if self._largest_input({**self._own, **extent.sizes(2 * size)}) != 2 * largest:
            return None
        # A multiple of the example's size keeps whatever tiles that fills.
        below, above = (_INT32 - 1) // largest * size, (_INT32 + _INT32 // 8) // largest * size + 2 * size
        if (most and above > most) or not below:
            return None
        sampling, fault = self._run({**self._own, **extent.sizes(above)}, runs_programs=True)
        if fault is None:
            return "" if sampling.ran else None
        if fault.kind.code != "out_of_bounds" or self._run({**self._own, **extent.sizes(below)}, runs_programs=True)[1]:
            return None
        return f"its offsets wrap above 2**31 elements, in {fault.fields['kernel']} at {fault.fields['place']}"

    def limits(self) -> Iterator[str]:
        extents = list(self._extents.items())[:_MOST_EXTENTS]
        longest = {name: self._most_for_grid(extent) for name, extent in extents}
        yield from (f"the grid allows {name} up to {most:,}" for name, most in longest.items() if most)
        if self._largest_input(self._own) < _INT32:
            found = (self._wrapping(extent, longest[name]) for name, extent in extents[:2])
            yield from filter(None, [next((each for each in found if each is not None), "")])
