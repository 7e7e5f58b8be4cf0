"""Matrix products, and distances between rows."""

import math

import numpy as np
import torch

from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import ANY, FINITE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FULL_FLOATS, NUMBERS
from opwright.inputs.layouts import Shape
from opwright.inputs.spec import shaped

_BATCHES = {
    "equal": ((2, 3), (2, 3)),
    "ones": ((1, 1), (1, 1)),
    "x_spreads": ((1, 1), (2, 2)),
    "y_spreads": ((2, 2), (1, 1)),
    "both_spread": ((2, 1), (1, 2)),
    "empty": ((2, 0), (1, 0)),
}


def _batches(draw: Draw, x_rank: int, y_rank: int) -> tuple[Shape, Shape]:
    """The leading dimensions of two operands of these ranks. They broadcast."""
    x, y = draw.choice("batch", _BATCHES) if max(x_rank, y_rank) > 2 else ((), ())
    return x[4 - x_rank :], y[4 - y_rank :]


@opinfo(
    torch.matmul,
    numpy=np.matmul,
    aliases=[torch.linalg.matmul],
    invalid={
        "0-d operand": call(shaped(), shaped(3)),
        "unequal vectors": call(shaped(3), shaped(4)),
        "inner extent of one": call(shaped(2, 1), shaped(3, 2)),
        "batches do not broadcast": call(shaped(2, 3, 3), shaped(4, 3, 3)),
        "mixed dtypes": call(shaped(2, 2), shaped(2, 2, dtype=torch.float64)),
    },
)
def matmul(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    x_rank, y_rank = draw.choice("ranks", {f"{x}x{y}": (x, y) for x in (2, 1, 3, 4) for y in (2, 1, 3, 4)})
    x_batch, y_batch = _batches(draw, x_rank, y_rank)
    k = draw.extent("k")
    rows = (*x_batch, draw.extent("m")) if x_rank > 1 else ()
    columns = (draw.extent("n"),) if y_rank > 1 else ()
    return call(draw.tensor("x", (*rows, k)), draw.tensor("y", (*y_batch, k, *columns)))


@opinfo(torch.bmm, numpy=np.matmul, invalid={"batches broadcast": call(shaped(1, 2, 2), shaped(3, 2, 2))})
def bmm(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    k, m, n, batch = draw.extent("k"), draw.extent("m"), draw.extent("n"), draw.extent("batch", high=17)
    return call(draw.tensor("x", (batch, m, k)), draw.tensor("y", (batch, k, n)))


def _addmm(bias: np.ndarray, x: np.ndarray, y: np.ndarray, beta: complex = 1, alpha: complex = 1) -> np.ndarray:
    return alpha * (x @ y) + (beta * bias if beta else 0)


@opinfo(torch.addmm, numpy=_addmm, invalid={"bias too large": call(shaped(2, 2, 2), shaped(2, 3), shaped(3, 2))})
def addmm(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    k, m, n = draw.extent("k"), draw.extent("m"), draw.extent("n")
    beta, alpha = draw.scalar("beta"), draw.scalar("alpha")
    # A zero beta is promised to hide NaN. Whether a zero alpha does is left to the BLAS.
    domain = FINITE if alpha == 0 else ANY
    x, y = draw.tensor("x", (m, k), domain=domain), draw.tensor("y", (k, n), domain=domain)
    return call(draw.tensor("bias", draw.broadcast("bias", (m, n))), x, y, beta=beta, alpha=alpha)


def _cdist(x: np.ndarray, y: np.ndarray, p: float = 2, compute_mode: str = "") -> np.ndarray:
    gaps = np.abs(x[..., :, None, :] - y[..., None, :, :])
    if p == math.inf:
        return gaps.max(-1, initial=0)
    return np.sign(gaps).sum(-1) if p == 0 else (gaps**p).sum(-1) ** (1 / p)


_MODES = {
    "if_necessary": "use_mm_for_euclid_dist_if_necessary",
    "mm": "use_mm_for_euclid_dist",
    "direct": "donot_use_mm_for_euclid_dist",
}


@opinfo(
    torch.cdist,
    numpy=_cdist,
    invalid={"negative p": call(shaped(2, 3), shaped(2, 3), p=-1.0), "vectors": call(shaped(3), shaped(3))},
)
def cdist(draw: Draw) -> Call:
    draw.dtype(FULL_FLOATS)
    p, mode = draw.option("p", 2.0, 1.0, 0.0, 0.5, 3.0, math.inf), draw.choice("mode", {OMIT: OMIT, **_MODES})
    x_batch, y_batch = _batches(draw, draw.choice("x_rank", (2, 3, 4)), draw.choice("y_rank", (2, 3, 4)))
    k, m, n = draw.extent("k"), draw.extent("m"), draw.extent("n")
    return call(draw.tensor("x", (*x_batch, m, k)), draw.tensor("y", (*y_batch, n, k)), p=p, compute_mode=mode)
