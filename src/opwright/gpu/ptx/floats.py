"""PTX's arithmetic and comparisons on floats. An approximate instruction gives the exact result, rounded."""

import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from opwright.gpu.ptx.rounding import computed
from opwright.gpu.ptx.types import Name, Semantics

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    **dict.fromkeys(("fma", "mad"), lambda a, b, c: a * b + c),
    "rcp": lambda x: 1 / x,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "abs": np.abs,
    "neg": np.negative,
    "copysign": lambda sign, size: np.copysign(size, sign),
}
_CLASSES: dict[str, Callable[..., Any]] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: ~np.isnan(x),
    "notanumber": np.isnan,
    "normal": lambda x: np.isfinite(x) & (flushed(x) == x),
    "subnormal": lambda x: np.isfinite(x) & (flushed(x) != x),
}


def flushed(x: np.ndarray) -> np.ndarray:
    """With zero for what is subnormal."""
    return np.where(np.abs(x) < ml_dtypes.finfo(x.dtype).smallest_normal, np.copysign(np.zeros_like(x), x), x)


def limited(x: np.ndarray, name: Name) -> np.ndarray:
    """A result under the modifiers `sat` and `relu`."""
    if "sat" in name.modifiers:
        return np.nan_to_num(x.astype(np.float64)).clip(0, 1).astype(x.dtype)
    return np.maximum(x.astype(np.float64), 0).astype(x.dtype) if "relu" in name.modifiers else x


def _extreme(name: Name) -> Callable[..., np.ndarray]:
    keeps_nan, is_max = "NaN" in name.modifiers, name.opcode == "max"
    choose = (np.maximum if is_max else np.minimum) if keeps_nan else (np.fmax if is_max else np.fmin)

    def extreme(*operands: np.ndarray) -> np.ndarray:
        sizes = np.broadcast_arrays(*(np.abs(each) if "abs" in name.modifiers else each for each in operands))
        result = choose.reduce(sizes)
        if "xorsign" not in name.modifiers:
            return result
        return np.where(np.signbit(operands[0]) ^ np.signbit(operands[1]), -result, result)

    return extreme


def float_semantics(name: Name) -> Semantics | None:
    kind, mode = name.types[0], name.choice("rz", "rm", "rp") or "rn"
    if name.opcode == "testp" and (test := name.choice(*_CLASSES)):
        return Semantics(_CLASSES[test], "pred", (kind,), test)
    if name.opcode in ("min", "max"):
        function, known = _extreme(name), "ftz NaN abs xorsign"
    elif name.opcode in _ARITHMETIC and len(name.types) == 1:
        function, known = _ARITHMETIC[name.opcode], "rn rz rm rp approx full ftz sat relu"
    else:
        return None
    flush = flushed if "ftz" in name.modifiers else np.asarray

    def apply(*operands: np.ndarray) -> np.ndarray:
        return limited(flush(computed(function, tuple(map(flush, operands)), mode)), name)

    return Semantics(apply, kind, (kind,), known)
