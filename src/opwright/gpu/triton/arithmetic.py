"""The operations of Triton's IR that have no effects, as NumPy functions.

A value is an array whose first dimension counts programs, and is 1 if they all have the same. Integers are held signed
and pointers as int64. Each result is rounded to its own type, as on a GPU.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from scipy import special

from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx import one_instruction
from opwright.gpu.triton.ir import Operation, Type
from opwright.gpu.triton.libdevice import libdevice_function

Function = Callable[..., Any]

_DTYPES = {
    "i1": np.bool_,
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
}


def element_dtype(element: str) -> np.dtype:
    if (name := element.lstrip("su")) not in _DTYPES:
        raise CannotSimulate(f"the type {element} is not simulated")
    return np.dtype(_DTYPES[name])  # type: ignore[call-overload]


def dtype_of(kind: Type) -> np.dtype:
    return np.dtype(np.int64) if kind.is_pointer else element_dtype(kind.element)


def unsigned(x: np.ndarray) -> np.ndarray:
    return x.view(f"u{x.itemsize}")


def _signed(x: np.ndarray) -> np.ndarray:
    """A true `i1` is -1."""
    return -x.astype(np.int8) if x.dtype == bool else x


def _on_integers(function: Function, read: Function = _signed) -> Function:
    def apply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result = function(read(a), read(b))
        return (result & 1 if a.dtype == bool else result).astype(a.dtype, copy=False)

    return apply


def _on_floats(function: Function) -> Function:
    """Narrow types are computed in float32, and rounded once."""

    def apply(*values: np.ndarray) -> np.ndarray:
        wide = values if values[0].itemsize >= 4 else [each.astype(np.float32) for each in values]
        return function(*wide).astype(values[0].dtype, copy=False)

    return apply


def _high_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    wide = np.uint64 if a.itemsize < 8 else object
    return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)


def _named(prefix: str, wrap: Function, **functions: Function) -> dict[str, Function]:
    return {f"{prefix}.{name}": wrap(function) for name, function in functions.items()}


_PLAIN: dict[str, Function] = {
    **_named("arith", _on_integers, addi=np.add, subi=np.subtract, muli=np.multiply, remsi=np.fmod),
    **_named("arith", _on_integers, maxsi=np.maximum, minsi=np.minimum, shrsi=np.right_shift),
    **_named("arith", _on_integers, divsi=lambda a, b: (a - np.fmod(a, b)) // b),
    **_named("arith", partial(_on_integers, read=unsigned), divui=np.floor_divide, remui=np.fmod, shli=np.left_shift),
    **_named("arith", partial(_on_integers, read=unsigned), maxui=np.maximum, minui=np.minimum, shrui=np.right_shift),
    **_named("arith", _on_floats, addf=np.add, subf=np.subtract, mulf=np.multiply, divf=np.divide, remf=np.fmod),
    **_named("arith", _on_floats, maxnumf=np.fmax, minnumf=np.fmin, maximumf=np.maximum, minimumf=np.minimum),
    **_named("arith", _on_floats, negf=np.negative),
    **_named("math", _on_floats, exp=np.exp, exp2=np.exp2, log=np.log, log2=np.log2, sin=np.sin, cos=np.cos),
    **_named("math", _on_floats, sqrt=np.sqrt, rsqrt=lambda x: 1 / np.sqrt(x), erf=special.erf, absf=np.abs),
    **_named("math", _on_floats, floor=np.floor, ceil=np.ceil, fma=lambda a, b, c: a.astype(np.float64) * b + c),
    **_named("tt", _on_floats, precise_sqrt=np.sqrt, precise_divf=np.divide, approx_divf=np.divide),
    "tt.mulhiui": _on_integers(_high_product, unsigned),
    "math.absi": np.abs,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.select": lambda test, a, b: np.where(test.reshape(test.shape + (1,) * (a.ndim - test.ndim)), a, b),
    "tt.join": lambda a, b: np.stack(np.broadcast_arrays(a, b), -1),
    "tt.split": lambda x: (x[..., 0], x[..., 1]),
    "tt.cat": lambda a, b: np.concatenate(same_programs(a, b), 1),
    "tt.unsplat": lambda x: x.reshape(len(x)),
}
_COMPARISONS: dict[str, Function] = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}


def same_programs(*values: np.ndarray) -> list[np.ndarray]:
    count = max(map(len, values))
    return [np.broadcast_to(each, (count, *each.shape[1:])) for each in values]


def _compare_integers(op: Operation) -> Function:
    test, read = _COMPARISONS[op.words[0][-2:]], unsigned if op.words[0].startswith("u") else _signed
    return lambda a, b: test(read(a), read(b))


def _compare_floats(op: Operation) -> Function:
    """An ordered comparison is false for NaN, and an unordered one is true."""
    test, on_nan = _COMPARISONS[op.words[0][1:]], op.words[0].startswith("u")
    if on_nan == (test is np.not_equal):
        return test
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), on_nan, test(a, b))


def _constant(op: Operation) -> Function:
    text = op.text.partition(" : ")[0].strip().removeprefix("dense<").removesuffix(">")
    kind = op.types[-1] if op.types else Type((), "i1", False)
    dtype = dtype_of(kind)
    if text.startswith("0x"):
        value = np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)
    else:
        number = {"true": 1, "false": 0}.get(text, text) if op.name == "arith.constant" else 0
        value = np.array(int(number) if dtype.kind in "ib" else float(number)).astype(dtype)
    block = np.broadcast_to(value, (1, *kind.shape))
    return lambda: block


def _to_integer(op: Operation) -> Function:
    """A GPU saturates, and makes NaN zero."""
    dtype = dtype_of(op.types[-1])
    limits = np.iinfo(f"{'u' if op.name == 'arith.fptoui' else 'i'}{max(dtype.itemsize, 4)}")

    def convert(x: np.ndarray) -> np.ndarray:
        wide = np.nan_to_num(x.astype(np.float64))
        inside = wide.clip(limits.min, np.nextafter(limits.max + 1.0, 0)).astype(limits.dtype)
        return np.where(wide >= limits.max, limits.max, inside).astype(dtype)

    return convert


def _convert(read: Function, op: Operation) -> Function:
    dtype = dtype_of(op.types[-1])
    return lambda x: (x & 1 if dtype.kind == "b" else read(x)).astype(dtype)


def _round_float(op: Operation) -> Function:
    dtype, toward_zero = dtype_of(op.types[-1]), op.attribute("rounding") == "rtz"

    def convert(x: np.ndarray) -> np.ndarray:
        wide = x.astype(np.float64)
        if dtype.itemsize == 1:
            wide = wide.clip(float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max))
        nearest = wide.astype(dtype)
        if toward_zero:
            return (unsigned(nearest) - (np.abs(nearest.astype(np.float64)) > np.abs(wide))).view(dtype)
        return nearest

    return convert


def _reinterpret(op: Operation) -> Function:
    dtype = dtype_of(op.types[-1])
    return lambda x: x.view(dtype)


def _add_to_pointer(op: Operation) -> Function:
    size = element_dtype(op.types[0].element).itemsize
    return lambda pointer, offset: pointer + _signed(offset).astype(np.int64) * size


def _broadcast(op: Operation) -> Function:
    shape = op.types[-1].shape
    return lambda x: np.broadcast_to(x.reshape(x.shape + (1,) * (1 + len(shape) - x.ndim)), (len(x), *shape))


def _dot(op: Operation) -> Function:
    """Operands are not rounded to TF32, which is a choice of precision and no fault."""

    def dot(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> np.ndarray:
        wide = np.float64 if total.itemsize == 8 or total.dtype.kind == "i" else np.float32
        return (a.astype(wide) @ b.astype(wide) + total.astype(wide)).astype(total.dtype)

    return dot


def _histogram(op: Operation) -> Function:
    bins = np.arange(op.types[-1].shape[0])
    return lambda x, mask=np.True_: ((x[..., None] == bins) & mask[..., None]).sum(1, dtype=np.int32)


def _gather(op: Operation) -> Function:
    axis = int(op.attribute("axis")) + 1

    def gather(source: np.ndarray, index: np.ndarray) -> np.ndarray:
        source, index = same_programs(source, index.clip(0, source.shape[axis] - 1))
        return np.take_along_axis(source, index, axis)

    return gather


def _clamp(op: Operation) -> Function:
    lower, upper = (np.fmax, np.fmin) if op.attribute("propagateNan") == "none" else (np.maximum, np.minimum)
    return _on_floats(lambda x, low, high: upper(lower(x, low), high))


def _transpose(op: Operation) -> Function:
    order = [int(dim) + 1 for dim in re.findall(r"array<i32: ([^>]*)>", op.text)[0].split(",")]
    return lambda x: x.transpose(0, *order)


def _range(op: Operation) -> Function:
    values = np.arange(int(op.attribute("start")), int(op.attribute("end")), dtype=np.int32)[None]
    return lambda: values


def _inline_assembly(op: Operation) -> Function:
    is_plain = op.attribute("packed_element") == "1" and all(each.element == "f32" for each in op.types)
    if is_plain and len(op.results) == 1 and (function := one_instruction(op.first_string)):
        return function
    raise CannotSimulate(f"inline assembly at {op.place} is not simulated")


#: These need the operation's attributes or types.
_MADE: dict[str, Callable[[Operation], Function]] = {
    **dict.fromkeys(("arith.constant", "ub.poison"), _constant),
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), _to_integer),
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.sitofp"), partial(_convert, _signed)),
    **dict.fromkeys(("arith.extui", "arith.uitofp"), partial(_convert, unsigned)),
    **dict.fromkeys(("arith.extf", "arith.truncf"), partial(_convert, np.asarray)),
    **dict.fromkeys(("arith.bitcast", "tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int"), _reinterpret),
    **dict.fromkeys(("tt.splat", "tt.broadcast"), _broadcast),
    **dict.fromkeys(("tt.reshape", "tt.expand_dims"), lambda op: lambda x: x.reshape(len(x), *op.types[-1].shape)),
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "tt.fp_to_fp": _round_float,
    "tt.addptr": _add_to_pointer,
    "tt.make_range": _range,
    "tt.trans": _transpose,
    "tt.dot": _dot,
    "tt.histogram": _histogram,
    "tt.gather": _gather,
    "tt.clampf": _clamp,
    "tt.elementwise_inline_asm": _inline_assembly,
    "tt.extern_elementwise": lambda op: libdevice_function(op.attribute("symbol"), dtype_of(op.types[-1])),
}


def function_for(op: Operation) -> Function:
    if op.name in _PLAIN:
        return _PLAIN[op.name]
    if op.name in _MADE:
        return _MADE[op.name](op)
    raise CannotSimulate(f"the operation {op.name} at {op.place} is not simulated")
