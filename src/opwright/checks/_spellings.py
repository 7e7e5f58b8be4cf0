"""The other ways that PyTorch spells a call: methods, operators, in-place forms and aliases."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch

from opwright._torch import public_path
from opwright.core.aliases import aliases_of
from opwright.core.names import op_name
from opwright.inputs.recipe import Recipe
from opwright.inputs.spec import TensorSpec

_BINARY = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "floor_divide": "//", "remainder": "%", "pow": "**",
    "matmul": "@", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "bitwise_left_shift": "<<",
    "bitwise_right_shift": ">>",
}  # fmt: skip
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_UNARY = {"neg": "-{}", "positive": "+{}", "abs": "abs({})", "bitwise_not": "~{}"}
#: Methods and in-place functions that share a function's name but not its arguments.
_DIFFERENT_METHOD = {
    "where",
    "polygamma",
    "stft",
    "istft",
    "split",
    "norm",
    "unique",
    "lu",
    "bernoulli",
    "normal",
    "detach",
}


@dataclass(frozen=True)
class Spelling:
    #: Makes the statements from the source of each argument. The last one is the resulting expression.
    spell: Callable[[Sequence[str]], str]
    in_place: bool = False
    names: dict[str, Any] = field(default_factory=dict)


def _function(path: str, *more: str) -> Callable[[Sequence[str]], str]:
    return lambda args: f"{path}({', '.join([*args, *more])})"


def _method(name: str) -> Callable[[Sequence[str]], str]:
    return lambda args: f"{args[0]}.{name}({', '.join(args[1:])})"


@cache
def _takes_inplace(fn: Callable[..., Any]) -> bool:
    return inspect.isfunction(fn) and "inplace" in inspect.signature(fn).parameters


def spellings(recipe: Recipe) -> dict[str, Spelling]:
    op, call = recipe.op, recipe.call
    found = {
        f"alias{i + 1}": Spelling(_function("alias"), names={"alias": alias}) for i, alias in enumerate(op.aliases)
    }
    path = (public_path(op.fn) or "").removeprefix("torch.")
    found |= {alias: Spelling(_function(f"torch.{alias}")) for alias in aliases_of(op_name(path))}
    if not call.args or not isinstance(call.args[0], TensorSpec):
        return found
    writable = call.args[0].layout != "expanded" and sum(leaf is call.args[0] for leaf in call.leaves()) == 1
    if path and "." not in path and path not in _DIFFERENT_METHOD:
        if callable(getattr(torch.Tensor, path, None)):
            found["method"] = Spelling(_method(path))
        if writable and hasattr(torch.Tensor, f"{path}_"):
            found["in_place"] = Spelling(_method(f"{path}_"), in_place=True)
    elif writable and _takes_inplace(op.fn) and "inplace" not in call.kwargs:
        found["in_place"] = Spelling(_function("op", "inplace=True"), in_place=True)
    if not call.kwargs and len(call.args) == 1 and path in _UNARY:
        found["operator"] = Spelling(lambda args: _UNARY[path].format(*args))
    if not call.kwargs and len(call.args) == 2 and (symbol := _BINARY.get(path) or _COMPARISONS.get(path)):
        found["operator"] = Spelling(lambda args: f"({args[0]} {symbol} {args[1]})")
    return found
