"""Activation functions."""

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F

from opwright.catalog.families._elementwise import unary
from opwright.core.call import Call, call
from opwright.core.opinfo import opinfo
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS, REAL
from opwright.judge.exact import exact


def _softmax(x: np.ndarray, dim: int, dtype: object = None) -> np.ndarray:
    rows = np.atleast_1d(x)
    weights = np.exp(rows - rows.max(dim, keepdims=True, initial=-np.inf))
    return (weights / weights.sum(dim, keepdims=True)).reshape(x.shape)


@opinfo(F.softmax, numpy=_softmax)
def softmax(draw: Draw) -> Call:
    x = draw.tensor("x", dtypes=FLOATS)
    return call(x, draw.dim("dim", of=x))


OPS = [
    unary(F.relu, lambda x: np.maximum(x, 0), REAL, judge=exact),
    unary(torch.sigmoid, scipy.special.expit, REAL),
    unary(torch.tanh, np.tanh),
]
