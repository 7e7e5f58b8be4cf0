"""Declaring an operator with the draws and the meaning of one in another family."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from types import ModuleType
from typing import Any

from opwright.catalog import declared_in
from opwright.catalog.families._common import Function
from opwright.core.call import Call
from opwright.core.opinfo import OpInfo
from opwright.core.query import Query
from opwright.inputs.draw import Draw

parsed_query = cache(Query.parse)


def draw_as(other: OpInfo, query: str, draw: Draw) -> Call:
    """The call that `other` would draw, narrowed by a query such as "split[sizes=listed*]"."""
    assert other.inputs is not None
    draw._terms += parsed_query(query).terms
    return other.inputs(draw)


def derived_from(
    other: OpInfo, fn: Function, query: str, arrange: Callable[..., Call] | None, /, **fields: Any
) -> OpInfo:
    """`arrange` takes the other operator's arguments, and gives this one's. `fields` replace the other's."""

    def inputs(draw: Draw) -> Call:
        drawn = draw_as(other, query, draw)
        return drawn.apply(arrange) if arrange else drawn

    # An invalid call that does not fit the signature would raise whatever the kernel does.
    invalid = other.invalid if arrange is None and query == other.name else {}
    return replace(other, **{"fn": fn, "inputs": inputs, "name": "", "aliases": (), "invalid": invalid, **fields})


def _entry(family: ModuleType, name: str) -> OpInfo:
    return next(op for op in declared_in(family) if op.name == name)


def reference_in(family: ModuleType, name: str) -> Function:
    numpy = _entry(family, name).numpy
    assert numpy is not None
    return numpy


def drawn_by(family: ModuleType, query: str) -> Callable[[Draw], Call]:
    return partial(draw_as, _entry(family, parsed_query(query).op), query)


def derived(
    fn: Function, family: ModuleType, query: str, arrange: Callable[..., Call] | None = None, **fields: Any
) -> OpInfo:
    return derived_from(_entry(family, parsed_query(query).op), fn, query, arrange, **fields)
