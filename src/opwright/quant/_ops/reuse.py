"""Keeps a layer's packed weights between calls of its operator, as under torch.compile, where nothing else can."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from opwright._torch import version_counter

_Layer = TypeVar("_Layer")
#: For each weight: the layers that use it, by their other arguments. A layer's entry ends with its weight.
_BY_WEIGHT = WeakIdKeyDictionary()
_MOST_FOR_A_WEIGHT = 32


def _identity(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return id(argument), argument.data_ptr(), version_counter(argument)
    return tuple(argument) if isinstance(argument, list) else argument


def prepared(make: Callable[..., _Layer], arguments: Sequence[Any]) -> _Layer:
    """`make(*arguments)`, or what that gave before if no argument has changed. The first tensor is the weight."""
    weight, *others = tensors = [each for each in arguments if isinstance(each, Tensor)]
    # Nothing counts the writes to an inference tensor.
    if any(each.is_inference() for each in tensors):
        return make(*arguments)
    layers, key = _BY_WEIGHT.setdefault(weight, {}), (make, *map(_identity, arguments))
    if key not in layers:
        if len(layers) >= _MOST_FOR_A_WEIGHT:
            layers.clear()
        # The layer gets another tensor, or it would keep its own key alive. `others` are kept so that no id is reused.
        layers[key] = make(*(each.detach() if each is weight else each for each in arguments)), others
    return layers[key][0]
