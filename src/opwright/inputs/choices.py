"""Named choices: what a declaration asks for, and who answers."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

import torch

from opwright.core.call import OMIT
from opwright.core.case import OMITTED, default_label
from opwright.core.errors import UsageError, unknown
from opwright.core.names import Depth

Role = Literal["dtype", "shape", "length", "values", "layout", "dim", "form", "via", "edge", "argument"]
_RESERVED = re.compile(r"[^\w.+\-:@]")


def label_of(value: Any) -> str:
    """How an argument is spelt in a case id."""
    if value is OMIT:
        return OMITTED
    if type(value) in (int, bool) or (type(value) is str and value.isidentifier() and value.isascii()):
        return str(value)
    if isinstance(value, (tuple, list)):
        return f"({','.join(map(label_of, value))})"
    text = str(getattr(value, "__name__", value))
    if isinstance(value, (torch.dtype, torch.memory_format)):
        text = text.removeprefix("torch.")
    elif isinstance(value, complex):
        text = text.strip("()")
    return _RESERVED.sub(lambda mark: f"%{ord(mark[0]):02X}", text.replace(" ", "_")) or "empty"


class Axis(NamedTuple):
    """One question. Coverage counts the keys of `options`, which come plainest first."""

    name: str
    options: Mapping[str, Any]
    role: Role = "argument"
    #: For open-ended axes: reads any valid label, on offer or not, and raises ValueError for others.
    parse: Callable[[str], Any] | None = None
    #: For axes whose keys are classes, such as "the largest allowed": spells the value for the id.
    spell: Callable[[Any], str] | None = None
    #: Extreme numbers, the longest sizes or rare dtypes, by label. A declaration does not promise them.
    extremes: Mapping[str, Any] = MappingProxyType({})

    def label(self, key: str) -> str:
        return self.spell(self.options[key]) if self.spell else key


class Choice(NamedTuple):
    axis: Axis
    label: str
    value: Any

    @property
    def is_extreme(self) -> bool:
        return self.label in self.axis.extremes and self.label not in self.axis.options


class Chooser(Protocol):
    def choose(self, axis: Axis) -> Choice: ...


class Rejected(Exception):
    """The choices made so far do not lead to a valid call."""


@dataclass(frozen=True)
class Scope:
    """The part of an input space that one check explores. None means no limit."""

    depth: Depth = "deep"
    dtypes: Collection[torch.dtype] | None = None
    values: tuple[str, ...] | None = None
    layouts: tuple[str, ...] | None = None
    #: The most elements in a drawn shape, and the largest product of drawn extents.
    max_size: int = 300_000
    #: Used in place of the declared dtypes, to find out whether it works.
    forced_dtype: torch.dtype | None = None


@dataclass(frozen=True)
class Replay:
    """Answers from a case's parameters. If `lenient`, one that no longer fits gives way to the plainest option."""

    params: Mapping[str, str]
    lenient: bool = False

    def choose(self, axis: Axis) -> Choice:
        label = self.params.get(axis.name) or default_label(axis.name)
        if axis.spell is None and label in axis.options:
            return Choice(axis, label, axis.options[label])
        if label in axis.extremes:
            return Choice(axis, label, axis.extremes[label])
        if axis.parse is not None:
            try:
                return Choice(axis, label, axis.parse(label))
            except ValueError:
                pass
        if self.lenient:
            key = next(iter(axis.options))
            return Choice(axis, axis.label(key), axis.options[key])
        if axis.name not in self.params:
            raise UsageError(f"the case does not say what {axis.name!r} is")
        raise unknown(f"value of {axis.name}", label, map(axis.label, axis.options))
