"""Reading a result whole: its tensors and numbers, and the structure that holds them.

Repro scripts quote these functions, so they may name nothing but each other and whole modules.
"""

import collections.abc
import dataclasses
import enum
import types
from typing import Any

import torch


def attributes_of(value: Any) -> list[str]:
    """Those of an object that holds data. A function, a module or a class holds none."""
    if isinstance(value, (torch.Tensor, types.ModuleType, enum.Enum, type)) or callable(value):
        return []
    if dataclasses.is_dataclass(value):
        return sorted(field.name for field in dataclasses.fields(value))
    if hasattr(value, "__dict__"):
        return sorted(vars(value))
    slots = getattr(value, "__slots__", ())
    return sorted(name for name in ([slots] if isinstance(slots, str) else slots) if hasattr(value, name))


def parts_of(value: Any, path: str = "", objects: int = 0) -> list[tuple[str, Any]]:
    """What is inside nested containers and objects, by its path. Keys are sorted, so their order does not matter."""
    if isinstance(value, torch.Tensor):
        return [(path, value)]
    if isinstance(value, collections.abc.Mapping):
        items = [(f"[{key!r}]", value[key]) for key in sorted(value, key=str)]
    elif isinstance(value, (tuple, list, collections.deque)):
        items = [(f"[{position}]", item) for position, item in enumerate(value)]
    else:
        # An object may lead back to itself, or to much that is no part of the answer.
        items = [(f".{name}", getattr(value, name)) for name in attributes_of(value)] if objects < 4 else []
        # A flag is compared as text, and where an object's tensors lie is no part of the answer.
        items = [
            (key, repr(item) if type(item) is bool else item) for key, item in items if type(item) is not torch.device
        ]
        objects += 1
    if not items:
        return [(path, value)]
    return [part for key, item in items for part in parts_of(item, path + key, objects)]


def kind_of(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return "a tensor"
    if isinstance(value, (bool, float, complex)) or (isinstance(value, int) and abs(value) < 2**63):
        return "a number"
    if hasattr(value, "__array_interface__") and value.dtype.kind in "biufc":
        return "an array" if value.ndim else "a number"
    return ""


def flatten(result: Any) -> dict[str, torch.Tensor]:
    """The tensors, arrays and numbers in a result, as tensors by their paths."""
    tensors = {}
    for path, part in parts_of(result):
        if isinstance(part, torch.Tensor):
            tensors[path] = part
        elif isinstance(part, (float, complex)):
            tensors[path] = torch.tensor(part, dtype=torch.float64 if isinstance(part, float) else torch.complex128)
        elif kind_of(part):
            tensors[path] = torch.tensor(part if isinstance(part, int) else part.copy())
    return tensors


def outline(result: Any) -> dict[str, str]:
    """What stands at each path of a result. Anything that cannot be compared is "opaque"."""
    found = {}
    for path, part in parts_of(result):
        if kind_of(part):
            found[path] = kind_of(part)
        elif "._" in path:
            continue  # An object's private bookkeeping is its own affair.
        elif isinstance(part, (collections.abc.Mapping, tuple, list)) and not part:
            found[path] = "an empty container"
        elif isinstance(part, (set, frozenset)):
            found[path] = f"the set {sorted(map(repr, part))}"
        elif isinstance(part, enum.Enum):
            found[path] = part.name
        elif part is None or isinstance(part, (int, str, bytes, range, slice, torch.dtype)):
            found[path] = repr(part)
        else:
            found[path] = "opaque"
    return found
