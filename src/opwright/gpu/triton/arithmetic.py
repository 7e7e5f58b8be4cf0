"""The operations of Triton's IR that have no effects, as NumPy functions. Each result is rounded to its own type."""

import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from scipy import special

from opwright.gpu.faults import CannotSimulate
from opwright.gpu.memory import unsigned
from opwright.gpu.ptx.integers import high_product, quotient
from opwright.gpu.ptx.libdevice import libdevice_function
from opwright.gpu.ptx.rounding import to_float, to_integer
from opwright.gpu.triton.ir import Operation, Type
from opwright.gpu.triton.products import dot, scaled_dot
from opwright.gpu.triton.undefined import Doubt, Grade, in_doubt
from opwright.gpu.triton.values import by_program, dtype_of, element_dtype, whole

Function = Callable[..., Any]


def _signed(x: np.ndarray) -> np.ndarray:
    """A true `i1` is -1."""
    return -x.astype(np.int8) if x.dtype == bool else x


def _on_integers(function: Function, read: Function, op: Operation) -> Function:
    if read is _signed and op.types[0].element != "i1":
        return function

    def apply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result = function(read(a), read(b))
        return (result & 1 if a.dtype == bool else result).astype(a.dtype, copy=False)

    return apply


def _division(function: Function, read: Function, op: Operation) -> Function:
    divide, doubt = _on_integers(function, read, op), Doubt(Grade.UNDEFINED, "an integer division by zero", op.place)
    return lambda a, b: divide(a, b) if b.all() else in_doubt(divide(a, b), b == 0, doubt)


def _shift(function: Function, read: Function, op: Operation) -> Function:
    shift, width = _on_integers(function, read, op), int(op.types[0].element[1:])
    doubt = Doubt(Grade.UNDEFINED, f"a shift by {width} bits or more", op.place)
    return lambda a, b: in_doubt(shift(a, b), unsigned(b) >= width, doubt)


def _on_floats(function: Function, op: Operation) -> Function:
    """Narrow types are computed in float32, and rounded once."""
    dtype = dtype_of(op.types[-1])
    if dtype.itemsize >= 4:
        return function
    return lambda *values: function(*(each.astype(np.float32) for each in values)).astype(dtype)


def _fused(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    return (a.astype(np.float64) * b + c).astype(a.dtype)


def _named(prefix: str, make: Function, *read: Function, **functions: Function) -> dict[str, Function]:
    return {f"{prefix}.{name}": partial(make, function, *read) for name, function in functions.items()}


def _select(test: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(test if test.ndim == a.ndim else by_program(test, a.ndim - 1), a, b)


_PLAIN: dict[str, Function] = {
    "math.absi": np.abs,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.select": _select,
    "tt.broadcast": lambda x: x,
    "tt.join": lambda a, b: np.stack(np.broadcast_arrays(a, b), -1),
    "tt.split": lambda x: (x[..., 0], x[..., -1]),
    "tt.unsplat": lambda x: x.reshape(len(x)),
}
_COMPARISONS: dict[str, Function] = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal}


def _compare_integers(op: Operation) -> Function:
    test, read = _COMPARISONS[op.words[0][-2:]], unsigned if op.words[0].startswith("u") else _signed
    return lambda a, b: test(read(a), read(b))


def _compare_floats(op: Operation) -> Function:
    """An ordered comparison is false for NaN, and an unordered one is true."""
    test, on_nan = _COMPARISONS[op.words[0][1:]], op.words[0].startswith("u")
    if on_nan == (test is np.not_equal):
        return test
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), on_nan, test(a, b))


def _moved(value: np.ndarray, seed: int) -> np.ndarray:
    """By as much as its type may have rounded it. A whole number, or one with few digits, is as it was meant."""
    wide = value.astype(np.float64)
    if not np.isfinite(wide) or wide == np.rint(wide) or np.frexp(wide)[0] * 16 % 1 == 0:
        return wide
    is_up = np.random.default_rng([seed, zlib.crc32(np.abs(wide).tobytes())]).random() < 0.5
    return wide * (1 + float(ml_dtypes.finfo(value.dtype).eps) * (0.5 if is_up else -0.5))


def _constant(op: Operation) -> Function:
    text = re.sub(r"\{.*\}", "", op.text).partition(" : ")[0].strip().removeprefix("dense<").removesuffix(">")
    kind = op.stated_types[-1] if op.types else Type((), "i1", False)
    dtype = dtype_of(kind)
    if text.startswith("0x"):
        value = np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)
    else:
        number = {"true": 1, "false": 0}.get(text, text) if op.name == "arith.constant" else 0
        value = np.array(int(number) if dtype.kind in "ib" else float(number)).astype(dtype)
    if op.widening and kind.is_float:
        value = value.astype(np.float64) if op.widening.seed is None else _moved(value, op.widening.seed)
    block = by_program(np.asarray(value), len(kind.shape))
    return lambda: block


def _to_integer(op: Operation) -> Function:
    """PTX saturates, but Triton converts to 16 bits on the way to fewer."""
    dtype = dtype_of(op.types[-1])
    through = np.dtype(f"{'u' if op.name == 'arith.fptoui' else 'i'}{max(dtype.itemsize, 2)}")
    return lambda x: to_integer(x, through).astype(dtype)


def _convert(read: Function, op: Operation) -> Function:
    dtype = dtype_of(op.types[-1])
    return lambda x: (x & 1 if dtype.kind == "b" else read(x)).astype(dtype)


def _round_float(op: Operation) -> Function:
    dtype, mode = dtype_of(op.types[-1]), "rz" if op.attribute("rounding") == "rtz" else "rn"
    return partial(to_float, dtype=dtype, mode=mode, saturates=dtype.itemsize == 1)


def _reinterpret(op: Operation) -> Function:
    source, target = op.stated_types[0], op.stated_types[-1]
    old, new = dtype_of(source), dtype_of(target)
    if not op.widening or not (source.is_float or target.is_float):
        return lambda x: x.view(new)
    if source == target:
        return lambda x: x
    if source.is_pointer or target.is_pointer or old.itemsize < 4:
        raise CannotSimulate(f"the bits that are read at {op.place} would mean something else in float64")
    wide = dtype_of(op.types[-1])
    return lambda x: x.astype(old).view(new).astype(wide)


def _add_to_pointer(op: Operation) -> Function:
    size = element_dtype(op.types[0].element).itemsize
    return lambda pointer, offset: pointer + np.multiply(_signed(offset), size, dtype=np.int64)


def _expand(op: Operation) -> Function:
    index = (*[slice(None)] * (int(op.attribute("axis")) + 1), None)
    return lambda x: x[index]


def _reshape(op: Operation) -> Function:
    old, new = op.types[0].shape, op.types[-1].shape
    return lambda x: whole(x, old).reshape(len(x), *new)


def _concatenate(op: Operation) -> Function:
    block = op.types[0].shape
    return lambda a, b: np.concatenate([whole(a, block, len(b)), whole(b, block, len(a))], 1)


def _histogram(op: Operation) -> Function:
    block, (bins,) = op.types[0].shape, op.types[-1].shape

    def histogram(x: np.ndarray, mask: np.ndarray | np.bool_ = np.True_) -> np.ndarray:
        counted = whole((x >= 0) & (x < bins) & mask, block)
        slots = whole(x + bins * by_program(np.arange(len(counted)), len(block)), block)
        return np.bincount(slots[counted], minlength=len(counted) * bins).reshape(-1, bins).astype(np.int32)

    return histogram


def _gather(op: Operation) -> Function:
    axis, doubt = int(op.attribute("axis")) + 1, Doubt(Grade.UNDEFINED, "a tl.gather out of range", op.place)

    def gather(source: np.ndarray, index: np.ndarray) -> np.ndarray:
        source, index = whole(source, op.types[0].shape, len(index)), whole(index, op.types[1].shape, len(source))
        inside = np.minimum(unsigned(index).astype(np.uint64), source.shape[axis] - 1).astype(np.intp)
        return in_doubt(np.take_along_axis(source, inside, axis), inside != unsigned(index), doubt)

    return gather


def _clamp(op: Operation) -> Function:
    lower, upper = (np.fmax, np.fmin) if op.attribute("propagateNan") == "none" else (np.maximum, np.minimum)
    return _on_floats(lambda x, low, high: upper(lower(x, low), high), op)


def _transpose(op: Operation) -> Function:
    order = [int(dim) + 1 for dim in re.findall(r"array<i32: ([^>]*)>", op.text)[0].split(",")]
    return lambda x: x.transpose(0, *order)


def _range(op: Operation) -> Function:
    values = np.arange(int(op.attribute("start")), int(op.attribute("end")), dtype=np.int32)[None]
    return lambda: values


#: These need the operation's attributes or types.
_MADE: dict[str, Callable[[Operation], Function]] = {
    **_named("arith", _on_integers, _signed, addi=np.add, subi=np.subtract, muli=np.multiply),
    **_named("arith", _on_integers, _signed, maxsi=np.maximum, minsi=np.minimum),
    **_named("arith", _on_integers, unsigned, maxui=np.maximum, minui=np.minimum),
    **_named("tt", _on_integers, unsigned, mulhiui=high_product),
    **_named("arith", _division, _signed, divsi=quotient, remsi=np.fmod),
    **_named("arith", _division, unsigned, divui=np.floor_divide, remui=np.fmod),
    **_named("arith", _shift, _signed, shrsi=np.right_shift),
    **_named("arith", _shift, unsigned, shli=np.left_shift, shrui=np.right_shift),
    **_named("arith", _on_floats, addf=np.add, subf=np.subtract, mulf=np.multiply, divf=np.divide, remf=np.fmod),
    **_named("arith", _on_floats, maxnumf=np.fmax, minnumf=np.fmin, maximumf=np.maximum, minimumf=np.minimum),
    **_named("arith", _on_floats, negf=np.negative),
    **_named("math", _on_floats, exp=np.exp, exp2=np.exp2, log=np.log, log2=np.log2, sin=np.sin, cos=np.cos),
    **_named("math", _on_floats, sqrt=np.sqrt, rsqrt=lambda x: 1 / np.sqrt(x), erf=special.erf, absf=np.abs),
    **_named("math", _on_floats, floor=np.floor, ceil=np.ceil, fma=_fused),
    **_named("tt", _on_floats, precise_sqrt=np.sqrt, precise_divf=np.divide, approx_divf=np.divide),
    **dict.fromkeys(("arith.constant", "ub.poison"), _constant),
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), _to_integer),
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.sitofp"), partial(_convert, _signed)),
    **dict.fromkeys(("arith.extui", "arith.uitofp"), partial(_convert, unsigned)),
    **dict.fromkeys(("arith.extf", "arith.truncf"), partial(_convert, np.asarray)),
    **dict.fromkeys(("arith.bitcast", "tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int"), _reinterpret),
    "tt.splat": lambda op: partial(by_program, rank=len(op.types[-1].shape)),
    "tt.expand_dims": _expand,
    "tt.reshape": _reshape,
    "tt.cat": _concatenate,
    "arith.cmpi": _compare_integers,
    "arith.cmpf": _compare_floats,
    "tt.fp_to_fp": _round_float,
    "tt.addptr": _add_to_pointer,
    "tt.make_range": _range,
    "tt.trans": _transpose,
    "tt.dot": dot,
    "tt.dot_scaled": scaled_dot,
    "tt.histogram": _histogram,
    "tt.gather": _gather,
    "tt.clampf": _clamp,
    "tt.extern_elementwise": lambda op: libdevice_function(op.attribute("symbol"), dtype_of(op.types[-1])),
}


def function_for(op: Operation) -> Function:
    if op.name in _PLAIN:
        return _PLAIN[op.name]
    if op.name in _MADE:
        return _MADE[op.name](op)
    raise CannotSimulate(f"the operation {op.name} at {op.place} is not simulated")
