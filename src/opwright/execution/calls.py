"""The kinds of ATen calls that matter to a watch of kernels, and the memory that a value holds."""

from typing import Any

import torch

from opwright.graph.nodes import tensors_in

EMPTY = frozenset({"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"})
#: Their results owe nothing to their inputs' values.
FACTORIES = EMPTY | {
    f"{prefix}{name}{suffix}"
    for name in ("zeros", "ones", "full", "rand", "randn", "randint")
    for prefix, suffix in (("", ""), ("new_", ""), ("", "_like"))
}
OVERWRITING = frozenset({"copy_", "fill_", "zero_"})
COPYING = OVERWRITING | {"clone", "_to_copy", "lift_fresh_copy"}
BOOKKEEPING = frozenset({"_unsafe_view", "_local_scalar_dense", "arange", "scalar_tensor", "set_", "resize_"})


def storages_in(value: Any) -> list[torch.UntypedStorage]:
    plain = (each for each in tensors_in(value) if type(each) in (torch.Tensor, torch.nn.Parameter))
    # What `vmap` or `grad` has wrapped has no storage of its own.
    return [torch.func.debug_unwrap(each).untyped_storage() for each in plain if each.layout == torch.strided]
