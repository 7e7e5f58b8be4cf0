"""Which cases are tried on a user's candidate, and the axis that each of them varies."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from opwright.core.case import FAULT
from opwright.core.names import DEPTHS, Depth, VariedAxis, dtype_label
from opwright.subjects.domains import FINITE_KINDS, NEARBY, REDRAWN, SPECIAL_KINDS
from opwright.subjects.space import DRAW, EXAMPLE, LAYOUT, LAYOUTS, MODE, STATE, VALUES, InputSpace

Params = dict[str, str]

#: At each depth: sizes around powers of two that every extent takes, and what the cases of one axis may cost in all.
_EDGES = ((1, 17), (1, 2, 15, 33, 129), (1, 2, 3, 7, 8, 9, 15, 17, 31, 33, 63, 65, 127, 129, 255, 257, 1023, 1025))
_BUDGET = (2_000_000, 5_000_000, 200_000_000)
#: Lengths to try for a long extent, past the usual block sizes. A multiple of many numbers follows each.
_LONG = (4099, 4160, 1025, 1088, 257, 320)
#: The other extents of a long case are at most this, if the reference allows.
_SMALL = (3, 5, 7, 8, 16)
#: What an axis cannot afford at the example's size is tried at one that costs no more than this, if sizes bind.
_LIGHT = 60_000
#: A gradient is not defined at a tie or a kink, so those values are for the forward pass only.
_SMOOTH_KINDS = ("signed", "large", "tiny")


def axis_of(space: InputSpace, params: Mapping[str, str], dtypes: Sequence[str]) -> VariedAxis | None:
    """The least binding axis that a case varies, or None for an example as it was given."""
    if params.get(VALUES) in SPECIAL_KINDS:
        return "special"
    if any(params.get(name) == "0" for name in space.extents):
        return "empty"
    if "dtype" in params and params["dtype"] not in (dtypes or [dtype_label(space.dtype)]):
        return "dtypes"
    if LAYOUT in params:
        return "layouts"
    if MODE in params:
        return "modes"
    if params.keys() <= {"dtype", EXAMPLE, FAULT}:
        return None
    return "sizes" if any(name in params for name in space.extents) else "values"


def _other_state(space: InputSpace) -> Params:
    return {STATE: "random"} if space.has_constant_state and space.can_vary_state else {}


def livelier_values(space: InputSpace) -> list[Params]:
    """What to try when the reference's output did not depend on a case's values."""
    kinds = ("signed", "tiny", REDRAWN) if space.accepts_other_values else (NEARBY,)
    return [{VALUES: kind, **_other_state(space), DRAW: "1"} for kind in kinds]


class CasePlanner:
    def __init__(self, space: InputSpace, depth: Depth, compiles: bool, binding: Sequence[str]) -> None:
        self._space, self._level, self._binding = space, DEPTHS.index(depth), binding
        # A backend that compiles does so anew for other sizes, layouts and dtypes, and so gets few of those.
        self._most = (2, 4, 40)[self._level] if compiles else 1000
        self._compiles = compiles
        # Signs find more faults than the example's own values do, but they may be varied only if values bind.
        self._other_values = {VALUES: "signed" if "values" in binding else REDRAWN}
        self.is_costly = space.examples.cost.total > _BUDGET[self._level]

    @cached_property
    def _light(self) -> dict[str, int]:
        # Other values need no new compile if the sizes are the example's.
        return self._smaller({}, _LIGHT) if "sizes" in self._binding and not self._compiles else {}

    def _cost(self, chosen: Mapping[str, int]) -> int | None:
        sizes = self._space.sizes_for(chosen)
        found = self._space.accepted(sizes)
        return found.cost.elements if found else None if sizes else self._space.examples.cost.elements

    def _smaller(self, chosen: Mapping[str, int], wanted: int) -> dict[str, int]:
        """`chosen`, with other extents made small, the largest first, until the case costs no more than is wanted."""
        chosen, extents = dict(chosen), self._space.extents
        for place, name in enumerate(
            sorted(extents.keys() - chosen.keys(), key=lambda name: (-extents[name].size, name))
        ):
            if (self._cost(chosen) or wanted + 1) <= wanted:
                break
            # Neighbouring extents get different sizes, so that none can stand in for another.
            for size in (size for size in _SMALL[place % 3 :] if size < extents[name].size):
                alone = {name: size}
                if self._cost(alone) is not None:
                    chosen |= alone
                    break
        return chosen

    def _params(self, chosen: Mapping[str, int], **more: str) -> Params:
        return {name: str(size) for name, size in chosen.items() if size != self._space.extents[name].size} | more

    def _within_budget(
        self, cases: Iterator[tuple[dict[str, int], Params]], least: int, most: int = 0
    ) -> Iterator[Params]:
        spent, overhead = 0, self._space.examples.cost.total - self._space.examples.cost.elements
        costed = ((cost, chosen, more) for chosen, more in cases if (cost := self._cost(chosen)) is not None)
        for count, (cost, chosen, more) in enumerate(itertools.islice(costed, most or self._most)):
            if count >= least and spent + cost + overhead > _BUDGET[self._level]:
                return
            spent += cost + overhead
            yield self._params(chosen) | more

    def examples(self) -> list[Params]:
        return [{}, *({EXAMPLE: str(number)} for number in range(1, len(self._space.examples.calls)))]

    def _at_own_size(self, variations: Sequence[Params], least: int, most: int = 0) -> Iterator[Params]:
        """An axis varies only itself. What does not fit its budget that way follows at a smaller size."""
        own = list(self._within_budget((({}, each) for each in variations), least, most))
        yield from own
        if least and len(own) < len(variations) and self._light:
            yield from self._within_budget(((self._light, each) for each in variations[len(own) :]), 0, most)

    @cached_property
    def _state(self) -> Params:
        return _other_state(self._space)

    def values(self, *, smooth: bool = False) -> Iterator[Params]:
        space, state = self._space, self._state
        if "values" not in self._binding:
            return iter(())
        scalars = [{name: label} for name, (_, options) in space.scalars.items() for label in options]
        others = [] if smooth else [kind for kind in (*FINITE_KINDS, REDRAWN) if kind not in _SMOOTH_KINDS]
        if space.is_discrete:
            variations = [{VALUES: REDRAWN}, {VALUES: REDRAWN, **state}, *scalars]
        elif self._compiles:
            # Other parameters and other scalars are compiled anew, so they come last.
            variations = [*({VALUES: kind} for kind in (*_SMOOTH_KINDS, *others)), {VALUES: "signed", **state}]
            variations += scalars[: self._most // 2]
        else:
            variations = [{VALUES: "signed", **state}, {VALUES: "large"}, {VALUES: "tiny"}, *scalars]
            variations += [{VALUES: kind, **state} for kind in others]
        if not (space.is_discrete or space.accepts_other_values):
            variations.insert(0, {VALUES: NEARBY, **state})
        rounds = range(1, 4 if self._level == 2 else 2)
        cases = [{**each, DRAW: str(n)} for n in rounds for each in variations]
        return self._at_own_size(cases, 2, len(cases))

    def _long(self, name: str) -> Iterator[dict[str, int]]:
        """One case with the extent well above the example's, and past the usual block sizes if that is affordable."""
        size = self._space.extents[name].size
        others = self._smaller({name: size}, 0)
        lengths = [2 * size + 3, 3 * size]
        for length in [*(each for each in _LONG if each > 2 * size), *lengths]:
            if (self._cost({**others, name: length}) or _LONG[0] ** 2) <= max(
                8 * _LIGHT, 4 * (self._cost(others) or 0)
            ) or (length in lengths and self._cost({**others, name: length})):
                yield {**others, name: length}
                return

    def _accepted_multiple(self, name: str, size: int) -> int:
        """An extent may have to be a multiple of a number of groups or heads. Each of those is then ragged instead."""
        multiples = (size * factor for factor in (1, 2, 4, 8, 16) if size * factor <= 256)
        return next((each for each in multiples if self._cost({**self._light, name: each}) is not None), size)

    def sizes(self) -> Iterator[Params]:
        if "sizes" not in self._binding:
            return iter(())
        extents, more = self._space.extents, self._other_values
        edges = sorted(_EDGES[self._level], key=lambda size: (size not in (15, 17, 33), size != 1))

        def cases() -> Iterator[dict[str, int]]:
            # All extents at once, ragged and no two alike.
            apart: dict[str, int] = {}
            for name, size in zip(extents, itertools.cycle((5, 7, 9, 11, 13, 3))):
                apart |= {name: size} if self._cost({**apart, name: size}) is not None else {}
            if apart:
                yield apart
            yield from (chosen for name in extents for chosen in self._long(name))
            yield from (
                self._smaller({name: self._accepted_multiple(name, size)}, _LIGHT // 4)
                for size in edges
                for name in extents
                if size != extents[name].size
            )

        return self._within_budget(((chosen, more) for chosen in cases()), 1 if self.is_costly else 1 + len(extents))

    def _some(self, axis: VariedAxis, variations: list[Params]) -> Iterator[Params]:
        """An axis that does not bind gets just enough cases to say how the candidate does there."""
        binds = axis in self._binding
        return self._at_own_size(variations if binds or self._level == 2 else variations[:2], binds)

    def layouts(self) -> Iterator[Params]:
        layouts = filter(self._space.has_layout, LAYOUTS[1:])
        # The example's own values are always in the reference's domain.
        values = self._other_values if self._space.accepts_other_values else {}
        return self._some("layouts", [{LAYOUT: layout, **values} for layout in layouts])

    def modes(self) -> Iterator[Params]:
        space = self._space
        if not (space.task.has_candidate or "modes" in self._binding) or not space.task.candidate_is_module:
            return iter(())
        variations = [{MODE: mode} for mode in space.other_modes]
        if "values" in self._binding:
            variations += [{MODE: mode, VALUES: "signed", **self._state} for mode in space.other_modes]
        return self._some("modes", variations)

    def other_axes(self, dtypes: Sequence[str]) -> Iterator[Params]:
        if not self._space.is_discrete:
            yield from self._some("special", [{VALUES: kind} for kind in SPECIAL_KINDS])
        if self._space.dtype:
            others = [name for name in ("float32", "float16", "bfloat16") if name not in dtypes]
            yield from self._some("dtypes", [{"dtype": name} for name in others])
        empty = ({name: "0"} for name in self._space.extents if self._cost({name: 0}) is not None)
        if "empty" in self._binding:
            yield from empty
        elif not (self._compiles and self.is_costly):
            yield from itertools.islice(empty, 1)

    def repeatable(self) -> Params:
        """One case that is cheap enough to call many times."""
        is_cheap = self._space.examples.cost.elements <= 8 * _LIGHT
        values = self._other_values if self._space.accepts_other_values else {VALUES: NEARBY}
        return self._params({} if is_cheap else self._light) | values | {DRAW: "1"}


def later_calls(space: InputSpace) -> Iterator[tuple[str, Params]]:
    """Calls to make on one model after its example, each with words for what is new in it.

    A compiler specialises on the first call, generalises on the second, and only then reuses what it has.
    """
    scalars = {name: list(options) for name, (_, options) in space.scalars.items() if options}
    for turn in range(3 if scalars else 0):
        labels = {name: options[turn % len(options)] for name, options in scalars.items()}
        yield "other Python scalars", {**labels, VALUES: REDRAWN}
    extents = {name: each for name, each in space.extents.items() if all(slot.kind != "init" for slot in each.slots)}
    is_costly = space.examples.cost.total > _BUDGET[1]
    rounds = [(3, 5, 7, 9, 11), (4, 17, 6, 33, 10)]
    if not is_costly:
        rounds.append((1, 2, 2, 2, 2))
    for sizes in rounds:
        chosen: dict[str, int] = {}
        for (name, extent), size in zip(extents.items(), itertools.cycle(sizes)):
            accepted = (
                each for each in (size, 2 * extent.size) if space.accepted(space.sizes_for({**chosen, name: each}))
            )
            chosen[name] = next(accepted, extent.size)
        if space.sizes_for(chosen):
            yield "other sizes", {**{name: str(size) for name, size in chosen.items()}, VALUES: REDRAWN}
