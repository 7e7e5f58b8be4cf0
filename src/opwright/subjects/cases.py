"""Which cases are tried on a user's candidate."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from opwright.core.names import DEPTHS, Depth, VariedAxis
from opwright.subjects.cost import Cost
from opwright.subjects.domains import NEARBY, REDRAWN, SPECIAL_KINDS
from opwright.subjects.integers.sequences import NEAR, PATTERNS
from opwright.subjects.kinds import SMOOTH_KINDS, Params, kinked_values, other_state, rarer_values, stale_values
from opwright.subjects.space import (
    DECLARED,
    DRAW,
    EXAMPLE,
    LAYOUT,
    LAYOUTS,
    LENGTHS,
    MODE,
    RANK,
    VALUES,
    InputSpace,
)
from opwright.subjects.stale import STALE_NAN

#: The extents that differ from the example's, and the other parameters.
Sized = tuple[dict[str, int], Params]

#: At each depth: sizes around powers of two that every extent takes, and what the cases of one axis may cost in all.
_EDGES = ((1, 17), (1, 2, 15, 33, 129), (1, 2, 3, 7, 8, 9, 15, 17, 31, 33, 63, 65, 127, 129, 255, 257, 1023, 1025))
_BUDGET = (2_000_000, 5_000_000, 200_000_000)
#: At each depth, the most cases of one axis that are taken from `draw_inputs`.
_DECLARED = (8, 30, 200)
#: Lengths to try for a long extent, past the usual block sizes. A multiple of many numbers follows each.
_LONG = (4099, 4160, 1025, 1088, 257, 320)
#: The other extents of a long case are at most this, if the reference allows.
_SMALL = (3, 5, 7, 8, 16)
#: What an axis cannot afford at the example's size is tried at one that costs no more than this, if sizes bind.
LIGHT = 60_000


class Site(NamedTuple):
    """Where a candidate runs in eager mode, and the CPU time that simulating one run may take."""

    device: str
    seconds: float


class CasePlanner:
    def __init__(
        self, space: InputSpace, depth: Depth, compiles: bool, binding: Sequence[str], site: Site | None
    ) -> None:
        self.site = site
        self._space, self._form, self._depth, self._binding = space, space.form, depth, binding
        self.level = DEPTHS.index(depth)
        # A backend that compiles does so anew for other sizes, layouts and dtypes, and so gets few of those.
        self._most = (2, 4, 40)[self.level] if compiles else 1000
        self._compiles = compiles
        # Signs find more faults than the example's own values do, but they may be varied only if values bind.
        self.other_values = {VALUES: "signed" if "values" in binding else REDRAWN}
        self.is_costly = space.examples.cost.total > _BUDGET[self.level]

    @cached_property
    def _light(self) -> dict[str, int]:
        # Other values need no new compile if the sizes are the example's.
        return self.smaller({}, LIGHT) if "sizes" in self._binding and not self._compiles else {}

    def cost(self, chosen: Mapping[str, int]) -> int | None:
        """With the calls that it makes beyond the example's. None if the reference refuses those sizes."""
        if not (sizes := self._form.sizes_for(chosen)):
            return self._space.examples.cost.elements
        found = self._form.accepted(sizes)
        if found is None:
            return None
        return Cost(found.cost.elements, max(0, found.cost.calls - self._space.examples.cost.calls)).total

    def smaller(self, chosen: Mapping[str, int], wanted: int) -> dict[str, int]:
        """`chosen`, with other extents made small, the largest first, until the case costs no more than is wanted."""
        chosen, extents = dict(chosen), self._form.extents
        names = sorted(extents.keys() - chosen.keys(), key=lambda name: (-extents[name].size, name))
        for place, name in enumerate(names):
            if (self.cost(chosen) or wanted + 1) <= wanted:
                break
            # Neighbouring extents get different sizes, so that none can stand in for another.
            sizes = (size * extents[name].unit for size in _SMALL[place % 3 :])
            for size in (size for size in sizes if size < extents[name].size):
                is_possible = self._form.is_possible(self._form.sizes_for({**chosen, name: size}))
                if is_possible and self.cost({name: size}) is not None:
                    chosen[name] = size
                    break
        return chosen

    def params(self, chosen: Mapping[str, int]) -> Params:
        return {name: str(size) for name, size in chosen.items() if size != self._form.extents[name].size}

    def within_budget(self, cases: Iterable[Sized], least: int, most: int = 0) -> Iterator[Params]:
        spent, overhead = 0, self._space.examples.cost.total - self._space.examples.cost.elements
        costed = ((cost, chosen, more) for chosen, more in cases if (cost := self.cost(chosen)) is not None)
        for count, (cost, chosen, more) in enumerate(itertools.islice(costed, most or self._most)):
            if count >= least and spent + cost + overhead > _BUDGET[self.level]:
                return
            spent += cost + overhead
            yield self.params(chosen) | more

    def examples(self) -> list[Params]:
        return [{}, *({EXAMPLE: str(number)} for number in range(1, len(self._space.examples.calls)))]

    def _declared(self, axis: VariedAxis) -> Iterator[Params]:
        declared = self._space.task.declared
        assert declared is not None
        most = min(self._most, _DECLARED[self.level]) if axis in self._binding else 2
        cases = itertools.islice(declared.cases(axis, self._depth, self._space.dtype), most)
        return ({DECLARED: "yes", **params} for params in cases)

    def _at_own_size(self, variations: Sequence[Params], least: int, most: int = 0) -> Iterator[Params]:
        """An axis varies only itself. What does not fit its budget that way follows at a smaller size."""
        own = list(self.within_budget((({}, each) for each in variations), least, most))
        yield from own
        if least and len(own) < len(variations) and self._light:
            yield from self.within_budget(((self._light, each) for each in variations[len(own) :]), 0, most)

    @cached_property
    def state(self) -> Params:
        return other_state(self._space)

    def _kinds_of_values(self, *, smooth: bool) -> list[Params]:
        space, state = self._space, self.state
        scalars = [{name: label} for name, (_, options) in space.scalars.items() for label in options]
        others = [] if smooth else list(rarer_values(space))
        if space.is_discrete:
            return [{VALUES: REDRAWN}, {VALUES: REDRAWN, **state}, *scalars, *others]
        if self._compiles:
            # Other parameters and other scalars are compiled anew, so they come last.
            variations = [*({VALUES: kind} for kind in SMOOTH_KINDS), *others, {VALUES: "signed", **state}]
            variations += scalars[: self._most // 2]
        else:
            variations = [{VALUES: "signed", **state}, {VALUES: "large"}, {VALUES: "tiny"}, *scalars]
            variations += [{**each, **state} for each in (kinked_values(space) if smooth else others)]
        return variations if space.accepts_other_values else [{VALUES: NEARBY, **state}, *variations]

    def values(self, *, smooth: bool = False) -> Iterator[Params]:
        """With `smooth`, those that suit a gradient."""
        if "values" not in self._binding:
            return
        if self._space.task.declared:
            yield from self._declared("values")
            if self.state:
                yield {**self.state, DRAW: "1"}
            return
        rounds = range(1, 4 if self.level == 2 else 2)
        cases = [{**each, DRAW: str(n)} for n in rounds for each in self._kinds_of_values(smooth=smooth)]
        yield from self._at_own_size(cases, 2, len(cases))

    def sequences(self) -> Iterator[Params]:
        """Other lengths in tensors of the example's shapes. They are values as much as they are sizes."""
        if self._space.task.declared or {"values", "sizes"}.isdisjoint(self._binding) or not self._form.integers.family:
            return
        patterns = [*PATTERNS, f"{NEAR}16", *([f"{NEAR}8", f"{NEAR}64"] if self.level else [])]
        rounds = range(1, 4 if self.level == 2 else 2)
        cases = [{LENGTHS: each, **self.other_values, DRAW: str(n)} for n in rounds for each in patterns]
        yield from self._at_own_size(cases, 3, len(cases))

    def _long(self, name: str) -> Iterator[dict[str, int]]:
        """One case with the extent well above the example's, and past the usual block sizes if that is affordable."""
        size = self._form.extents[name].size
        others = self.smaller({name: size}, 0)
        affordable = max(8 * LIGHT, 4 * (self.cost(others) or 0))
        lengths = [2 * size + 3, 3 * size]
        for length in [*(each for each in _LONG if each > 2 * size), *lengths]:
            chosen = self.with_room({**others, name: length}, name)
            if (cost := self.cost(chosen)) and (cost <= affordable or length in lengths):
                yield chosen
                return

    def with_room(self, chosen: dict[str, int], name: str) -> dict[str, int]:
        """Without the choice of a capacity that this extent has outgrown, which then follows by itself."""
        short = {slot for slot, _ in self._form.integers.shortfalls(self._form.sizes_for(chosen))}
        extents = self._form.extents
        return {key: size for key, size in chosen.items() if key == name or short.isdisjoint(extents[key].slots)}

    def _accepted_multiple(self, name: str, size: int) -> int:
        """An extent may have to be a multiple of a number of groups or heads. Each of those is then ragged instead."""
        unit = self._form.extents[name].unit
        multiples = [*(size * factor for factor in (1, 2, 4, 8, 16) if size * factor <= 256), size * unit]
        light = {key: each for key, each in self._light.items() if key != name}
        return next((each for each in multiples if self.cost(self.with_room({**light, name: each}, name))), size)

    @cached_property
    def apart(self) -> dict[str, int]:
        """All extents at once, ragged and no two alike."""
        apart: dict[str, int] = {}
        for (name, extent), size in zip(self._form.extents.items(), itertools.cycle((5, 7, 9, 11, 13, 3))):
            for each in dict.fromkeys((size, size * extent.unit)):
                if self.cost({**apart, name: each}) is not None:
                    apart[name] = each
                    break
        return apart

    def _multiples(self) -> Iterator[dict[str, int]]:
        """Where one extent has to be a multiple of another, as heads are of key heads, other factors."""
        extents = self._form.extents
        for (first, small), (second, large) in itertools.permutations(extents.items(), 2):
            if large.size % max(small.size, 1) or self.cost({first: 2, second: 4}) is None:
                continue
            if self.cost({first: 2, second: 5}) is None and self.cost({first: 4, second: 2}) is None:
                yield from ({first: count, second: count * factor} for count, factor in ((3, 3), (3, 1), (2, 5)))

    def _other_sizes(self) -> Iterator[Sized]:
        extents, more = self._form.extents, self.other_values
        if self.apart:
            yield self.apart, more
        yield from ((chosen, more) for name in extents for chosen in self._long(name))
        has_candidate = self._space.task.has_candidate
        if self.apart and has_candidate and "values" in self._binding and not self._space.is_discrete:
            # What pads a ragged tile shows only beside values that it can outdo.
            yield self.apart, {VALUES: "negative"}
        for size in sorted(_EDGES[self.level], key=lambda size: (size not in (15, 17, 33), size != 1)):
            for name in (name for name in extents if size != extents[name].size):
                yield self.smaller({name: self._accepted_multiple(name, size)}, LIGHT // 4), more
        if has_candidate and len(self.apart) < len(extents):
            yield from ((self.smaller(chosen, LIGHT), more) for chosen in self._multiples())

    def sizes(self) -> Iterator[Params]:
        if "sizes" not in self._binding:
            return
        if self._space.task.declared:
            yield from self._declared("sizes")
            return
        yield from self.within_budget(self._other_sizes(), 1 if self.is_costly else 1 + len(self._form.extents))
        # A kernel in C++ for the CPU may crash at a rank that it never promised.
        if self.site and (self.site.device != "cpu" or not self._space.task.kernel_use.has_kernel):
            yield from self.within_budget((({}, {RANK: each, **self.other_values}) for each in self._space.ranks), 0)

    def _some(self, axis: VariedAxis, variations: list[Params]) -> Iterator[Params]:
        """An axis that does not bind gets just enough cases to say how the candidate does there."""
        binds = axis in self._binding
        return self._at_own_size(variations if binds or self.level == 2 else variations[:2], binds)

    def layouts(self) -> Iterator[Params]:
        if self._space.task.declared:
            return self._declared("layouts")
        layouts = filter(self._space.has_layout, LAYOUTS[1:])
        # The example's own values are always in the reference's domain.
        values = self.other_values if self._space.accepts_other_values else {}
        return self._some("layouts", [{LAYOUT: layout, **values} for layout in layouts])

    def modes(self) -> Iterator[Params]:
        space = self._space
        if not (space.task.has_candidate or "modes" in self._binding) or not space.task.candidate_is_module:
            return iter(())
        variations = [{MODE: mode} for mode in space.other_modes]
        if "values" in self._binding and not space.task.declared:
            variations += [{MODE: mode, VALUES: "signed", **self.state} for mode in space.other_modes]
        return self._some("modes", variations)

    def other_axes(self, dtypes: Sequence[str]) -> Iterator[Params]:
        space = self._space
        if space.task.declared:
            yield from self._declared("special")
        elif not space.is_discrete:
            yield from self._some("special", [{VALUES: kind} for kind in SPECIAL_KINDS])
            if self.site and not space.task.kernel_use.has_kernel:
                yield from self._some("special", list(stale_values(space, STALE_NAN)))
        if space.dtype and not space.task.is_shipped:
            others = [name for name in ("float32", "float16", "bfloat16") if name not in dtypes]
            yield from self._some("dtypes", [{"dtype": name} for name in others])
        if space.task.declared:
            yield from self._declared("empty")
            return
        empty = ({name: "0"} for name in self._form.extents if self.cost({name: 0}) is not None)
        if "empty" in self._binding:
            yield from empty
        elif not (self._compiles and self.is_costly):
            yield from itertools.islice(empty, 1)

    def repeatable(self) -> Params:
        """One case that is cheap enough to call many times."""
        if self._space.task.declared:
            return next(self._declared("values"), {DRAW: "1"})
        is_cheap = self._space.examples.cost.elements <= 8 * LIGHT
        values = self.other_values if self._space.accepts_other_values else {VALUES: NEARBY}
        return self.params({} if is_cheap else self._light) | values | {DRAW: "1"}


def later_calls(space: InputSpace) -> Iterator[tuple[str, Params]]:
    """Calls to make on one model after its example, each with words for what is new in it.

    A compiler specialises on the first call, generalises on the second, and only then reuses what it has.
    """
    if space.task.declared:
        return
    scalars, form = {name: list(options) for name, (_, options) in space.scalars.items() if options}, space.form
    for turn in range(3 if scalars else 0):
        labels = {name: options[turn % len(options)] for name, options in scalars.items()}
        yield "other Python scalars", {**labels, VALUES: REDRAWN}
    extents = {name: each for name, each in form.extents.items() if all(slot.kind != "init" for slot in each.slots)}
    is_costly = space.examples.cost.total > _BUDGET[1]
    rounds = [(3, 5, 7, 9, 11), (4, 17, 6, 33, 10)]
    if not is_costly:
        rounds.append((1, 2, 2, 2, 2))
    for sizes in rounds:
        chosen: dict[str, int] = {}
        for (name, extent), size in zip(extents.items(), itertools.cycle(sizes)):
            accepted = (
                each for each in (size, 2 * extent.size) if form.accepted(form.sizes_for({**chosen, name: each}))
            )
            chosen[name] = next(accepted, extent.size)
        if form.sizes_for(chosen):
            yield "other sizes", {**{name: str(size) for name, size in chosen.items()}, VALUES: REDRAWN}
