"""Running code for real, but stopping it before it allocates or computes more than a limit."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from opwright._torch import TorchDispatchMode, argument_names
from opwright.graph.nodes import tensors_in

#: Writing one element takes about as long as this many multiplications in a matrix product.
_PRODUCTS_FOR_AN_ELEMENT = 32
#: Calling an operator at all takes about as long as writing this many elements.
_ELEMENTS_FOR_A_CALL = 2000


class TooLarge(BaseException):
    """It is no `Exception`, so that the code that is being measured cannot catch it."""


@dataclass(frozen=True)
class Cost:
    #: Elements written, with the products' multiplications counted in.
    elements: int
    calls: int

    @property
    def total(self) -> int:
        return self.elements + self.calls * _ELEMENTS_FOR_A_CALL


def foreseen_cost(func: Any, args: Any) -> int:
    """The cost of a call whose result, or work, can be far larger than its inputs. It is 0 for any other."""
    name, tensors = func.overloadpacket.__name__, tensors_in(args)
    named = dict(zip(argument_names(func), args, strict=False))
    if func.is_view:
        return 0
    if isinstance(size := named.get("size"), (list, tuple)):
        return math.prod(size)
    if name == "arange":
        start, end, step = (0, args[0], 1) if len(args) == 1 else (*args, 1)[:3]
        return max(0, int((end - start) / (step or 1)))
    if name in ("eye", "randperm"):
        return args[0] ** (2 if name == "eye" else 1)
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        first, second = tensors[-2:]
        outputs = math.prod(first.shape[:-1]) * second.shape[-1]
        return outputs + outputs * first.shape[-1] // _PRODUCTS_FOR_AN_ELEMENT
    if name == "convolution":
        x, weight = tensors[:2]
        places = x.numel() // max(1, x.shape[1]) // (1 if named["transposed"] else math.prod(named["stride"]))
        return places * max(weight.shape[:2]) + places * weight.numel() // _PRODUCTS_FOR_AN_ELEMENT
    if "attention" in name:
        return tensors[0].numel() * tensors[1].shape[-2] // _PRODUCTS_FOR_AN_ELEMENT * 2
    if torch.Tag.pointwise in func.tags and len(tensors) > 1:
        rank = max(each.ndim for each in tensors)
        return math.prod(map(max, zip(*((1,) * (rank - each.ndim) + each.shape for each in tensors), strict=True)))
    return 0


class Meter(TorchDispatchMode):
    """Counts the cost of the calls made under it, and raises `TooLarge` past a limit."""

    def __init__(self, most_elements: float, most_calls: float = math.inf) -> None:
        super().__init__()
        self._most, self._elements, self._calls = most_elements, 0, 0
        self._most_calls = most_calls

    @property
    def cost(self) -> Cost:
        return Cost(self._elements, self._calls)

    def spend(self, elements: int) -> None:
        self._elements += elements
        if self._elements > self._most or self._calls > self._most_calls:
            raise TooLarge

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._calls += 1
        self.spend(foreseen := foreseen_cost(func, args))
        result = func(*args, **(kwargs or {}))
        if not (foreseen or func.is_view or func.overloadpacket.__name__.endswith("_")):
            self.spend(sum(each.numel() for each in tensors_in(result) if each.layout == torch.strided))
        return result
