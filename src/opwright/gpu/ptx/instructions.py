"""What each PTX instruction that only computes means. Comparisons and selections are here, since they take any type."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx.conversions import conversion_semantics
from opwright.gpu.ptx.floats import float_semantics, flushed
from opwright.gpu.ptx.integers import integer_semantics
from opwright.gpu.ptx.types import TYPES, Name, Semantics

_ORDERED: dict[str, Callable[..., Any]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
}
#: Each is true for NaN, and so is the opposite of an ordered one.
_UNORDERED = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}
JOINS: dict[str, Callable[..., Any]] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _comparison(name: Name) -> Semantics | None:
    test, join, kind = name.choice(*_ORDERED, *_UNORDERED), name.choice(*JOINS), name.types[-1]
    if not test:
        return None
    flush = flushed if "ftz" in name.modifiers else np.asarray
    result = "pred" if name.opcode == "setp" else name.types[0]
    if name.opcode == "set" and TYPES[kind].count > 1 and not TYPES[result].is_float:
        result = "u16x2"

    def compare(a: np.ndarray, b: np.ndarray, *other: np.ndarray) -> np.ndarray:
        holds = _ORDERED[_UNORDERED.get(test, test)](flush(a), flush(b)) ^ (test in _UNORDERED)
        if other:
            holds = JOINS[join](holds, other[0][..., None] if TYPES[kind].count > 1 else other[0])
        return holds if result == "pred" or TYPES[result].is_float else -holds.astype(np.int64)

    return Semantics(compare, result, (kind, kind, "pred"), f"{test} {join} ftz")


def _semantics(name: Name) -> Semantics | None:
    kind = name.types[0]
    if name.opcode in ("mov", "cvta"):
        return Semantics(np.asarray, kind, (kind,), "to global")
    if name.opcode == "selp":
        return Semantics(lambda a, b, test: np.where(test, a, b), kind, (kind, kind, "pred"))
    if name.opcode == "slct":
        return Semantics(lambda a, b, test: np.where(test >= 0, a, b), kind, (kind, *name.types))
    if name.opcode in ("set", "setp"):
        return _comparison(name)
    if name.opcode == "cvt":
        return conversion_semantics(name)
    return float_semantics(name) if TYPES[kind].is_float else integer_semantics(name)


@cache
def semantics(text: str) -> Semantics:
    """For a name such as `add.rn.f32`. A modifier that is not known might change the result, so it is refused."""
    name = Name.of(text)
    found = _semantics(name) if name.types else None
    if found is None or not set(name.modifiers) <= set(found.known.split()):
        raise CannotSimulate(f"the PTX instruction {text} is not simulated")
    return found


def as_function(text: str) -> Callable[..., np.ndarray]:
    """The instruction, for arrays that need only have the widths of its types."""
    function, result, sources, _ = semantics(text)

    def apply(*operands: np.ndarray) -> np.ndarray:
        kinds = (TYPES[sources[min(k, len(sources) - 1)]] for k in range(len(operands)))
        given = (each.astype(kind.dtype) for each, kind in zip(operands, kinds, strict=True))
        return np.asarray(function(*given)).astype(TYPES[result].dtype)

    return apply
