"""NVIDIA's libdevice, computed in float64 and then rounded. Its fast approximations are taken as exact."""

import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx.instructions import as_function


def _norm(*parts: np.ndarray) -> np.ndarray:
    return reduce(np.hypot, parts)


def _round_away(x: np.ndarray) -> np.ndarray:
    return np.copysign(np.floor(np.abs(x) + 0.5), x)


def _exponent(x: np.ndarray) -> np.ndarray:
    limits = np.iinfo(np.int32)
    return np.select([np.isinf(x), np.isnan(x) | (x == 0)], [limits.max, limits.min], np.frexp(x)[1] - 1)


def _remainder(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """To the nearest multiple, or the even one. `fmod` is exact, where a quotient is not."""
    rest = np.fmod(a, 2 * b)
    return np.where(np.isinf(b) & np.isfinite(a), a, rest - b * np.rint(rest / b))


_AS_IN_NUMPY = """
    floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fmod copysign
    signbit isnan isinf fabs abs fmax fmin ldexp
"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{
        name: getattr(special, name)
        for name in ["erf", "erfc", "erfcx", "erfinv", "erfcinv", "exp10", "j0", "j1", "y0", "y1", "yn"]
    },
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("finite", "isfinite"), np.isfinite),
    **dict.fromkeys(("round", "llround"), _round_away),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *parts: 1 / _norm(*parts)),
    "fma": lambda a, b, c: a * b + c,
    "fdivide": np.divide,
    "logb": lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x))),
    "ilogb": _exponent,
    "llabs": np.abs,
    "scalbn": np.ldexp,
    "jn": special.jv,
    "lgamma": special.gammaln,
    "tgamma": special.gamma,
    "normcdf": special.ndtr,
    "normcdfinv": special.ndtri,
    "cyl_bessel_i0": special.i0,
    "cyl_bessel_i1": special.i1,
    "sinpi": lambda x: special.sindg(x * 180),
    "cospi": lambda x: special.cosdg(x * 180),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "saturate": lambda x: np.nan_to_num(x).clip(0, 1),
    "fdim": lambda a, b: np.maximum(a - b, 0),
    "remainder": _remainder,
}
_INSTRUCTIONS = {
    **{f"{name}{long}": f"{name}.b{bits}" for name in ("popc", "clz", "brev") for long, bits in (("", 32), ("ll", 64))},
    **{f"{prefix}mulhi": f"mul.hi.{sign}32" for prefix, sign in (("", "s"), ("u", "u"))},
    **{f"{prefix}mul64hi": f"mul.hi.{sign}64" for prefix, sign in (("", "s"), ("u", "u"))},
    **{f"{prefix}mul24": f"mul24.lo.{sign}32" for prefix, sign in (("", "s"), ("u", "u"))},
    **{f"{prefix}sad": f"sad.{sign}32" for prefix, sign in (("", "s"), ("u", "u"))},
}
_ON_BITS: dict[str, Callable[..., Any]] = {
    "ffs": lambda x: 32 - as_function("clz.b32")(x & -x),
    "ffsll": lambda x: 64 - as_function("clz.b64")(x & -x),
    "byte_perm": lambda a, b, selector: as_function("prmt.b32")(a, b, selector & 0x7777),
    "hadd": lambda a, b: a.astype(np.int64) + b >> 1,
    "rhadd": lambda a, b: a.astype(np.int64) + b + 1 >> 1,
    "uhadd": lambda a, b: a.view(np.uint32).astype(np.int64) + b.view(np.uint32) >> 1,
    "urhadd": lambda a, b: a.view(np.uint32).astype(np.int64) + b.view(np.uint32) + 1 >> 1,
    "double2hiint": lambda x: x.view(np.int64) >> 32,
    "double2loint": lambda x: x.view(np.int64),
    "hiloint2double": lambda high, low: (high.astype(np.int64) << 32 | low.view(np.uint32)).view(np.float64),
    "rcp64h": lambda x: ((1 / (x.view(np.int64) >> 32 << 32).view(np.float64)).view(np.int64) >> 32 << 32).view(
        x.dtype
    ),
    **dict.fromkeys(("nextafter", "nextafterf"), np.nextafter),
}
_PTX_TYPES = {"float": "f32", "double": "f64", "int": "s32", "uint": "u32", "ll": "s64", "ull": "u64"}
_REINTERPRETED = {"float": "f4", "double": "f8", "int": "i4", "uint": "i4", "longlong": "i8"}
_MODES = {"rn": "rn", "rz": "rz", "rd": "rm", "ru": "rp"}


def _instruction(name: str, dtype: np.dtype) -> str | None:
    """For a function that is one instruction of PTX, as are those whose names end in a way to round."""

    def own(kind: str) -> str:
        return "f64" if kind[0] == "f" and dtype == np.float64 else kind

    if found := re.fullmatch(r"([a-z]+)2([a-z]+)_(r[nzdu])", name):
        source, target = _PTX_TYPES[found[1]], own(_PTX_TYPES[found[2]])
        return f"cvt.{_MODES[found[3]]}{'' if target[0] == 'f' else 'i'}.{target}.{source}"
    if found := re.fullmatch(r"(?:[fd](add|sub|mul|div|rcp|sqrt)|(fma)f?)_(r[nzdu])", name):
        return f"{found[1] or found[2]}.{_MODES[found[3]]}.{own('f32')}"
    return _INSTRUCTIONS.get(name)


def libdevice_function(symbol: str, dtype: np.dtype) -> Callable[..., np.ndarray]:
    """The function with a symbol such as `__nv_tanhf`, whose last letter may only say which type it takes."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if "_as_" in name:
        source, target = (_REINTERPRETED[each] for each in name.split("_as_"))
        return lambda x: x.astype(source).view(target).astype(dtype)
    instruction = _instruction(name, dtype)
    if exact := as_function(instruction) if instruction else _ON_BITS.get(name):
        return lambda *values: exact(*values).astype(dtype)
    function = _FUNCTIONS.get(name) or (_FUNCTIONS.get(name[:-1]) if name.endswith(("f", "d")) else None)
    if function is None:
        raise CannotSimulate(f"the external function {symbol} is not simulated")

    def apply(*values: np.ndarray) -> np.ndarray:
        return function(*(each if each.dtype.kind == "i" else each.astype(np.float64) for each in values)).astype(dtype)

    return apply
