"""Cases that are planned from what a candidate shows when it is run: the sizes that it takes, and its tiles."""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import torch

from opwright.execution.gpus import is_real_gpu
from opwright.execution.kernel_watch import KernelWatch
from opwright.execution.process_state import undoing_changes
from opwright.execution.refusals import is_refusal
from opwright.gpu.faults import Stopped
from opwright.inputs.choices import Rejected
from opwright.subjects.cases import LIGHT, CasePlanner, Site, Sized
from opwright.subjects.domains import REDRAWN
from opwright.subjects.integers.sequences import NEAR
from opwright.subjects.kinds import Params
from opwright.subjects.pairing import build, move_module
from opwright.subjects.slots import with_leaves
from opwright.subjects.space import LENGTHS, VALUES, InputSpace, Variation
from opwright.subjects.structure import flatten
from opwright.subjects.subject import Subject

#: Smaller numbers are options or among the usual edges already, and larger ones cost too much to pass.
_LEAST, _MOST = 3, 1 << 16
#: At each depth: the most tiles, and the most cases.
_MOST_TILES, _MOST_CASES = (3, 6, 12), (6, 24, 300)
#: A kernel that works in stages divides an extent among a number of splits, which each of these changes.
_LADDER = (557, 263, 811, 383, 1171, 181, 1699)
#: What a kernel may want an extent to be a multiple of.
_STEPS = (2, 4, 8, 16, 32, 64, 128, 256)


class _Trying:
    """Runs the candidate only to see what it does. Its answers are judged later."""

    def __init__(self, space: InputSpace, site: Site, *, backward: bool) -> None:
        self._space, self._site, self._backward = space, site, backward
        self.has_stages = False
        self._seen: dict[tuple[tuple[str, int], ...], set[int] | None] = {}

    def numbers(self, chosen: Mapping[str, int]) -> set[int] | None:
        """The integers that its launches show at these sizes, or None if it refuses them."""
        if (key := tuple(sorted(chosen.items()))) not in self._seen:
            self._seen[key] = self._run(chosen)
        return self._seen[key]

    def _run(self, chosen: Mapping[str, int]) -> set[int] | None:
        space, task, device = self._space, self._space.task, self._site.device
        sizes, watch = space.form.sizes_for(chosen), KernelWatch(task.kernel_use, device, 0, self._site.seconds)
        watch.session.numbers, watch.session.is_a_probe = set(), True
        try:
            leaves = space.values(Variation(sizes, kind=REDRAWN))
            with undoing_changes(), task.as_candidate(device):
                model = build(task.candidate, space.probe.init_for(sizes), space.seed)
                if isinstance(model, torch.nn.Module):
                    move_module(model, device, None, None)
                call = with_leaves(space.probe.call, leaves).map(partial(self._placed, device))
                with watch.watching(), torch.set_grad_enabled(self._backward):
                    outputs = [each for each in flatten(call.apply(model)).values() if each.requires_grad]
                    if outputs:
                        torch.autograd.backward(outputs, list(map(torch.ones_like, outputs)))
        except Rejected:
            return None
        except Stopped:
            pass  # The case that has these sizes will report it.
        except (Exception, SystemExit) as error:
            if is_refusal(error, lambda: None):
                return None
        self.has_stages |= len(watch.session.kernels) > 1 + self._backward
        return watch.session.numbers if watch.session.launches or watch.session.stopped else None

    def _placed(self, device: str, leaf: object) -> object:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return leaf.to(device).requires_grad_(self._backward and leaf.is_floating_point()).clone()


class _TilePlanner:
    def __init__(self, subject: Subject, planner: CasePlanner, site: Site, *, backward: bool) -> None:
        self._space, self._planner, self._extents = subject.space, planner, subject.space.form.extents
        # A kernel in C++ for the CPU shows nothing, and may crash.
        self._is_watched = site.device != "cpu" and subject.space.task.kernel_use.has_kernel
        self._trying = _Trying(subject.space, site, backward=backward)

    def _takes(self, chosen: Mapping[str, int]) -> bool:
        return self._planner.cost(chosen) is not None and self._trying.numbers(chosen) is not None

    @cached_property
    def _picky(self) -> list[str]:
        """The extents of which it refuses a ragged size."""
        apart = self._planner.apart
        if not self._is_watched or self._takes(apart):
            return []
        return [name for name, size in apart.items() if not self._takes({name: size})]

    def _nearest_taken(self, name: str, size: int) -> int | None:
        """The least size from this one on that it takes, beside the example's other sizes."""
        if name not in self._picky:
            unit = self._extents[name].unit
            return size if self._planner.cost({name: size}) is not None or unit == 1 else -(-size // unit) * unit
        options = sorted({*(-(-size // step) * step for step in _STEPS), 1 << (size - 1).bit_length()})
        small = self._planner.smaller({name: self._extents[name].size}, 0)
        others = {key: each for key, each in small.items() if key not in self._picky}
        return next((each for each in options if self._takes({**others, name: each})), None)

    @cached_property
    def _small(self) -> dict[str, int]:
        """Sizes that it takes and that cost little."""
        small = self._planner.smaller({}, 0)
        taken = {name: self._nearest_taken(name, size) for name, size in small.items()}
        return {name: size for name, size in taken.items() if size and size < self._extents[name].size}

    @cached_property
    def _tiles(self) -> list[int]:
        """The call's own integers, and those of its launches that do not change with the sizes."""
        probe, varied = self._space.probe, {slot for extent in self._extents.values() for slot in extent.slots}
        given = {size for slot, size in probe.slots.items() if slot.kind != "tensor" and slot not in varied}
        shown = (self._trying.numbers({}) or set()) if self._is_watched else set()
        other = (self._trying.numbers(self._small if self._picky else self._planner.apart) if shown else None) or shown
        tiles = [*sorted(given, reverse=True), *sorted(shown & other, reverse=True)]
        return [each for each in dict.fromkeys(tiles) if _LEAST <= each <= _MOST][: _MOST_TILES[self._planner.level]]

    def _with(self, name: str, size: int, more: Params) -> Iterator[Sized]:
        if (taken := self._nearest_taken(name, size)) and taken != self._extents[name].size:
            chosen = self._planner.with_room({**self._small, name: taken}, name)
            if (self._planner.cost(chosen) or 0) <= 8 * LIGHT:
                yield chosen, more

    def _sequences(self, tile: int, more: Params) -> Iterator[Sized]:
        """With room for lengths on both sides of the tile."""
        form = self._space.form
        for lengths in form.integers.family[:1] + form.integers.family[-1:][: len(form.integers.family) - 1]:
            if (limit := lengths.total or lengths.capacity) is None:
                continue
            slot, sizes = limit.products[0][0], self._space.probe.slots
            wanted = 4 * tile + 7 if lengths.total else 2 * tile + 1
            size = max(sizes[slot], -(-wanted * sizes[slot] // limit.at(sizes)))
            for name in (name for name, extent in self._extents.items() if slot in extent.slots):
                kept = {
                    key: each for key, each in self._small.items() if limit.slots.isdisjoint(self._extents[key].slots)
                }
                yield self._planner.with_room({**kept, name: size}, name), {LENGTHS: f"{NEAR}{tile}", **more}

    def cases(self, *, varies_values: bool) -> Iterator[Sized]:
        more = self._planner.other_values
        for name in self._picky:
            for size in (1, 33, 129, 2 * self._extents[name].size + 1):
                yield from self._with(name, size, more)
        if self._picky and varies_values and not self._space.is_discrete:
            taken = {name: self._nearest_taken(name, 33) or self._extents[name].size for name in self._picky}
            yield from (({**self._small, **taken}, {VALUES: kind}) for kind in ("negative", "large"))
        for tile in self._tiles:
            yield from self._sequences(tile, more)
        ladder = iter(_LADDER if self._trying.has_stages else ())
        for factor, step in ((1, 1), (1, 0), (1, -1), (2, 1), (2, 0)):
            sizes = [*(factor * tile + step for tile in self._tiles), *itertools.islice(ladder, 2)]
            for size, name in itertools.product(sizes, self._extents):
                yield from self._with(name, size, more)


def tile_cases(subject: Subject, planner: CasePlanner, *, backward: bool) -> Iterator[Params]:
    """Those that the usual sizes lack."""
    site, space = planner.site, subject.space
    if site is None or "sizes" not in subject.binding or space.task.declared or not space.form.extents:
        return
    if is_real_gpu(site.device) and space.examples.cost.elements > 100 * LIGHT:
        return
    tried = {frozenset(each.items()) for each in planner.sizes()}

    def is_new(case: Sized) -> bool:
        key = frozenset((planner.params(case[0]) | case[1]).items())
        was_tried = key in tried
        tried.add(key)
        return not was_tried

    cases = _TilePlanner(subject, planner, site, backward=backward).cases(varies_values="values" in subject.binding)
    yield from planner.within_budget(filter(is_new, cases), 0, _MOST_CASES[planner.level])
