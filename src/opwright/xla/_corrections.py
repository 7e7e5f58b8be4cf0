"""Where torch's fake tensors give a result another dtype than its CPU kernel does. Eager's is the one to match."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opwright.xla._nodes import base_name

_NORMS = ("_native_batch_norm_legit", "native_layer_norm", "native_group_norm")


def as_in_eager(op: Any, args: Sequence[Any], example: Any) -> Any:
    name = base_name(op)
    if name.startswith(_NORMS) and not name.endswith("backward"):
        # A half input may have float32 parameters, and then its statistics are float32 too.
        if any(isinstance(each, Tensor) and each.dtype == torch.float32 for each in args):
            return example[0], example[1].float(), example[2].float(), *example[3:]
    elif name == "native_dropout" and not args[0].numel():
        return example[0], torch.empty_like(args[0])
    return example
