"""PTX's arithmetic on integers, and its instructions on bits."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opwright.gpu.ptx.types import TYPES, Name, PtxType, Semantics

Function = Callable[..., np.ndarray]


def bits_of(x: np.ndarray) -> np.ndarray:
    """A last dimension of bits, the lowest first."""
    return np.unpackbits(np.ascontiguousarray(x)[..., None].view(np.uint8), -1, bitorder="little")


def _from_bits(bits: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(np.packbits(bits, -1, bitorder="little")).view(dtype)[..., 0]


def _leading_zeros(x: np.ndarray) -> np.ndarray:
    return (bits_of(x)[..., ::-1].cumsum(-1) == 0).sum(-1)


def high_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    wide = f"{a.dtype.kind}8" if a.itemsize < 8 else object
    return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)


def quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Rounded toward zero."""
    return a // b if a.min() >= 0 and b.min() > 0 else (a - np.fmod(a, b)) // b


def _shifted(shift: Any, x: np.ndarray, amount: np.ndarray) -> np.ndarray:
    """NumPy too shifts every bit out, once the amount reaches the width."""
    return shift(x, np.minimum(amount, 8 * x.itemsize).astype(x.dtype))


def _logic(a: np.ndarray, b: np.ndarray, c: np.ndarray, table: np.ndarray) -> np.ndarray:
    result = np.zeros(1, np.uint32)
    for row in range(8):
        term = (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        result = result | term * (table >> row & 1)
    return result


def _permuted(a: np.ndarray, b: np.ndarray, selector: np.ndarray) -> np.ndarray:
    both, result = b.astype(np.uint64) << 32 | a, np.zeros(1, np.uint64)
    for k in range(4):
        nibble = selector >> 4 * k & 15
        byte = both >> 8 * (nibble & 7) & 255
        result = result | np.where(nibble & 8, (byte >> 7) * 255, byte) << 8 * k
    return result


def _field(x: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    width, length = 8 * x.itemsize, (length & 255).astype(np.int64)
    spare = (width - length).clip(0, width).astype(x.dtype)
    return np.where(length == 0, 0, _shifted(np.right_shift, x, start & 255) << spare >> spare)


def _inserted(field: np.ndarray, into: np.ndarray, start: np.ndarray, length: np.ndarray) -> np.ndarray:
    ones = ~_shifted(np.left_shift, ~np.zeros(1, into.dtype), length & 255)
    place = _shifted(np.left_shift, ones, start & 255)
    return into & ~place | _shifted(np.left_shift, field, start & 255) & place


def _multiply(name: Name) -> Semantics:
    kind, half = name.types[0], name.choice("hi", "wide")
    result = f"{kind[0]}{2 * TYPES[kind].bits}" if half == "wide" else kind

    def multiply(a: np.ndarray, b: np.ndarray, addend: Any = 0) -> np.ndarray:
        if name.opcode.endswith("24"):
            product = (a << 8 >> 8).astype(np.int64) * (b << 8 >> 8) >> (16 if half else 0)
            return product.astype(a.dtype) + addend
        return (high_product(a, b) if half == "hi" else a.astype(TYPES[result].dtype) * b) + addend

    return Semantics(multiply, result, (kind, kind, result), "lo hi wide")


def _add(name: Name) -> Semantics:
    function, limits = np.add if name.opcode == "add" else np.subtract, np.iinfo(np.int32)

    def saturating(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return function(a.astype(np.int64), b).clip(limits.min, limits.max)

    return Semantics(saturating if "sat" in name.modifiers else function, name.types[0], name.types, "sat")


def _funnel_shift(name: Name) -> Semantics:
    def shift(low: np.ndarray, high: np.ndarray, amount: np.ndarray) -> np.ndarray:
        both = high.astype(np.uint64) << 32 | low
        amount = np.minimum(amount, 32) if "clamp" in name.modifiers else amount & 31
        return both << amount >> 32 if "l" in name.modifiers else both >> amount

    return Semantics(shift, "b32", ("b32",), "l r clamp wrap")


def _highest_bit(name: Name) -> Semantics:
    def find(x: np.ndarray) -> np.ndarray:
        width, zeros = 8 * x.itemsize, _leading_zeros(np.where(x < 0, ~x, x))
        return np.where(zeros == width, -1, zeros if "shiftamt" in name.modifiers else width - 1 - zeros)

    return Semantics(find, "u32", name.types, "shiftamt")


def _dot_product(name: Name) -> Semantics:
    def parts(x: np.ndarray, kind: PtxType, size: int) -> np.ndarray:
        return np.ascontiguousarray(x)[..., None].view(f"{kind.dtype.kind}{size}").astype(np.int64)

    def dot(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
        first, second = (TYPES[each] for each in name.types)
        if name.opcode == "dp4a":
            return (parts(a, first, 1) * parts(b, second, 1)).sum(-1) + total
        half = slice(2, 4) if "hi" in name.modifiers else slice(0, 2)
        return (parts(a, first, 2) * parts(b, second, 1)[..., half]).sum(-1) + total

    return Semantics(dot, "s32", (*name.types, "s32"), "lo hi")


_OF_ONE_TYPE: dict[str, Function] = {
    "div": quotient,
    "rem": np.fmod,
    "abs": np.abs,
    "neg": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "cnot": lambda x: x == 0,
    "sad": lambda a, b, c: np.where(a < b, b - a, a - b) + c,
    "brev": lambda x: _from_bits(bits_of(x)[..., ::-1], x.dtype),
    "lop3": _logic,
    "prmt": _permuted,
}
_MADE: dict[str, Callable[[Name], Semantics]] = {
    **dict.fromkeys(("add", "sub"), _add),
    **dict.fromkeys(("mul", "mad", "mul24", "mad24"), _multiply),
    **dict.fromkeys(("dp4a", "dp2a"), _dot_product),
    "shl": lambda name: Semantics(partial(_shifted, np.left_shift), name.types[0], (name.types[0], "u32")),
    "shr": lambda name: Semantics(partial(_shifted, np.right_shift), name.types[0], (name.types[0], "u32")),
    "shf": _funnel_shift,
    "popc": lambda name: Semantics(lambda x: bits_of(x).sum(-1), "u32", name.types),
    "clz": lambda name: Semantics(_leading_zeros, "u32", name.types),
    "bfind": _highest_bit,
    "bfe": lambda name: Semantics(_field, name.types[0], (name.types[0], "u32")),
    "bfi": lambda name: Semantics(_inserted, name.types[0], (name.types[0], name.types[0], "u32")),
}


def integer_semantics(name: Name) -> Semantics | None:
    if name.opcode in _OF_ONE_TYPE:
        return Semantics(_OF_ONE_TYPE[name.opcode], name.types[0], name.types)
    return _MADE[name.opcode](name) if name.opcode in _MADE else None
