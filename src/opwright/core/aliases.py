"""The other names of PyTorch's operators. Each is a path under `torch`, and takes the same arguments."""

_ALIASES = {
    "abs": "absolute", "acos": "arccos", "acosh": "arccosh", "asin": "arcsin", "asinh": "arcsinh", "atan": "arctan",
    "atan2": "arctan2", "atanh": "arctanh", "cat": "concat concatenate", "clamp": "clip",
    "digamma": "special.psi special.digamma",
    "div": "divide", "erf": "special.erf", "erfc": "special.erfc", "erfinv": "special.erfinv", "exp2": "special.exp2",
    "expm1": "special.expm1", "ge": "greater_equal", "gt": "greater", "i0": "special.i0", "igamma": "special.gammainc",
    "igammac": "special.gammaincc", "le": "less_equal", "lgamma": "special.gammaln", "linalg.det": "det",
    "linalg.slogdet": "slogdet",
    "linalg.inv": "inverse", "linalg.matrix_exp": "matrix_exp", "linalg.matrix_power": "matrix_power",
    "log1p": "special.log1p", "logit": "special.logit", "logsumexp": "special.logsumexp", "lt": "less",
    "matmul": "linalg.matmul", "movedim": "moveaxis", "mul": "multiply", "ne": "not_equal", "neg": "negative",
    "outer": "ger", "sigmoid": "special.expit", "sinc": "special.sinc", "sub": "subtract",
    "transpose": "swapdims swapaxes",
    "trunc": "fix", "vstack": "row_stack", "xlogy": "special.xlogy", "relu": "relu",
    "round": "special.round", "polygamma": "special.polygamma",
    "mvlgamma": "special.multigammaln", "linalg.householder_product": "orgqr", "trapezoid": "trapz",

    "softmax": "softmax special.softmax", "log_softmax": "log_softmax special.log_softmax",
}  # fmt: skip


def aliases_of(name: str) -> list[str]:
    return _ALIASES.get(name, "").split()


#: Each alias that has a name of its own, with the operator that it stands for.
CANONICAL = {alias: name for name in _ALIASES for alias in aliases_of(name) if alias != name}
