"""Noticing an `--impl` that only delegates to the operator that it claims to replace."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opwright._torch import name_of, tree_leaves

#: Calls that return a tensor without computing anything.
_PLUMBING = frozenset({
    "__get__", "__getitem__", "__setitem__", "as_strided", "as_tensor", "bfloat16", "broadcast_tensors", "clone",
    "contiguous", "copy", "cpu", "cuda", "detach", "double", "empty", "empty_like", "expand", "expand_as", "flatten",
    "float", "half", "movedim", "permute", "reshape", "reshape_as", "resolve_conj", "resolve_neg", "result_type",
    "squeeze", "t", "tensor", "to", "transpose", "type", "type_as", "unflatten", "unsqueeze", "view", "view_as",
})  # fmt: skip
_OPERATORS = {"truediv": "div", "floordiv": "floor_divide", "mod": "remainder", "invert": "bitwise_not"}


def _base_name(fn: Callable[..., Any]) -> str:
    """One name for a function, its method, its operator and its ATen op."""
    name = str(getattr(fn, "overloadpacket", None) or name_of(fn)).rpartition(".")[2]
    if name in _PLUMBING:
        return name
    name = name.strip("_").removeprefix("native_")
    return _OPERATORS.get(name, name)


class DelegationWatch(TorchFunctionMode):
    """Watches the torch calls of a function, to see whether `target` is the only one that computes anything."""

    def __init__(self, target: Callable[..., Any]) -> None:
        super().__init__()
        self.target = _base_name(target)
        self._called = self._computed = False

    @property
    def only_delegated(self) -> bool:
        return self._called and not self._computed

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not self._computed:
            name = _base_name(func)
            if name == self.target:
                self._called = True
            elif name not in _PLUMBING:
                self._computed = any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result))
        return result
