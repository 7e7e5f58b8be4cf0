"""Python numbers that change from step to step, as an optimizer's do. Each new value would compile a new program."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from opwright.xla._nodes import base_name

#: These operators again, in a form that takes a 0-d tensor for each number.
_FORMS: dict[str, Callable[..., Tensor]] = {
    "add": lambda a, b, alpha=None: a + (b if alpha is None else b * alpha),
    "sub": lambda a, b, alpha=None: a - (b if alpha is None else b * alpha),
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "addcmul": lambda a, b, c, value=1: a + value * b * c,
    "addcdiv": lambda a, b, c, value=1: a + value * b / c,
    "lerp": lambda a, b, weight: torch.where(abs(weight) < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight)),
    "fill": lambda a, value: value.expand_as(a).clone(),
}
_MOST_SITES = 4096
#: For calls that are alike but for their floats: the first floats seen, or None once they have been others.
_SEEN: dict[Any, tuple[float, ...] | None] = {}


def has_form(op: Any, tensors: list[Tensor], kwargs: dict[str, Any]) -> bool:
    """A half type would be rounded between the steps of a form."""
    is_wide = bool(tensors) and {each.dtype for each in tensors} in ({torch.float32}, {torch.float64})
    return is_wide and base_name(op).rstrip("_") in _FORMS and kwargs.keys() <= {"alpha", "value"}


def have_changed(site: Any, numbers: tuple[float, ...]) -> bool:
    if len(_SEEN) > _MOST_SITES:
        _SEEN.clear()
    if _SEEN.setdefault(site, numbers) != numbers:
        _SEEN[site] = None
    return _SEEN[site] is None


def with_tensors_for_numbers(op: Any) -> Callable[..., Tensor]:
    name = base_name(op)

    def call(first: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result = _FORMS[name.rstrip("_")](first, *args, **kwargs).to(first.dtype)
        return first.copy_(result) if name.endswith("_") else result

    return call
