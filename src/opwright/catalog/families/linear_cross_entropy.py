"""A linear layer fused with the cross entropy of its scores. Older versions of torch lack it."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from opwright.catalog.families import class_losses
from opwright.catalog.families._common import WEIGHTS, Array
from opwright.catalog.families._derived import reference_in
from opwright.catalog.families._layers import extents
from opwright.catalog.families._losses import loss_reduction
from opwright.core.call import OMIT, Call, call
from opwright.core.opinfo import OpInfo
from opwright.inputs.domain import MODERATE, UNIT
from opwright.inputs.draw import Draw
from opwright.inputs.dtypes import FLOATS
from opwright.inputs.spec import shaped

_CROSS_ENTROPY = reference_in(class_losses, "cross_entropy")


def _reference(
    x: Array, table: Array, target: Array, linear_bias: Any = 0, options: object = None, **how: Any
) -> Array:
    return _CROSS_ENTROPY(np.tensordot(x, table, (-1, -1)) + linear_bias, target, **how)


def _inputs(draw: Draw) -> Call:
    draw.dtype(FLOATS)
    rank = draw.choice("rank", (2, 1, 3))
    rows, classes, features = extents(draw, "batch", "classes", "features", small=7, longest=67)
    batch = [rows] if rank > 1 else []
    places = [2] if rank > 2 else []
    # Large scores overflow in a half type before the softmax can shift them.
    x = draw.tensor("x", (*batch, features), domain=MODERATE)
    table = draw.tensor("table", (classes, *places, features), domain=MODERATE)
    soft = draw.choice("probabilities", (False, True))
    more = {
        "linear_bias": draw.tensor("bias", table.shape[:-1], domain=MODERATE, optional=True),
        # With labels for a target, PyTorch refuses weights that require a gradient.
        "weight": draw.tensor("weight", (classes,), domain=WEIGHTS, grad=soft, optional=True),
        "label_smoothing": draw.option("label_smoothing", 0.25),
        **loss_reduction(draw, legacy=False),
    }
    if soft:
        return call(x, table, draw.tensor("target", (*batch, classes, *places), domain=UNIT), **more)
    target = draw.index("target", (*batch, *places), below=classes)
    # The chunked kernel takes only plain labels.
    chunk = draw.option("chunk", 2, 64) if rank < 3 and not more["label_smoothing"] else OMIT
    options = chunk and torch.nn.LinearCrossEntropyOptions(batch_chunk_size=chunk, chunking_method=None)
    return call(x, table, target, **more, ignore_index=draw.option("ignore_index", 0), options=options)


_INVALID = {"other features": call(shaped(2, 3), shaped(4, 2), torch.tensor([0, 1]))}

OPS = (
    [OpInfo(F.linear_cross_entropy, _inputs, numpy=_reference, invalid=_INVALID)]
    if hasattr(F, "linear_cross_entropy")
    else []
)
