"""PTX instructions, as NumPy functions. Approximate ones are taken as exact."""

import re
from collections.abc import Callable

import numpy as np

_FLOAT32: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": lambda a, b, c: a * b + c,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
_INSTRUCTION = re.compile(
    r"\s*(?P<name>\w+)(?:\.rn|\.approx|\.full)?(?P<ftz>\.ftz)?\.f32\s+\$0(?P<sources>(?:\s*,\s*\$[1-9])+)\s*;\s*"
)


def _flushed(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < np.finfo(np.float32).smallest_normal, x * 0, x)


def one_instruction(assembly: str) -> Callable[..., np.ndarray] | None:
    """For assembly that is one float32 instruction, whose result is `$0`. None for any other."""
    found = _INSTRUCTION.fullmatch(assembly)
    if found is None or found["name"] not in _FLOAT32:
        return None
    function, flush = _FLOAT32[found["name"]], _flushed if found["ftz"] else np.asarray
    positions = [int(number) - 1 for number in re.findall(r"\d", found["sources"])]
    return lambda *operands: flush(
        function(*(flush(operands[k]).astype(np.float64) for k in positions)).astype(np.float32)
    )
