"""Which cases are tried on a user's candidate, and the axis that each of them varies."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from opwright.core.case import FAULT
from opwright.core.names import DEPTHS, Depth, VariedAxis, dtype_label
from opwright.subjects.domains import FINITE_KINDS, REDRAWN, SPECIAL_KINDS
from opwright.subjects.space import DRAW, EXAMPLE, LAYOUT, LAYOUTS, STATE, VALUES, InputSpace

Params = dict[str, str]

#: At each depth: sizes around powers of two that every extent takes, and what the cases of one axis may cost in all.
_EDGES = ((1, 17), (1, 2, 15, 33, 129), (1, 2, 3, 7, 8, 9, 15, 17, 31, 33, 63, 65, 127, 129, 255, 257, 1023, 1025))
_BUDGET = (2_000_000, 5_000_000, 200_000_000)
#: Lengths to try for a long extent, past the usual block sizes. A multiple of many numbers follows each.
_LONG = (4099, 4160, 1025, 1088, 257, 320)
#: The other extents of a long case are at most this, if the reference allows.
_SMALL = (3, 5, 7, 8, 16)
#: Cases that vary something else than sizes are made smaller than an example which costs more elements than this.
_LIGHT = 60_000
#: A gradient is not defined at a tie or a kink, so those values are for the forward pass only.
_SMOOTH_KINDS = ("signed", "large", "tiny")


def axis_of(space: InputSpace, params: Mapping[str, str], dtypes: Sequence[str]) -> VariedAxis | None:
    """The least binding axis that a case varies, or None for an example as it was given."""
    if params.get(VALUES) in SPECIAL_KINDS:
        return "special"
    if LAYOUT in params:
        return "layouts"
    if any(params.get(name) == "0" for name in space.extents):
        return "empty"
    if "dtype" in params and params["dtype"] not in (dtypes or [dtype_label(space.dtype)]):
        return "dtypes"
    if params.keys() <= {"dtype", EXAMPLE, FAULT}:
        return None
    return "sizes" if any(name in params for name in space.extents) and DRAW not in params else "values"


class CasePlanner:
    def __init__(self, space: InputSpace, depth: Depth, compiles: bool) -> None:
        self._space, self._level = space, DEPTHS.index(depth)
        # A backend that compiles does so anew for other sizes, layouts and dtypes, and so gets few of those.
        self._most = (2, 4, 40)[self._level] if compiles else 1000
        # Other values need no new compile if the sizes are the example's.
        self._compiles, self._light = compiles, {} if compiles else self._smaller({}, _LIGHT)
        self.is_costly = space.examples.cost.total > _BUDGET[self._level]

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

    def values(self, *, smooth: bool = False) -> Iterator[Params]:
        space = self._space
        state = {STATE: "random"} if space.has_constant_state else {}
        scalars = [{name: label} for name, (_, options) in space.scalars.items() for label in options]
        others = [kind for kind in (*FINITE_KINDS, REDRAWN) if kind not in _SMOOTH_KINDS and not smooth]
        if space.is_discrete:
            variations = [{VALUES: REDRAWN}, {VALUES: REDRAWN, **state}, *scalars]
        elif self._compiles:
            # Other parameters and other scalars are compiled anew, so they come last.
            variations = [*({VALUES: kind} for kind in (*_SMOOTH_KINDS, *others)), {VALUES: "signed", **state}]
            variations += scalars[: self._most // 2]
        else:
            variations = [{VALUES: "signed", **state}, {VALUES: "large"}, {VALUES: "tiny"}, *scalars]
            variations += [{VALUES: kind, **state} for kind in others]
        rounds = range(1, 4 if self._level == 2 else 2)
        cases = ((self._light, {**each, DRAW: str(n)}) for n in rounds for each in variations)
        return self._within_budget(cases, 2, len(rounds) * len(variations))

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
        extents, more = self._space.extents, {VALUES: "signed"}
        edges = sorted(_EDGES[self._level], key=lambda size: (size not in (15, 17, 33), size != 1))

        def cases() -> Iterator[dict[str, int]]:
            # All extents at once, ragged and no two alike.
            apart: dict[str, int] = {}
            for name, size in zip(extents, itertools.cycle((5, 7, 9, 11, 13, 3))):
                apart |= {name: size} if self._cost({**apart, name: size}) is not None else {}
            yield from [apart] * bool(apart)
            yield from (chosen for name in extents for chosen in self._long(name))
            yield from (
                self._smaller({name: self._accepted_multiple(name, size)}, _LIGHT // 4)
                for size in edges
                for name in extents
                if size != extents[name].size
            )

        return self._within_budget(((chosen, more) for chosen in cases()), 1 if self.is_costly else 1 + len(extents))

    def _some(self, axis: VariedAxis, variations: list[Params], binding: Sequence[str]) -> Iterator[Params]:
        """An axis that does not bind gets just enough cases to say how the candidate does there."""
        taken = variations if axis in binding or self._level == 2 else variations[:2]
        return self._within_budget(((self._light, each) for each in taken), axis in binding)

    def layouts(self, binding: Sequence[str]) -> Iterator[Params]:
        return self._some("layouts", [{LAYOUT: layout, VALUES: "signed"} for layout in LAYOUTS[1:]], binding)

    def other_axes(self, binding: Sequence[str], dtypes: Sequence[str]) -> Iterator[Params]:
        light = self._light
        if not self._space.is_discrete:
            yield from self._some("special", [{VALUES: kind} for kind in SPECIAL_KINDS], binding)
        yield from self.layouts(binding)
        if self._space.dtype:
            others = [name for name in ("float32", "float16", "bfloat16") if name not in dtypes]
            yield from self._some("dtypes", [{"dtype": name} for name in others], binding)
        empty = (
            self._params(light) | {name: "0"}
            for name in self._space.extents
            if self._cost({**light, name: 0}) is not None
        )
        yield from itertools.islice(empty, None if "empty" in binding else not (self._compiles and self.is_costly))

    def light(self) -> Params:
        return self._params(self._light) | {VALUES: "signed", DRAW: "1"}


def later_calls(space: InputSpace) -> Iterator[tuple[str, Params]]:
    """Calls to make on one model after its example, each with words for what is new in it.

    A compiler specialises on the first call, generalises on the second, and only then reuses what it has.
    """
    scalars = {name: list(options) for name, (_, options) in space.scalars.items() if options}
    for turn in range(3 * bool(scalars)):
        labels = {name: options[turn % len(options)] for name, options in scalars.items()}
        yield "other Python scalars", {**labels, VALUES: REDRAWN}
    extents = {name: each for name, each in space.extents.items() if all(slot.kind != "init" for slot in each.slots)}
    is_costly = space.examples.cost.total > _BUDGET[1]
    for sizes in ((3, 5, 7, 9, 11), (4, 17, 6, 33, 10), *[(1, 2, 2, 2, 2)] * (not is_costly)):
        chosen: dict[str, int] = {}
        for (name, extent), size in zip(extents.items(), itertools.cycle(sizes)):
            accepted = (
                each for each in (size, 2 * extent.size) if space.accepted(space.sizes_for({**chosen, name: each}))
            )
            chosen[name] = next(accepted, extent.size)
        if space.sizes_for(chosen):
            yield "other sizes", {**{name: str(size) for name, size in chosen.items()}, VALUES: REDRAWN}
