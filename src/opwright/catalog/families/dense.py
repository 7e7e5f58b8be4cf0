"""Layers that are inner products of features."""

import numpy as np
import torch.nn.functional as F

from opwright.catalog.families._layers import extents
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.domain import MODERATE
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import NUMBERS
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


@opinfo(F.bilinear, numpy=lambda x, y, weight, bias=0: np.einsum("...i,oij,...j->...o", x, weight, y) + bias)
def bilinear(draw: Draw) -> Call:
    draw.dtype(NUMBERS)
    batch, first, second, outputs = extents(draw, "batch", "first", "second", "outputs", empty=["batch"], longest=67)
    shapes = {"x": (batch, first), "y": (batch, second), "weight": (outputs, first, second)}
    # A product of three huge numbers overflows, and which infinities turn into NaN depends on the order.
    tensors = [draw.tensor(name, shape, domain=MODERATE) for name, shape in shapes.items()]
    return call(*tensors, draw.tensor("bias", (outputs,), optional=True))
