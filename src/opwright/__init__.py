"""opwright: declare a PyTorch operator once, and learn on any backend whether it is right.

The names in `__all__` are the public interface. Each loads on first use, so importing this package loads no torch.

PYTEST_DONT_REWRITE, since `opwright simulate` imports it before pytest can, and pytest would warn of that.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opwright._testing.api import check, suite
    from opwright._testing.verifying import assert_close, verify
    from opwright._testing.watching import watch_kernels
    from opwright.catalog.models import from_model
    from opwright.core.backend import Arithmetic, Backend, Blame, Compiled, Evidence, stage
    from opwright.core.call import OMIT, call
    from opwright.core.errors import UsageError
    from opwright.core.opinfo import OpInfo, opinfo
    from opwright.inputs.domain import Domain
    from opwright.inputs.draw import Draw
    from opwright.inputs.dtypes import ALL, BOOL, COMPLEX, FLOATS, INTEGERS, NUMBERS, REAL
    from opwright.inputs.spec import shaped
    from opwright.judge.base import by_case
    from opwright.judge.bound import close, normwise, pointwise, relative, rounded
    from opwright.judge.distribution import distribution
    from opwright.judge.exact import bitwise, exact
    from opwright.judge.properties import properties, selection

__version__ = "0.2.0"

__all__ = [
    "ALL", "BOOL", "COMPLEX", "FLOATS", "INTEGERS", "NUMBERS", "OMIT", "REAL",
    "Arithmetic", "Backend", "Blame", "Compiled", "Domain", "Draw", "Evidence", "OpInfo", "UsageError",
    "assert_close", "bitwise", "by_case", "call", "check", "close", "distribution", "exact", "from_model", "normwise",
    "opinfo", "pointwise", "properties", "relative", "rounded", "selection", "shaped", "stage", "suite", "verify",
    "watch_kernels",
]  # fmt: skip

_HOMES = {
    "_testing.api": "check suite",
    "_testing.verifying": "assert_close verify",
    "_testing.watching": "watch_kernels",
    "catalog.models": "from_model",
    "core.backend": "Arithmetic Backend Blame Compiled Evidence stage",
    "core.call": "OMIT call",
    "core.errors": "UsageError",
    "core.opinfo": "OpInfo opinfo",
    "inputs.domain": "Domain",
    "inputs.draw": "Draw",
    "inputs.dtypes": "ALL BOOL COMPLEX FLOATS INTEGERS NUMBERS REAL",
    "inputs.spec": "shaped",
    "judge.base": "by_case",
    "judge.bound": "close normwise pointwise relative rounded",
    "judge.distribution": "distribution",
    "judge.exact": "bitwise exact",
    "judge.properties": "properties selection",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
