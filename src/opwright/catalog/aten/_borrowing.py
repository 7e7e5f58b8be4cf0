"""Declaring an overload with the draws and the meaning of a public operator."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from opwright.catalog.families._common import Function
from opwright.catalog.public import PUBLIC
from opwright.core.call import Call
from opwright.core.opinfo import OpInfo
from opwright.core.query import Query
from opwright.inputs.draw import Draw

aten: Any = torch.ops.aten


def borrow(draw: Draw, query: str) -> Call:
    """The call that a public operator would draw, narrowed by a query such as "add[y_is=scalar]"."""
    parsed = _parsed(query)
    inputs = PUBLIC[parsed.op].inputs
    assert inputs is not None
    draw._terms += parsed.terms
    return inputs(draw)


_parsed = cache(Query.parse)


def reference_of(name: str) -> Function:
    numpy = PUBLIC[name].numpy
    assert numpy is not None
    return numpy


def like(op: Function, query: str, arrange: Callable[..., Call] | None = None, **fields: Any) -> OpInfo:
    """`arrange` takes the public call's arguments, and gives the overload's. `fields` replace the public entry's."""
    public = PUBLIC[_parsed(query).op]

    def inputs(draw: Draw) -> Call:
        drawn = borrow(draw, query)
        return drawn.apply(arrange) if arrange else drawn

    # An invalid call that does not fit the schema would raise whatever the kernel does.
    same_calls = arrange is None and query == public.name
    return replace(
        public,
        **{
            "fn": op,
            "inputs": inputs,
            "name": "",
            "aliases": (),
            "invalid": public.invalid if same_calls else {},
            **fields,
        },
    )


def same(names: str) -> list[OpInfo]:
    """Overloads, such as "abs select.int", that take the arguments of the public operator of that name."""
    overloads = (name.partition(".") for name in names.split())
    return [like(getattr(getattr(aten, name), overload or "default"), name) for name, _, overload in overloads]
