"""The window functions of `torch.signal`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from opwright.catalog.families._bessel_functions import kaiser
from opwright.catalog.families._common import Array
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FULL_FLOATS
from opwright.judge.bound import normwise

#: Draws a window's own parameters, given what was drawn for `sym`.
_Parameters = Callable[[Draw, Any], dict[str, Any]]


def _optional(**options: Sequence[Any]) -> _Parameters:
    return lambda draw, sym: {name: draw.option(name, *values) for name, values in options.items()}


def _window(name: str, parameters: _Parameters | None = None, **defaults: float) -> OpInfo:
    """SciPy has the same names and parameters, but lacks some `defaults`."""

    def inputs(draw: Draw) -> Call:
        dtype, length, sym = draw.dtype(FULL_FLOATS), draw.extent("length", high=4099), draw.flag("sym")
        return call(length, **(parameters(draw, sym) if parameters else {}), sym=sym, dtype=dtype)

    def reference(length: int, dtype: object, **options: Any) -> Array:
        import scipy.signal  # It is slow to import.

        if "center" in options:
            # SciPy makes every window of one point 1, wherever its peak is. This one's length moves nothing.
            return scipy.signal.windows.exponential(length + 2, **options)[:length]
        if name == "kaiser":
            # SciPy's overflows for a large beta.
            return kaiser(length + (options.get("sym") is False and length > 1), options.get("beta", 12.0))[:length]
        return getattr(scipy.signal.windows, name)(length, **{**defaults, **options})

    required = {"a": (0.5, 0.5)} if name == "general_cosine" else {}
    invalid = {"negative length": call(-1, **required), "integers": call(3, **required, dtype=torch.int64)}
    return OpInfo(getattr(torch.signal.windows, name), inputs, numpy=reference, judge=normwise, invalid=invalid)


def _decay(draw: Draw, sym: Any) -> dict[str, Any]:
    # A symmetric window has its peak in the middle.
    center = draw.option("center", 0.0, 2.5) if sym is False else OMIT
    return {"center": center, "tau": draw.option("tau", 3.0, 0.5, 100.0)}


OPS = [
    *map(_window, ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")),
    _window("exponential", _decay),
    _window("gaussian", _optional(std=(3.0, 0.5, 100.0)), std=1.0),
    _window("general_cosine", lambda draw, sym: {"a": draw.choice("a", [(0.5, 0.5), (1.0,), (0.25, 0.5, -0.125)])}),
    _window("general_hamming", _optional(alpha=(0.5, 0.75)), alpha=0.54),
    _window("kaiser", _optional(beta=(3.0, 0.5, 0.0, 100.0))),
]
