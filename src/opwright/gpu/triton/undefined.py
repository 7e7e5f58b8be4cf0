"""Values that a GPU may compute otherwise, and the fault of using one.

Such a value is carried twice, with other garbage in the lanes that are in doubt, and all that follows is computed from
both. So a lane that is masked off, discarded or multiplied by zero drops out by itself, in any operation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from opwright.gpu.access import Place
from opwright.gpu.faults import UNDEFINED_VALUE, KernelFault, Kind
from opwright.gpu.order import Order


class Grade(IntEnum):
    #: The language leaves it open, and NVIDIA's GPUs give zero.
    ZERO_IN_PRACTICE = 0
    #: The value is right, but the compiler believes in another.
    FALSE_HINT = 1
    UNDEFINED = 2


_KINDS = {
    Grade.FALSE_HINT: Kind("false_hint", "{kernel} relies on a false {what} at {place}"),
    Grade.UNDEFINED: UNDEFINED_VALUE,
}


class Doubt(NamedTuple):
    grade: Grade
    what: str
    place: Place
    #: It is about pointers, and so matters only to the accesses that are made through them.
    is_of_address: bool = False


@dataclass(slots=True)
class Doubtful:
    value: np.ndarray
    other: np.ndarray
    doubt: Doubt

    @property
    def lanes(self) -> np.ndarray:
        return _differ(self.value, self.other)


def _differ(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a != b if a.dtype.kind in "iub" else (a != b) & ((a == a) | (b == b))


def plain(x: Any) -> Any:
    return x.value if type(x) is Doubtful else x


def doubtful(value: np.ndarray, other: np.ndarray, doubt: Doubt) -> Any:
    return Doubtful(value, other, doubt) if _differ(value, other).any() else value


def in_doubt(value: np.ndarray, lanes: np.ndarray, doubt: Doubt) -> Any:
    """With garbage in these lanes. That of a float is finite, so that a maximum does not pass over it."""
    if not lanes.any():
        return value
    is_integer = value.dtype.kind in "iub"
    garbage = ~value if is_integer else np.where(value == 7, 3, 7).astype(value.dtype)
    return Doubtful(value, np.where(lanes, garbage, value), doubt)


def _joined(first: Any, second: Any, doubt: Doubt) -> Any:
    if isinstance(first, (list, tuple)):
        return [_joined(*pair, doubt) for pair in zip(first, second, strict=True)]
    if type(first) is not Doubtful or first.doubt.grade < doubt.grade:
        return doubtful(plain(first), plain(second), doubt)
    if first.doubt.grade > doubt.grade:
        return first
    return Doubtful(first.value, np.where(first.lanes, first.other, plain(second)), first.doubt)


def on_both(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply a function that has no effects. Only the gravest doubt among the operands is followed."""
    doubts = [each.doubt for each in operands if type(each) is Doubtful]
    if not doubts:
        return function(*operands)
    doubt = max(doubts, key=lambda each: each.grade)
    others = (x.other if type(x) is Doubtful and x.doubt.grade == doubt.grade else plain(x) for x in operands)
    return _joined(function(*map(plain, operands)), function(*others), doubt)


class Uses:
    """Where values take effect: in memory, in an address or in a branch."""

    def __init__(self, kernel: str, order: Order, limits: dict[str, None] | None, *, is_strict: bool) -> None:
        """What is right only in practice is added to `limits`, if those are wanted."""
        self._kernel, self._order, self._limits, self._is_strict = kernel, order, limits, is_strict

    def _limit(self, place: Place) -> str:
        return f"{self._kernel} relies on 0 from the masked load at {place}, which only `other=0` promises"

    def wants_to_know_of(self, masked_load: Place) -> bool:
        return self._limits is not None and self._limit(masked_load) not in self._limits

    def of(self, x: Any, live: np.ndarray | None, place: Place) -> Any:
        """The plain value, whose `live` lanes take effect at this place."""
        if type(x) is not Doubtful:
            return x
        lanes = x.lanes if live is None else x.lanes & live
        if not (self._is_strict and lanes.any()):
            return x.value
        grade, what, origin, _ = x.doubt
        if grade == Grade.ZERO_IN_PRACTICE:
            assert self._limits is not None
            self._limits[self._limit(origin)] = None
            return x.value
        actor = self._order.actor_of(int(self._order.segments[np.argwhere(lanes)[0, 0]]))
        detail = f"in {actor} it comes from `{origin.source}`, and takes effect at {place}"
        raise KernelFault(_KINDS[grade], detail, kernel=self._kernel, what=what, place=origin)

    def of_all(self, values: Sequence[Any], live: np.ndarray | None, place: Place) -> list[Any]:
        return [self.of(each, live, place) for each in values]
