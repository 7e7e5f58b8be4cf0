"""The arguments of one call."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from opwright.core.errors import DeclarationError


class Omit(enum.Enum):
    OMIT = "omitted"

    def __bool__(self) -> bool:
        return False


#: Stands for an argument that is left out of the call. It is falsy.
OMIT: Any = Omit.OMIT


def _map_leaves(fn: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(fn, item) for item in value)
    if type(value) is dict:
        return {key: _map_leaves(fn, item) for key, item in value.items()}
    return fn(value)


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def map(self, fn: Callable[[Any], Any]) -> "Call":
        """The same call with `fn` applied to every argument, inside lists, tuples and dicts too."""
        return Call(_map_leaves(fn, self.args), _map_leaves(fn, dict(self.kwargs)))

    def leaves(self) -> list[Any]:
        found: list[Any] = []
        for value in (*self.args, *self.kwargs.values()):
            _map_leaves(found.append, value)
        return found

    def apply(self, fn: Callable[..., Any], **extra: Any) -> Any:
        return fn(*self.args, **self.kwargs, **extra)


def call(*args: Any, **kwargs: Any) -> Call:
    """The arguments to call an operator with. Keywords and trailing arguments that are `OMIT` are dropped."""
    while args and args[-1] is OMIT:
        args = args[:-1]
    if any(arg is OMIT for arg in args):
        raise DeclarationError("an omitted argument comes before a given one: pass optional arguments by keyword")
    return Call(args, {name: value for name, value in kwargs.items() if value is not OMIT})
