"""Declaring an overload with the draws and the meaning of a public operator."""

from collections.abc import Callable
from typing import Any

import torch

from opwright.catalog.families._common import Function
from opwright.catalog.families._derived import derived_from, draw_as, parsed_query
from opwright.catalog.public import PUBLIC
from opwright.core.call import Call
from opwright.core.opinfo import OpInfo
from opwright.inputs.draw import Draw

aten: Any = torch.ops.aten


def borrow(draw: Draw, query: str) -> Call:
    """The call that a public operator would draw, narrowed by a query such as "add[y_is=scalar]"."""
    return draw_as(PUBLIC[parsed_query(query).op], query, draw)


def reference_of(name: str) -> Function:
    numpy = PUBLIC[name].numpy
    assert numpy is not None
    return numpy


def like(op: Function, query: str, arrange: Callable[..., Call] | None = None, **fields: Any) -> OpInfo:
    """`arrange` takes the public call's arguments, and gives the overload's. `fields` replace the public entry's."""
    return derived_from(PUBLIC[parsed_query(query).op], op, query, arrange, **fields)


def same(names: str) -> list[OpInfo]:
    """Overloads, such as "abs select.int", that take the arguments of the public operator of that name."""
    overloads = (name.partition(".") for name in names.split())
    return [like(getattr(getattr(aten, name), overload or "default"), name) for name, _, overload in overloads]
