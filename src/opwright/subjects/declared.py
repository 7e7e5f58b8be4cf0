"""Inputs that a user has declared with `draw_inputs(draw)`."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from opwright.core.call import Call
from opwright.core.errors import DeclarationError, UsageError
from opwright.core.names import Depth, VariedAxis
from opwright.core.opinfo import OpInfo
from opwright.core.query import Term
from opwright.inputs.choices import Choice, Scope
from opwright.inputs.cover import cover
from opwright.inputs.draw import Draw
from opwright.inputs.recipe import Recipe
from opwright.inputs.sample import make_sample

_SPECIAL = ("nan", "inf", "neginf")
#: An operator owes an answer on the dtype's extremes too. A kernel is held to what other examples are varied over.
_FINITE = ("normal", "positive", "negative", "ties", "zeros", "spread", "offset", "tiny", "all", "none", "most", "few")
_LAYOUTS = ("contiguous", "transposed", "sliced", "stepped", "offset")
_LARGEST = 100_000
_MOST_TRIED = 400


def _sizes(choices: Mapping[str, Choice]) -> dict[str, str]:
    return {name: choice.label for name, choice in choices.items() if choice.axis.role in ("shape", "length")}


@dataclass(frozen=True)
class Declared:
    function: Callable[[Draw], Any]

    def __call__(self, draw: Draw) -> Call:
        """It may return `call(...)`, or the arguments as `get_inputs()` does."""
        drawn = self.function(draw)
        if isinstance(drawn, Call):
            return drawn
        return Call(tuple(drawn) if isinstance(drawn, (list, tuple)) else (drawn,), {})

    @cached_property
    def _op(self) -> OpInfo:
        return OpInfo(lambda *args, **kwargs: None, self, name="draw_inputs")

    def _recipes(self, scope: Scope) -> Iterator[Recipe]:
        try:
            yield from itertools.islice(cover(self._op, scope), _MOST_TRIED)
        except DeclarationError as error:
            raise UsageError(str(error)) from error

    @cached_property
    def _plainest(self) -> Recipe:
        recipes = self._recipes(Scope("standard", values=("normal",), layouts=("contiguous",), max_size=_LARGEST))
        if (recipe := next((each for each in recipes if not each.empty), None)) is None:
            raise UsageError("draw_inputs gives no inputs: every draw that was tried is empty or fails a `require`")
        return recipe

    def example(self) -> Call:
        """For a task with no `get_inputs()`."""
        try:
            return self._plainest.bind(make_sample(self._plainest, torch.initial_seed()).fresh())
        except DeclarationError as error:
            raise UsageError(str(error)) from error

    def axis_of(self, recipe: Recipe) -> VariedAxis:
        labels = [(choice.axis.role, choice.label) for choice in recipe.choices.values()]
        if any(role == "values" and label in _SPECIAL for role, label in labels):
            return "special"
        if recipe.empty:
            return "empty"
        if any(role == "layout" and label != "contiguous" for role, label in labels):
            return "layouts"
        return "values" if _sizes(recipe.choices) == _sizes(self._plainest.choices) else "sizes"

    def cases(self, axis: VariedAxis, depth: Depth, dtype: torch.dtype | None) -> Iterator[dict[str, str]]:
        """The parameters of those on an axis, the most telling first. If there is a `dtype`, the run chooses that."""
        values: Sequence[str] = ("normal", *_SPECIAL) if axis == "special" else _FINITE
        layouts = _LAYOUTS if axis == "layouts" else _LAYOUTS[:1]
        dtypes = [self._plainest.dtype] if "dtype" in self._plainest.choices else None
        scope = Scope(depth, dtypes, tuple(values), layouts, _LARGEST)
        recipes = self._recipes(scope)
        if axis in ("values", "layouts", "special"):
            recipes = Declared(self._at_plainest_sizes)._recipes(scope)
        found = (each.case.params for each in recipes if self.axis_of(each) == axis)
        return ({name: label for name, label in each.items() if name != "dtype" or not dtype} for each in found)

    def _at_plainest_sizes(self, draw: Draw) -> Call:
        draw._terms = tuple(Term(name, (label,)) for name, label in _sizes(self._plainest.choices).items())
        return self(draw)
