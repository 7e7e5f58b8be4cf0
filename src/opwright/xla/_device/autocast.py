"""Autocast on the device casts what the CPU's does. torch keeps no list of that, so its CPU kernels are asked."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from opwright._torch import python_device, tree_leaves, tree_map_only
from opwright.xla._device.memory import NAME, is_on_device

#: For an operator, autocast's dtype and the dtypes of the tensors in a call: what each is cast to.
_CASTS: dict[tuple[Any, ...], list[torch.dtype]] = {}


def with_casts(op: Any, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype(NAME)
    key = op, dtype, *(each.dtype for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor))
    if key not in _CASTS:
        # A new thread is in none of its caller's modes.
        with ThreadPoolExecutor(1) as thread:
            _CASTS[key] = thread.submit(python_device.casts_on_cpu, op, dtype, args, kwargs).result()
    casts = iter(_CASTS[key])

    def cast(tensor: Tensor) -> Tensor:
        wanted = next(casts)
        return tensor.to(wanted) if is_on_device(tensor) else tensor

    args, kwargs = tree_map_only(Tensor, cast, (args, kwargs))
    with python_device.without_autocast():
        return op(*args, **kwargs)
