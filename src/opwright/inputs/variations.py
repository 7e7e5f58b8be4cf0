"""Further cases, made by changing the planned ones. They come after those, and have a budget of their own."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from opwright._torch import is_builtin
from opwright.core.case import EDGE, OMITTED
from opwright.core.errors import DeclarationError
from opwright.core.names import dtype_label
from opwright.inputs.choices import Choice, Rejected, Replay, Scope, label_of
from opwright.inputs.dtypes import RARE_LIKE
from opwright.inputs.edges import UNDECLARED
from opwright.inputs.recipe import Recipe, Ways, draw_recipe
from opwright.inputs.scalars import is_held, may_overflow
from opwright.inputs.shapes import LONGEST, parse_shape, shape_label

Variation = Literal[
    "specials", "equal", "multiples", "far", "skewed", "nan", "mixed", "promoted",
    "points", "scalars", "defaults", "coinciding", "permuted", "dtypes", "rare",
]  # fmt: skip
#: These change only a case's data, so they cost a backend no compile.
OF_DATA: tuple[Variation, ...] = ("specials", "equal", "multiples", "far", "skewed", "nan", "points")
#: Every edge is tried in each of these.
TRAINING_DTYPES = ("float32", "bfloat16", "float64", "float16", "int64")
#: A variation's name, and the parameters that it sets.
_Changes = Iterator[tuple[str, Mapping[str, str]]]
#: A case that is varied has enough elements for its values to meet, and few enough to be cheap.
_FEWEST, _MOST = 12, 1100
_MOST_STARTS = 24
_RARE = [dtype_label(dtype) for dtypes in RARE_LIKE.values() for dtype in dtypes]
_DEGENERATE = ("empty", "expanded")


def _of_role(recipe: Recipe, *roles: str) -> dict[str, Choice]:
    return {name: choice for name, choice in recipe.choices.items() if choice.axis.role in roles}


def _may_exceed_declaration(recipe: Recipe) -> bool:
    """PyTorch's own operators reject what they cannot do. A user's kernel may take its declaration for granted."""
    return is_builtin(recipe.op.fn) and recipe.op.numpy is not None


def _points(recipe: Recipe) -> _Changes:
    if names := [name for name, choice in _of_role(recipe, "values").items() if "points" in choice.axis.options]:
        yield "points", dict.fromkeys(names, "points")


def _scalars(recipe: Recipe) -> _Changes:
    never_overflows = all(spec.domain.extreme or spec.is_index_or_mask for spec in recipe.tensors)
    for name, choice in _of_role(recipe, "argument").items() if _may_exceed_declaration(recipe) else ():
        for label, number in choice.axis.extremes.items():
            if is_held(number, recipe.dtype) and (never_overflows or not may_overflow(number, recipe.dtype)):
                yield f"{name}={label}", {name: label}


def _rare(recipe: Recipe) -> _Changes:
    if "dtype" in recipe.choices and recipe.dtype == next(iter(recipe.choices["dtype"].axis.options.values())):
        # PyTorch cannot resolve a negative view in every rare dtype.
        plain = {name: "contiguous" for name, each in _of_role(recipe, "layout").items() if each.label == "neg"}
        for label in recipe.choices["dtype"].axis.extremes if _may_exceed_declaration(recipe) else ():
            yield label, {"dtype": label, **plain}
            if label.startswith("uint"):
                yield f"{label} at its limits", {"dtype": label, **dict.fromkeys(_of_role(recipe, "values"), "limits")}


def _defaults(recipe: Recipe) -> _Changes:
    arguments = _of_role(recipe, "argument", "dim")
    if optional := [name for name, choice in arguments.items() if OMITTED in choice.axis.options]:
        yield "defaults", dict.fromkeys(optional, OMITTED)


def _is_shape(value: object) -> bool:
    return isinstance(value, tuple) and all(type(extent) is int for extent in value)


def _coinciding(recipe: Recipe) -> _Changes:
    """Where extents are equal, a dimension that is mistaken for another raises no error."""
    ranks = {name: len(parse_shape(choice.label)) for name, choice in _of_role(recipe, "shape", "length").items()}
    axes = [
        each.axis for each in _of_role(recipe, "argument").values() if all(map(_is_shape, each.axis.options.values()))
    ]
    for extent in (3, 2) if ranks and any(spec.ndim > 1 for spec in recipe.tensors) else ():
        equal = {name: shape_label((extent,) * rank) for name, rank in ranks.items()}
        # A choice among shapes is either of a batch, which can be made equal too, or of how an operand broadcasts.
        batches = {axis.name: label_of((extent,)) for axis in axes if label_of((extent,)) in axis.options}
        ways = [{axis.name: key} for axis in axes if axis.name not in batches for key in reversed(list(axis.options))]
        for way in ways or [{}]:
            yield f"extents of {extent} with {way}", equal | batches | way


def _permuted(recipe: Recipe) -> _Changes:
    for spec in recipe.tensors:
        if spec.ndim >= 4 and (choice := recipe.choices.get(name := f"{spec.name}.layout")):
            for layout in (each for each in ("channels_last", "permuted") if each in choice.axis.options):
                yield f"{name}={layout} at rank {spec.ndim}", {name: layout}


_OF_PARAMETERS: dict[str, Callable[[Recipe], _Changes]] = {
    "points": _points,
    "scalars": _scalars,
    "rare": _rare,
    "defaults": _defaults,
    "coinciding": _coinciding,
    "permuted": _permuted,
}


def _changes(kind: Variation, recipe: Recipe) -> _Changes:
    if kind in _OF_PARAMETERS:
        yield from _OF_PARAMETERS[kind](recipe)
    elif EDGE not in recipe.choices and (kind not in UNDECLARED or _may_exceed_declaration(recipe)):
        yield from ((label, {EDGE: label}) for label in recipe.edges(kind))


def _largest(recipe: Recipe) -> int:
    return max((spec.numel for spec in recipe.tensors), default=_FEWEST)


def _options(recipe: Recipe) -> set[tuple[str, str]]:
    """What sets one call apart from another, besides its sizes and its data."""
    ranks = {(spec.name, f"rank {spec.ndim}") for spec in recipe.tensors}
    return ranks | {(name, each.label) for name, each in _of_role(recipe, "argument", "form", "via").items()}


def _edge_options(recipe: Recipe) -> set[tuple[str, str]]:
    """The sizes and values at which kernels change their ways. An empty tensor shows nothing of the others."""
    if recipe.empty:
        return {("", f"empty at rank {recipe.tensors[0].ndim}"), *(("empty", name) for name in recipe.case.params)}
    lengths = {(name, each.label.rpartition("x")[2]) for name, each in _of_role(recipe, "shape", "length").items()}
    values = {(name, each.label) for name, each in _of_role(recipe, "values").items() if _largest(recipe) > 2}
    return {(f"{name} {recipe.via}", label) for name, label in lengths | values}


def _degeneracies(recipe: Recipe) -> set[tuple[str, str]]:
    """Which tensors are empty or have a stride of 0, and with which options."""
    found = {(spec.name, "empty") for spec in recipe.tensors if not spec.numel}
    found |= {(spec.name, "expanded") for spec in recipe.tensors if spec.layout == "expanded" and spec.numel > 1}
    details = {f"{name}={label}" for name, label in _options(recipe)}
    for name, choice in _of_role(recipe, "dim").items():
        if (
            type(choice.value) is int
            and recipe.tensors
            and -recipe.tensors[0].ndim <= choice.value < recipe.tensors[0].ndim
        ):
            details.add(f"{name} has {min(recipe.tensors[0].shape[choice.value], 2)} elements")
    return found | {(kind, detail) for _, kind in found for detail in details}


def round_robin(streams: Iterable[Iterable[Recipe]]) -> Iterator[Recipe]:
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*streams)))


@dataclass
class Varier:
    """Varies the planned cases of one operator and check."""

    planned: Sequence[Recipe]
    scope: Scope
    ways: Ways | None
    _drawn: dict[tuple[tuple[str, str], ...], Recipe | None] = field(default_factory=dict)

    def cases(self, kinds: Sequence[Variation]) -> Iterator[Recipe]:
        """The kinds take turns, so that a budget can cut the list anywhere."""
        seen = {recipe.case.id for recipe in self.planned}
        starts = self._starts()
        streams = (self._in_other_dtypes() if kind == "dtypes" else self._of_kind(kind, starts) for kind in kinds)
        for recipe in round_robin(streams):
            if recipe.case.id not in seen:
                seen.add(recipe.case.id)
                yield recipe

    def of_data(self, recipe: Recipe, kinds: Sequence[Variation]) -> Iterator[Recipe]:
        """The variations of one case that share its compiled program."""
        if start := None if recipe.empty else self._redrawn(recipe, {}):
            changes = (params for kind in kinds if kind in OF_DATA for _, params in _changes(kind, start))
            yield from filter(None, (self._redrawn(start, params) for params in changes))

    def longest(self) -> Iterator[Recipe]:
        """For an operator that accumulates: that size above 2**24, with the others as small as they can be."""
        plainest = self.planned[0]
        name = plainest.op.accumulates
        if name not in _of_role(plainest, "shape", "length"):
            raise DeclarationError(f"{plainest.op.name}: accumulates={name!r} names none of its shapes or extents")
        least = {**dict.fromkeys(_of_role(plainest, "length"), "1"), EDGE: "constant"}
        row, *columns = plainest.choices[name].axis.extremes
        ways = [{name: row}]
        if dims := _of_role(plainest, "dim"):
            ways += [{name: column, **dict.fromkeys(dims, "0")} for column in columns]
        for way in ways:
            recipe = self._redrawn(plainest, least | way)
            if recipe and LONGEST <= _largest(recipe) <= 2 * LONGEST:
                yield recipe

    def degenerate(self, of_eager: Iterable[Recipe]) -> Iterator[Recipe]:
        """Those of eager's cases that are empty or have a stride of 0, in ways that the planned ones lack.

        They are put in the plainest dtype, which the most backends take.
        """
        plainest = {"dtype": self._dtypes[0]} if self._dtypes else {}
        cases = [recipe for recipe in of_eager if _degeneracies(recipe)]
        usable = [each for each in self.planned if all(each.case[name] == label for name, label in plainest.items())]
        covered = set[tuple[str, str]]().union(*map(_degeneracies, usable))
        for with_options in (False, True):
            for recipe in cases:
                found = {each for each in _degeneracies(recipe) if with_options or each[1] in _DEGENERATE}
                ordinary = dict.fromkeys(_of_role(recipe, "values"), "normal")
                if found - covered and (typed := self._redrawn(recipe, plainest | ordinary)):
                    covered |= _degeneracies(typed)
                    yield typed

    def _redrawn(self, recipe: Recipe, changes: Mapping[str, str]) -> Recipe | None:
        """None if the declaration does not allow a dtype or an edge that is asked for."""
        params = {**recipe.case.params, **changes}
        if (key := tuple(params.items())) not in self._drawn:
            scope = Scope(dtypes=self.scope.dtypes, layouts=self.scope.layouts)
            try:
                self._drawn[key] = draw_recipe(recipe.op, Replay(params, lenient=True), scope, self.ways)
            except Rejected:
                self._drawn[key] = None
            except DeclarationError:
                # No declaration is written for a rare dtype.
                if params.get("dtype") not in _RARE:
                    raise
                self._drawn[key] = None
        drawn = self._drawn[key]
        return drawn if drawn and all(drawn.case[n] == changes[n] for n in ("dtype", EDGE) if n in changes) else None

    @property
    def _dtypes(self) -> list[str]:
        choice = self.planned[0].choices.get("dtype") if self.planned else None
        offered = list(choice.axis.options) if choice else []
        return [name for name in TRAINING_DTYPES if name in offered] or offered[:1]

    def _starts(self) -> list[Recipe]:
        """A few planned cases that hold every option between them, each with ordinary values in the plainest dtype."""
        usable = [recipe for recipe in self.planned if not recipe.empty and _largest(recipe) <= _MOST]
        covered: set[tuple[str, str]] = set()
        starts: list[Recipe] = []
        for recipe in sorted(usable, key=lambda recipe: _largest(recipe) < _FEWEST):
            if len(starts) < _MOST_STARTS and (not starts or _options(recipe) - covered):
                covered |= _options(recipe)
                ordinary = dict.fromkeys(_of_role(recipe, "values"), "normal")
                # An expanded tensor has few distinct values.
                ordinary |= {name: "contiguous" for name, label in recipe.case.params.items() if label == "expanded"}
                plainest = {"dtype": self._dtypes[0]} if self._dtypes else {}
                starts += filter(None, [self._redrawn(recipe, ordinary | plainest)])
        return starts

    def _of_kind(self, kind: Variation, starts: Sequence[Recipe]) -> Iterator[Recipe]:
        """First each variation in each dtype, and then each from every start."""
        starts = [start for start in starts if next(_changes(kind, start), None)]
        dtypes, seen = self._dtypes or [""], set[tuple[str, str]]()

        def candidates() -> Iterator[tuple[Recipe, str, Mapping[str, str]]]:
            for turn, (position, start) in itertools.product(range(len(dtypes)), enumerate(starts)):
                dtype = dtypes[(position + turn) % len(dtypes)]
                if typed := self._redrawn(start, {"dtype": dtype} if dtype else {}):
                    yield from ((typed, label, params) for label, params in _changes(kind, typed))

        for wants_new in (True, False):
            for start, label, params in candidates():
                key = label, dtype_label(start.dtype)
                if not (wants_new and key in seen) and (recipe := self._redrawn(start, params)):
                    seen.add(key)
                    yield recipe

    def _in_other_dtypes(self) -> Iterator[Recipe]:
        """Each planned edge in every dtype that lacks it. The smallest cases go first, since they cost the least."""
        covered = {(option, dtype_label(each.dtype)) for each in self.planned for option in _edge_options(each)}
        for recipe in sorted(self.planned, key=lambda recipe: (_largest(recipe) > 1, _largest(recipe) > _MOST)):
            options = _edge_options(recipe)
            for dtype in self._dtypes:
                if wanted := {(option, dtype) for option in options} - covered:
                    covered |= wanted
                    yield from filter(None, [self._redrawn(recipe, {"dtype": dtype})])
