"""How a captured model is called. A graph is right only for the inputs that it was captured for, so each is checked."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opwright.quant._errors import QuantizationError
from opwright.quant._program import Ref, refs_in
from opwright.quant._structure import map_leaves


@dataclass
class Signature:
    #: The names that positional arguments get.
    positional: list[str]
    #: Each argument, with a Ref in place of each tensor.
    arguments: dict[str, Any]
    dtypes: dict[str, torch.dtype]
    #: A free extent is a name, and those with one name are equal.
    shapes: dict[str, list[int | str]]
    #: The least and the greatest value of each free extent. None is no limit.
    ranges: dict[str, tuple[int, int | None]]
    #: The result, with Ref("0") in place of the program's first output, and so on.
    result: Any

    def tensors_of(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Tensor]:
        given = dict(zip(self.positional, args, strict=False))
        if len(given) < len(args) or given.keys() & kwargs.keys() or {*given, *kwargs} != self.arguments.keys():
            raise QuantizationError(
                f"the model was captured with the arguments ({', '.join(self.arguments)}),"
                f" and is now given {len(args)} by position and ({', '.join(kwargs)}) by name"
            )
        found: dict[str, Tensor] = {}
        extents: dict[str, int] = {}
        for name, value in (given | dict(kwargs)).items():
            self._match(name, self.arguments[name], value, found, extents)
        return found

    def argument(self, tensor: str) -> str:
        """The argument that holds one of the program's inputs."""
        return next((name for name, value in self.arguments.items() if tensor in refs_in(value)), tensor)

    def result_from(self, outputs: Sequence[Any]) -> Any:
        return map_leaves(lambda leaf: outputs[int(leaf.name)] if isinstance(leaf, Ref) else leaf, self.result)

    def _match(self, path: str, wanted: Any, value: Any, found: dict[str, Tensor], extents: dict[str, int]) -> None:
        if isinstance(wanted, Ref):
            found[wanted.name] = self._checked(path, wanted.name, value, extents)
        elif isinstance(wanted, (dict, list, tuple)):
            parts, given = _parts(wanted), _parts(value)
            if parts.keys() != given.keys():
                raise QuantizationError(f"`{path}` was captured with the items {list(parts)}, and has {list(given)}")
            for key, part in parts.items():
                self._match(f"{path}[{key!r}]", part, given[key], found, extents)
        elif isinstance(value, Tensor) or value != wanted:
            raise QuantizationError(f"`{path}` was {wanted!r} when the model was captured, and cannot change")

    def _checked(self, path: str, name: str, value: Any, extents: dict[str, int]) -> Tensor:
        dtype, shape = self.dtypes[name], self.shapes[name]
        if not isinstance(value, Tensor) or value.dtype != dtype or not value.is_cpu:
            got = f"{value.dtype} on {value.device}" if isinstance(value, Tensor) else type(value).__name__
            raise QuantizationError(f"`{path}` must be a {dtype} tensor on the CPU, and is {got}")
        pairs = zip(shape, value.shape, strict=True)
        if value.ndim != len(shape) or not all(self._allows(wanted, extent, extents) for wanted, extent in pairs):
            spelt = ", ".join(self._spell(wanted, extents) for wanted in shape)
            raise QuantizationError(
                f"`{path}` has shape {list(value.shape)}, and the model was captured for [{spelt}]."
                " To leave a dimension free, name it in `dynamic_shapes=` when you quantize"
            )
        return value

    def _allows(self, wanted: int | str, extent: int, extents: dict[str, int]) -> bool:
        if isinstance(wanted, int):
            return extent == wanted
        low, high = self.ranges[wanted]
        return low <= extent and (high is None or extent <= high) and extents.setdefault(wanted, extent) == extent

    def _spell(self, wanted: int | str, extents: dict[str, int]) -> str:
        if isinstance(wanted, int) or wanted in extents:
            return str(extents.get(str(wanted), wanted))
        low, high = self.ranges[wanted]
        return f"{low} to {high}" if high is not None else f"{low} or more" if low else "any"


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    return vars(value) if dataclasses.is_dataclass(value) else {}
