"""The instructions that only compute. The commonest are one NumPy call, and `ptx/` defines all the rest.

Denormal floats are kept, even where an instruction would flush them.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opwright.gpu.cuda.running.lanes import Lanes, chosen
from opwright.gpu.cuda.running.operands import Operands, Read, dtype_of
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx.instructions import semantics
from opwright.gpu.ptx.integers import quotient
from opwright.gpu.ptx.libdevice import libdevice_function
from opwright.gpu.ptx.parsing import Instruction
from opwright.gpu.ptx.types import TYPES, Name

Function = Callable[..., Any]
Run = Callable[[Lanes], None]

_NARROW_FLOAT = re.compile(r"\.(b?f16|tf32|e\dm\d|f32x2)")
_HARMLESS = frozenset({"rn", "ftz", "approx", "full", "lo"})
_PLAIN = frozenset({"s16", "s32", "s64", "u16", "u32", "u64", "b16", "b32", "b64", "pred"})


def _fused(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    exact = a.astype(np.float64, copy=False) * b.astype(np.float64, copy=False)
    if exact.shape != c.shape:
        return (exact + c).astype(a.dtype, copy=False)
    exact += c
    return exact.astype(a.dtype, copy=False)


_ON_INTEGERS: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mad": lambda a, b, c: a * b + c,
    "div": quotient,
    "rem": lambda a, b: a - quotient(a, b) * b,
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
}
_ON_FLOATS: dict[str, Function] = {
    **{name: _ON_INTEGERS[name] for name in ("add", "sub", "mul", "neg")},
    "div": np.divide,
    "fma": _fused,
    "min": np.fmin,
    "max": np.fmax,
    "abs": np.abs,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "ex2": np.exp2,
    "lg2": np.log2,
}
_TESTS: dict[str, Function] = {
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_OPPOSITES = {"neu": "eq", "geu": "lt", "gtu": "le", "leu": "gt", "ltu": "ge"}


def _applying(function: Function, readers: Sequence[Read], operands: Operands, target: str) -> Run:
    write = operands.writer(target)
    if len(readers) == 1:
        (a,) = readers
        return lambda lanes: write(lanes, function(a(lanes.registers)))
    if len(readers) == 2:
        a, b = readers
        return lambda lanes: write(lanes, function(a(lanes.registers), b(lanes.registers)))
    return lambda lanes: write(lanes, function(*[each(lanes.registers) for each in readers]))


def _test(name: Name) -> Function | None:
    modifiers = [each for each in name.modifiers if each != "ftz"]
    if len(modifiers) != 1 or name.types[0] not in (*_PLAIN, "f32", "f64"):
        return None
    if modifiers[0] == "ne" and name.types[0] in _PLAIN:
        return np.not_equal
    if opposite := _TESTS.get(_OPPOSITES.get(modifiers[0], "")):
        return lambda a, b: ~opposite(a, b)
    return _TESTS.get(modifiers[0])


def _conversion(name: Name) -> Function | None:
    target, source = (TYPES[each] for each in name.types)
    is_plain = target.count == source.count == 1 and "tf32" not in name.types and _HARMLESS.issuperset(name.modifiers)
    if not is_plain or (source.is_float and not target.is_float) or (target.is_float and target.bits < 16):
        return None
    return lambda x: x.astype(target.dtype, copy=False)


def _common(name: Name, given: Sequence[str]) -> tuple[Function, list[Any]] | None:
    """Its function and the dtypes of its operands, if it is one of the commonest."""
    opcode, kind, is_plain = name.opcode, name.types[-1], _HARMLESS.issuperset(name.modifiers)
    dtype = dtype_of(kind)
    if opcode == "opwright":
        return libdevice_function(name.modifiers[0], dtype), [dtype] * (1 + (name.modifiers[0] in _BINARY))
    function: Function | None = None
    if opcode == "setp":
        function = _test(name)
    elif opcode == "cvt" and len(given) == 1:
        function = _conversion(name)
    elif kind in ("f32", "f64") and is_plain and len(name.types) == 1 and (opcode == "fma" or len(given) < 3):
        function = _ON_FLOATS.get(opcode)
    elif kind in _PLAIN and opcode in ("shl", "shr") and given[1].isdigit() and int(given[1]) < TYPES[kind].bits:
        dtype = TYPES[kind].dtype if opcode == "shr" else dtype
        function = np.left_shift if opcode == "shl" else np.right_shift
    elif kind in ("s32", "u32") and name.modifiers == ("wide",):
        product = partial(np.multiply, dtype=np.int64)
        return (
            (product, [dtype] * 2) if opcode == "mul" else (lambda a, b, c: product(a, b) + c, [dtype, dtype, np.int64])
        )
    elif kind in _PLAIN and is_plain:
        function = _ON_INTEGERS.get(opcode)
    return None if function is None else (function, [dtype] * len(given))


_BINARY = frozenset({"pow", "atan2", "hypot", "fmod"})


def _general(text: str, targets: list[str], given: Sequence[str], operands: Operands) -> Run:
    function, result, sources, _ = semantics(text)
    kinds = [sources[min(k, len(sources) - 1)] for k in range(len(given))]
    readers = [
        operands.reader(each, dtype_of(kind) if TYPES[kind].count > 1 else TYPES[kind].dtype)
        for each, kind in zip(given, kinds, strict=True)
    ]
    writers, made = list(map(operands.writer, targets)), TYPES[result]
    if len(targets) > 1 and not (text.startswith("setp") and (len(given) == 2 or TYPES[kinds[0]].count > 1)):
        raise CannotSimulate(f"the second result of the PTX instruction {text} is not simulated")

    def unpacked(values: np.ndarray, kind: str) -> np.ndarray:
        return TYPES[kind].read(values.astype(np.uint64)) if TYPES[kind].count > 1 else values

    def run(lanes: Lanes) -> None:
        values = np.asarray(
            function(*(unpacked(read(lanes.registers), kind) for read, kind in zip(readers, kinds, strict=True)))
        )
        if made.count > 1:
            results = [made.written(values).astype(dtype_of(result))]
        elif len(targets) > 1:
            results = [values[..., 0], values[..., 1]] if TYPES[kinds[0]].count > 1 else [values, ~values]
        else:
            results = [values.astype(made.dtype, copy=False)]
        for write, each in zip(writers, results, strict=True):
            write(lanes, each)

    return run


def computing(instruction: Instruction, operands: Operands) -> Run:
    text, name = instruction.name, Name.of(instruction.name)
    if not name.types or not instruction.operands:
        raise CannotSimulate(f"the PTX instruction {text} is not simulated")
    target, *given = instruction.operands
    if name.opcode == "mov":
        return _applying(lambda x: x, [operands.raw(given[0], name.types[0])], operands, target)
    if name.opcode == "selp":
        readers = [operands.reader(given[2], bool), *(operands.raw(each, name.types[0]) for each in given[:2])]
        return _applying(chosen, readers, operands, target)
    if operands.is_wide:
        if _NARROW_FLOAT.search(text):
            raise CannotSimulate(f"{text} has no form in float64")
        name = Name.of(text := text.replace(".f32", ".f64"))
    if "|" not in target and (common := _common(name, given)):
        function, dtypes = common
        return _applying(
            function, [operands.reader(*pair) for pair in zip(given, dtypes, strict=False)], operands, target
        )
    return _general(text, target.split("|"), given, operands)
