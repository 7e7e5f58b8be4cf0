"""The containers that a model takes and returns, reduced to kinds that need none of the model's source."""

import dataclasses
from collections import namedtuple
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from opwright._torch.export import register_dict_container


class Fields(dict[str, Any]):
    """Stands in for a dataclass or a Hugging Face output. `out.logits`, `out["logits"]` and `out[0]` all work."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the model's output has no {name!r}, only {', '.join(self)}")
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else tuple(self.values())[key]


@cache
def named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Outputs", fields, rename=True)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        kind = Fields if isinstance(value, Fields) or dataclasses.is_dataclass(value) else dict
        return kind({key: map_leaves(function, item) for key, item in value.items()})
    if isinstance(value, (list, tuple)):
        items = [map_leaves(function, item) for item in value]
        if hasattr(value, "_fields"):
            return named_tuple(value._fields)(*items)
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def plain(value: Any, is_leaf: Callable[[Any], bool]) -> Any:
    """`value`, with each dataclass that is no leaf turned into `Fields`."""

    def convert(leaf: Any) -> Any:
        if is_leaf(leaf) or not dataclasses.is_dataclass(leaf):
            return leaf
        return Fields({each.name: plain(getattr(leaf, each.name), is_leaf) for each in dataclasses.fields(leaf)})

    return map_leaves(convert, value)


register_dict_container(Fields, "opwright.quant.Fields")
