"""Layers that are inner products of features."""

from typing import Any

import numpy as np
import torch.nn.functional as F

from opwright.catalog.families._layers import extents
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, NUMBERS
from opwright.inputs.spec import shaped


@opinfo(
    F.linear,
    numpy=lambda x, weight, bias=0: x @ weight.T + bias,
    invalid={"other features": call(shaped(2, 3), shaped(4, 2))},
)
def linear(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    names = ("batch", "inputs", "outputs")
    batch, inputs, outputs = extents(draw, *names, empty=names, small=17)
    leading = draw.choice("rank", {"2": (batch,), "1": (), "3": (2, batch), "4": (batch, 1, 2)})
    x = draw.tensor("x", (*leading, inputs))
    if draw.choice("weight_rank", (2, 1)) == 1:
        return call(x, draw.tensor("weight", (inputs,)))
    return call(x, draw.tensor("weight", (outputs, inputs)), draw.tensor("bias", (outputs,), optional=True))


def _cosine_similarity(x: np.ndarray, y: np.ndarray, dim: int = 1, eps: float = 1e-8) -> Any:
    x, y = np.broadcast_arrays(*np.atleast_1d(x, y))
    x, y = (side / np.maximum(np.linalg.norm(side, axis=dim, keepdims=True), eps) for side in (x, y))
    return (x * y).sum(dim)


@opinfo(
    F.cosine_similarity, numpy=_cosine_similarity, invalid={"negative eps": call(shaped(2, 3), shaped(2, 3), eps=-1.0)}
)
def cosine_similarity(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    y = draw.tensor("y", draw.broadcast("y", x.shape))
    return call(x, y, dim=draw.dim("dim", of=x, also=[OMIT] * (x.ndim > 1)), eps=draw.option("eps", 1e-3, 2.0))
