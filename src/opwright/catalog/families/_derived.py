"""Declaring an operator with the draws and the meaning of one in another family."""

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

from opwright.catalog import declared_in
from opwright.catalog.families._common import Function
from opwright.core.call import Call
from opwright.core.opinfo import OpInfo
from opwright.core.query import Query
from opwright.inputs.draw import Draw


def _entry(family: ModuleType, name: str) -> OpInfo:
    return next(op for op in declared_in(family) if op.name == name)


def reference_in(family: ModuleType, name: str) -> Function:
    numpy = _entry(family, name).numpy
    assert numpy is not None
    return numpy


def drawn_by(family: ModuleType, query: str) -> Callable[[Draw], Call]:
    """An operator's draws, narrowed by a query such as "split[sizes=listed*]"."""
    parsed = Query.parse(query)
    inputs = _entry(family, parsed.op).inputs

    def narrowed(draw: Draw) -> Call:
        assert inputs is not None
        draw._terms += parsed.terms
        return inputs(draw)

    return narrowed


def derived(
    fn: Function, family: ModuleType, query: str, arrange: Callable[..., Call] | None = None, **fields: Any
) -> OpInfo:
    """`arrange` takes the other operator's arguments, and gives this one's. `fields` replace the other's."""
    other, drawn = _entry(family, Query.parse(query).op), drawn_by(family, query)

    def inputs(draw: Draw) -> Call:
        return drawn(draw).apply(arrange) if arrange else drawn(draw)

    # An invalid call that does not fit the signature would raise whatever the kernel does.
    invalid = other.invalid if arrange is None and query == other.name else {}
    return replace(other, **{"fn": fn, "inputs": inputs, "name": "", "aliases": (), "invalid": invalid, **fields})
