"""Choosing cases: every option once, then the crosses that matter most, then every pair of options.

Later draws depend on earlier ones, so the space cannot be listed first. It is discovered by running the
declaration, and each run is guided towards what is not covered yet. Nothing here depends on the run's seed.
"""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from opwright.core.case import OMITTED
from opwright.core.opinfo import OpInfo
from opwright.inputs.choices import Axis, Choice, Rejected, Replay, Role, Scope
from opwright.inputs.recipe import Recipe, Ways, draw_recipe
from opwright.inputs.shapes import LONG, RAGGED, parse_shape

#: An axis's name and one of its keys.
_Option = tuple[str, str]
#: Keys to take where they are on offer, by axis name, or by "*role" for every axis of a role.
_Pins = Mapping[str, str]
#: Roles whose options are crossed fully, "rank" for one shape of each rank, or a key of `_LENGTH_SETS` or `_FIXED`.
Cross = tuple[str, ...]

_LENGTH_SETS = {"ragged": (str(RAGGED),), "long": (str(LONG),), "edge": (str(RAGGED), str(LONG)), "length": None}
_FIXED: dict[str, list[_Pins]] = {
    "float32": [{"dtype": "float32"}],
    "one_sign": [{"*values": "positive"}, {"*values": "negative"}, {"*values": "ties"}],
    "contiguous": [{"*layout": "contiguous"}],
    "defaults": [{"*argument": OMITTED}],
}
_ATTEMPTS = 4
#: With no case after this many runs, the check is taken not to apply to the operator.
_PATIENCE = 40
#: A case grows beyond this many elements only when it is aimed at a size, because large ones cost the most.
_LIGHT = 4200


@dataclass
class _Coverage:
    rng: random.Random
    uses: Counter[_Option] = field(default_factory=Counter)
    #: For an option and a later axis, that axis's keys which have been run together with the option.
    paired: defaultdict[tuple[str, str, str], set[str]] = field(default_factory=lambda: defaultdict(set))
    #: Every option that was ever on offer, with the earlier answers that led to it.
    offered: dict[_Option, _Pins] = field(default_factory=dict)
    #: Likewise for pairs: an option and a later axis, then that axis's keys.
    offered_after: defaultdict[tuple[str, str, str], dict[str, _Pins]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    roles: dict[str, Role] = field(default_factory=dict)
    #: One name may be a tensor's shape in some cases, and a number in others.
    option_roles: dict[_Option, Role] = field(default_factory=dict)
    #: How often an option was in a case that was empty although no drawn size was, as with a batch of `(0,)`.
    emptied: Counter[_Option] = field(default_factory=Counter)
    #: The keys of `offered`, by axis.
    keys: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


def _elements(size: int | tuple[int, ...]) -> int:
    return size if isinstance(size, int) else math.prod(size)


class _GuidedChooser:
    """Answers one run: pinned keys first, else the plainest or, if it `steers`, whatever makes new pairs."""

    def __init__(self, coverage: _Coverage, pins: _Pins, steers: bool) -> None:
        self.coverage, self.pins, self._steers = coverage, pins, steers
        self.taken: list[tuple[Axis, str]] = []
        self._aimed_at_size = any(coverage.roles.get(name) in ("shape", "length") for name in pins)
        self._size = 1

    def choose(self, axis: Axis) -> Choice:
        key = self.pins.get(axis.name) or self.pins.get(f"*{axis.role}")
        if key not in axis.options:
            key = self._best(axis) if self._steers else next(iter(axis.options))
        assert key is not None
        self.taken.append((axis, key))
        if axis.role in ("shape", "length"):
            self._size *= _elements(axis.options[key]) or 1
        return Choice(axis, axis.label(key), axis.options[key])

    def _best(self, axis: Axis) -> str:
        keys = list(axis.options)
        if len(keys) == 1:
            return keys[0]
        coverage = self.coverage
        if axis.role == "length" and self._aimed_at_size:
            # Leave room for the pinned extent, and do not empty the tensor.
            keys = [key for key in keys if 0 < axis.options[key] <= 3] or keys
        elif axis.role in ("shape", "length"):
            keys = [key for key in keys if _elements(axis.options[key]) * self._size <= _LIGHT] or keys[:1]
        elif "*values" in self.pins and axis.role == "form":
            return keys[0]  # Mixed dtypes and scalars would narrow the pinned values.
        # An option that always empties the case never counts as used, so it would be chosen for ever.
        keys = [key for key in keys if coverage.uses[axis.name, key] or coverage.emptied[axis.name, key] < 2] or keys
        candidates = {key for key in keys if not coverage.uses[axis.name, key]} or set(keys)
        start = coverage.rng.randrange(len(self.taken) or 1)
        for earlier, key in self.taken[start:] + self.taken[:start]:
            if len(candidates) == 1:
                break
            candidates = candidates - coverage.paired[earlier.name, key, axis.name] or candidates
        return coverage.rng.choice([key for key in keys if key in candidates])


class _Planner:
    def __init__(self, op: OpInfo, scope: Scope, ways: Ways | None, salt: str) -> None:
        self.op, self.scope, self.ways = op, scope, ways
        self.coverage = _Coverage(random.Random(salt))
        self.seen: set[str] = set()
        self.runs = 0

    def attempt(self, pins: _Pins, target: Sequence[_Option] = (), *, steers: bool = True) -> Recipe | None:
        """Run the declaration once. A run that misses its target, or repeats a case, gives None."""
        self.runs += 1
        if self.runs > _PATIENCE and self.ways and not self.seen:
            return None
        chooser = _GuidedChooser(self.coverage, pins, steers)
        try:
            recipe = draw_recipe(self.op, chooser, self.scope, self.ways)
        except Rejected:
            recipe = None
        taken = {axis.name: key for axis, key in chooser.taken}
        if recipe is None or any(taken.get(name) != key for name, key in target):
            self._note_offers(chooser.taken, pairs=False)
            return None
        self._note_offers(chooser.taken, pairs=not recipe.empty)
        self._note_covered(chooser.taken, recipe.empty)
        if recipe.case.id in self.seen:
            return None
        self.seen.add(recipe.case.id)
        return recipe

    def _note_offers(self, taken: list[tuple[Axis, str]], pairs: bool) -> None:
        coverage = self.coverage
        path: dict[str, str] = {}
        varied: list[_Option] = []
        for axis, key in taken:
            coverage.roles[axis.name] = axis.role
            route = dict(path)
            if not coverage.keys[axis.name].issuperset(axis.options):
                coverage.keys[axis.name].update(axis.options)
                for option in axis.options:
                    coverage.offered.setdefault((axis.name, option), route)
                    coverage.option_roles.setdefault((axis.name, option), axis.role)
            if pairs and len(axis.options) > 1:
                for earlier in varied:
                    known = coverage.offered_after[(*earlier, axis.name)]
                    if not known.keys() >= axis.options.keys():
                        known.update({option: route for option in axis.options if option not in known})
            path[axis.name] = key
            if len(axis.options) > 1:
                varied.append((axis.name, key))

    def _note_covered(self, taken: list[tuple[Axis, str]], empty: bool) -> None:
        """An empty tensor exercises no values, so it covers only what it is paired with through its shape."""
        if empty and all(_elements(axis.options[key]) for axis, key in taken if axis.role in ("shape", "length")):
            self.coverage.emptied.update((axis.name, key) for axis, key in taken)
        for position, (axis, key) in enumerate(taken):
            sized = axis.role in ("shape", "length")
            self.coverage.uses[axis.name, key] += sized or not empty
            for earlier, earlier_key in taken[:position]:
                if not empty or sized or earlier.role in ("shape", "length"):
                    self.coverage.paired[earlier.name, earlier_key, axis.name].add(key)

    def _reach(self, target: Sequence[_Option], route: _Pins) -> Iterator[Recipe]:
        """Try for `target` freely, which covers more besides, and then by the route that once offered it."""
        for pins in [dict(target)] * 2 + [{**route, **dict(target)}] * (_ATTEMPTS - 2):
            recipe = self.attempt(pins, target)
            if recipe is not None:
                yield recipe
                return

    def plainest(self) -> Iterator[Recipe]:
        try:
            recipe = draw_recipe(self.op, Replay({}, lenient=True), self.scope, self.ways)
        except Rejected:
            return
        self.seen.add(recipe.case.id)
        yield recipe

    def scouting(self) -> Iterator[Recipe]:
        yield from filter(None, (self.attempt({}) for _ in range(3)))

    def singles(self) -> Iterator[Recipe]:
        tried: set[_Option] = set()
        while todo := [option for option in self.coverage.offered if option not in tried]:
            tried.update(todo)
            for option in todo:
                if not self.coverage.uses[option]:
                    yield from self._reach([option], self.coverage.offered[option])
                if not self.coverage.uses[option] and self.coverage.roles[option[0]] == "argument":
                    # Another option that is never valid is never used, and so was preferred in every attempt.
                    pins = {**self.coverage.offered[option], option[0]: option[1]}
                    yield from filter(None, [self.attempt(pins, [option], steers=False)])

    def _pins_for(self, role: str) -> list[_Pins]:
        if role in _FIXED:
            return _FIXED[role]
        roles = ("shape", "length") if role in _LENGTH_SETS else ("shape",) if role == "rank" else (role,)
        options = [option for option, own in self.coverage.option_roles.items() if own in roles]
        if role == "values":
            return [{"*values": key} for key in dict.fromkeys(key for _, key in options)] or [{}]
        if role == "rank":
            plainest: dict[tuple[str, int], _Option] = {}
            for name, key in options:
                plainest.setdefault((name, len(parse_shape(key))), (name, key))
            options = list(plainest.values())
        if role in _LENGTH_SETS:
            options = self._lengths(options, _LENGTH_SETS[role])
        return [{name: key} for name, key in options] or [{}]

    @staticmethod
    def _lengths(options: list[_Option], wanted: Sequence[str] | None) -> list[_Option]:
        """Of each axis's shapes, the plainest for each length of the last dimension."""
        by_length: dict[tuple[str, str], _Option] = {}
        for name, key in options:
            by_length.setdefault((name, key.rpartition("x")[2]), (name, key))
        return [option for (_, last), option in by_length.items() if (last in wanted if wanted else last != "0")]

    def crosses(self, crosses: Sequence[Cross]) -> Iterator[Recipe]:
        for cross in crosses:
            combinations = list(itertools.product(*map(self._pins_for, cross)))
            self.coverage.rng.shuffle(combinations)
            for combination in combinations:
                pins = {name: key for part in combination for name, key in part.items()}
                if self._offers_values(pins):
                    recipes = (self.attempt(pins) for _ in range(2))
                    yield from itertools.islice(filter(None, recipes), 1)

    def _offers_values(self, pins: _Pins) -> bool:
        """False for the likes of NaN in an integer tensor."""
        if "dtype" not in pins or "*values" not in pins:
            return True
        axes = [name for name, role in self.coverage.roles.items() if role == "values"]
        known = [self.coverage.offered_after.get(("dtype", pins["dtype"], name), {}) for name in axes]
        return not any(known) or any(pins["*values"] in keys for keys in known)

    def pairs(self) -> Iterator[Recipe]:
        coverage = self.coverage
        tried: set[tuple[tuple[str, str, str], str]] = set()
        while todo := [
            (slot, key)
            for slot, keys in coverage.offered_after.items()
            for key in keys
            if key not in coverage.paired[slot] and (slot, key) not in tried
        ]:
            tried.update(todo)
            coverage.rng.shuffle(todo)
            for slot, key in todo:
                if key not in coverage.paired[slot]:
                    yield from self._reach([slot[:2], (slot[2], key)], coverage.offered_after[slot][key])


def cover(
    op: OpInfo,
    scope: Scope,
    *,
    ways: Ways | None = None,
    first: Sequence[Cross] = (),
    crosses: Sequence[Cross] = (),
    salt: str = "",
) -> Iterator[Recipe]:
    """Distinct recipes, the most telling first, so that a budget can cut the list anywhere."""
    planner = _Planner(op, scope, ways, salt)
    yield from planner.plainest()
    yield from planner.scouting()
    yield from planner.crosses(first)
    yield from planner.singles()
    yield from planner.crosses(crosses)
    yield from planner.pairs()


def at_random(op: OpInfo, scope: Scope, ways: Ways | None, salt: str) -> Iterator[Recipe]:
    """Distinct recipes with no aim but variety. It ends when new ones have become rare."""
    planner, misses = _Planner(op, scope, ways, salt), 0
    while misses < _PATIENCE:
        recipe = planner.attempt({})
        misses = 0 if recipe else misses + 1
        yield from filter(None, [recipe])


def with_other_values(recipe: Recipe, scope: Scope, ways: Ways | None) -> Iterator[Recipe]:
    """The same shapes, layouts and arguments with each kind of values: in every tensor, then in one at a time."""
    base = recipe.case.params
    everything = draw_recipe(recipe.op, Replay(base), scope, ways)
    axes = [choice.axis for choice in everything.choices.values() if choice.axis.role == "values"]
    kinds = dict.fromkeys(kind for axis in axes for kind in axis.options)
    variations = [{axis.name: kind for axis in axes if kind in axis.options} for kind in kinds]
    variations += [
        {axis.name: kind} for axis in axes[:3] for kind in ("nan", "inf", "zeros", "huge") if kind in axis.options
    ]
    seen = set()
    for variation in [{}, *variations]:
        varied = draw_recipe(recipe.op, Replay({**base, **variation}), scope, ways)
        if varied.case.id not in seen:
            seen.add(varied.case.id)
            yield varied
