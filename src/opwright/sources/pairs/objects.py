"""A pair and its examples, from the objects of a Python caller."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import torch

from opwright.core.call import Call
from opwright.core.errors import UsageError
from opwright.core.settings import Pair
from opwright.sources.pairs.lists import binding_axes
from opwright.subjects.declared import Declared
from opwright.subjects.task import require_dense


def _name(source: object) -> str:
    return re.sub(r"[^\w-]+", "_", getattr(source, "__name__", type(source).__name__)).strip("_") or "candidate"


def pair_of_objects(reference: Any, candidate: Any, vary: Sequence[str] | None) -> Pair:
    # A module that is already built is in the mode that its caller means.
    with_modes = candidate is not None and not isinstance(candidate, torch.nn.Module)
    name = None if candidate is None else _name(candidate)
    return Pair(name or _name(reference), _name(reference), name, binding_axes(vary, with_modes=with_modes))


def example_calls(reference: Any, examples: Any) -> list[Call] | Declared:
    if inspect.isfunction(examples):
        return Declared(examples)
    calls = _calls(reference, examples)
    for call in calls:
        require_dense(call)
    return [call.map(_as_example) for call in calls]


def _as_example(leaf: Any) -> Any:
    return leaf.detach().cpu().requires_grad_(leaf.requires_grad) if isinstance(leaf, torch.Tensor) else leaf


def _calls(reference: Any, examples: Any) -> list[Call]:
    """A list of tuples or `call(...)`s is several calls, and so is a list of tensors for a function of one argument."""
    if isinstance(examples, (torch.Tensor, tuple, Call)):
        examples = [examples]
    if not isinstance(examples, list) or not examples:
        raise UsageError("`examples` takes the arguments of a call as a tuple, or a list of such tuples")
    if not all(isinstance(each, (tuple, Call)) for each in examples) and _takes(reference, examples):
        examples = [tuple(examples)]
    return [
        each if isinstance(each, Call) else Call(each if isinstance(each, tuple) else (each,), {}) for each in examples
    ]


def _takes(reference: Any, arguments: list[Any]) -> bool:
    function = getattr(reference, "forward", reference)
    if isinstance(reference, type):
        arguments = [None, *arguments]  # For `self`.
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    except ValueError:
        pass  # A built-in function has no signature.
    return True
