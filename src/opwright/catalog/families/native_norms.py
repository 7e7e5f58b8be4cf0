"""The forms of batch normalization that also return the statistics for their backward."""

from typing import Any

import numpy as np
import torch

from opwright.catalog.families import normalization
from opwright.catalog.families._common import Array
from opwright.catalog.families._derived import derived
from opwright.catalog.families.normalization import batch_norm_of, moments
from opwright.core.call import Call, call
from opwright.inputs.spec import TensorSpec

#: Inputs whose statistics are defined.
_PLAIN = "x.values!=nan|inf|neginf,length!=0"


def batch_norm_arguments(
    x: TensorSpec,
    mean: Any,
    var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Call:
    return call(x, weight, bias, mean, var, training, momentum, eps)


def without_mode(*args: Any, **kwargs: Any) -> Call:
    *tensors, _, momentum, eps = batch_norm_arguments(*args, **kwargs).args
    return call(*tensors, momentum, eps)


def native_batch_norm_of(
    x: Array, weight: Any, bias: Any, mean: Any, var: Any, training: bool, momentum: float, eps: float
) -> list[Array]:
    affine = 1 if weight is None else weight, 0 if bias is None else bias
    out = batch_norm_of(x, mean, var, *affine, training, momentum, eps)
    if not training:
        return [out, np.empty(0), np.empty(0)]
    mean, var = moments(x, (0, *range(2, x.ndim)))
    return [out, mean.ravel(), 1 / np.sqrt(var.ravel() + eps)]


def _with_update(x: Array, weight: Any, bias: Any, mean: Array, var: Array, momentum: float, eps: float) -> list[Array]:
    # The last output is a workspace that only cuDNN fills.
    return [*native_batch_norm_of(x, weight, bias, mean, var, True, momentum, eps), np.empty(0, int)]


OPS = [
    derived(
        torch.native_batch_norm,
        normalization,
        f"batch_norm[{_PLAIN}]",
        batch_norm_arguments,
        numpy=native_batch_norm_of,
    ),
    derived(
        torch.ops.aten._batch_norm_with_update.default,
        normalization,
        f"batch_norm[{_PLAIN},training=True,tracks=True]",
        without_mode,
        numpy=_with_update,
        name="_batch_norm_with_update",
    ),
]
