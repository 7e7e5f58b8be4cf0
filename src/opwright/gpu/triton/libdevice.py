"""NVIDIA's libdevice, computed in float64 and then rounded. Its fast approximations are taken as exact."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from opwright.gpu.faults import CannotSimulate


def _norm(*parts: np.ndarray) -> np.ndarray:
    return reduce(np.hypot, parts)


def _round_away(x: np.ndarray) -> np.ndarray:
    return np.copysign(np.floor(np.abs(x) + 0.5), x)


def _ones(x: np.ndarray) -> np.ndarray:
    return np.unpackbits(np.ascontiguousarray(x)[..., None].view(np.uint8), -1).sum(-1)


def _leading_zeros(x: np.ndarray) -> np.ndarray:
    bits = np.unpackbits(np.ascontiguousarray(x)[..., None].view(np.uint8), -1, bitorder="little")
    return (bits[..., ::-1].cumsum(-1) == 0).sum(-1)


_AS_IN_NUMPY = """
    floor ceil trunc rint sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fmod copysign
    signbit isnan isinf fabs abs fmax fmin ldexp
"""
_ROUNDED = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "sqrt": np.sqrt, "rcp": np.reciprocal}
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
    **dict.fromkeys(("nearbyint", "llrint", "float2int_rn", "float2ll_rn", "double2int_rn", "double2ll_rn"), np.rint),
    **dict.fromkeys(("float2int_rz", "float2ll_rz", "double2int_rz", "double2ll_rz"), np.trunc),
    **dict.fromkeys(("float2int_rd", "float2ll_rd", "double2int_rd", "double2ll_rd"), np.floor),
    **dict.fromkeys(("float2int_ru", "float2ll_ru", "double2int_ru", "double2ll_ru"), np.ceil),
    **dict.fromkeys(("int2float_rn", "int2double_rn", "ll2float_rn", "ll2double_rn", "double2float_rn"), np.asarray),
    **dict.fromkeys(("rsqrt", "frsqrt_rn"), lambda x: 1 / np.sqrt(x)),
    **dict.fromkeys(("fma", "fma_rn", "fmaf_rn"), lambda a, b, c: a * b + c),
    **dict.fromkeys(("fdivide", "fdiv_rn", "ddiv_rn"), np.divide),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *parts: 1 / _norm(*parts)),
    **dict.fromkeys(("logb", "ilogb"), lambda x: np.floor(np.log2(np.abs(x)))),
    **dict.fromkeys(("popc", "popcll"), _ones),
    **dict.fromkeys(("clz", "clzll"), _leading_zeros),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: 8 * x.itemsize - _leading_zeros(x & -x)),
    **{f"{width}{name}_rn": function for width in "fd" for name, function in _ROUNDED.items()},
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
    "remainder": lambda a, b: a - b * np.rint(a / b),
}


def libdevice_function(symbol: str, dtype: np.dtype) -> Callable[..., np.ndarray]:
    """The function with a symbol such as `__nv_tanhf`, whose last letter may only say which type it takes."""
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if "_as_" in name:
        return lambda x: x.view(dtype)
    if name.startswith("nextafter"):
        return np.nextafter
    function = _FUNCTIONS.get(name) or (_FUNCTIONS.get(name[:-1]) if name.endswith(("f", "d")) else None)
    if function is None:
        raise CannotSimulate(f"the external function {symbol} is not simulated")

    def apply(*values: np.ndarray) -> np.ndarray:
        return function(*(each if each.dtype.kind == "i" else each.astype(np.float64) for each in values)).astype(dtype)

    return apply
