"""What a declaration offers, found by drawing a few of its cases."""

import itertools

from opwright.core.case import EDGE, VIA
from opwright.core.opinfo import OpInfo
from opwright.inputs.choices import Scope
from opwright.inputs.cover import cover


def declared_dtypes(op: OpInfo) -> set[str]:
    recipe = next(cover(op, Scope(depth="quick")), None)
    return set(recipe.choices["dtype"].axis.options) if recipe and "dtype" in recipe.choices else set()


def parameter_names(op: OpInfo) -> set[str]:
    recipes = itertools.islice(cover(op, Scope(depth="quick")), 200)
    return {VIA, EDGE, *(name for recipe in recipes for name in recipe.choices)}
