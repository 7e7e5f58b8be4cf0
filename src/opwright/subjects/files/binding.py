"""Which of a file's inputs and outputs stands for which of the reference's. Names decide, and then order."""

import inspect
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from opwright.core.call import Call
from opwright.core.errors import UsageError
from opwright.core.names import dtype_label
from opwright.subjects.structure import parts_of


class Port(NamedTuple):
    """An input or an output."""

    name: str
    #: A dimension that is free is None, and so is a shape that is not known.
    shape: tuple[int | None, ...] | None
    is_float: bool
    #: On the reference's side: where it lies in the call or in the result, and its dtype.
    path: str = ""
    dtype: torch.dtype | None = None

    def __str__(self) -> str:
        kind = dtype_label(self.dtype) if self.dtype else "float" if self.is_float else "integer"
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape or ())
        return f"{self.name or 'the result'} ({kind}{'' if self.shape is None else f'[{sizes}]'})"

    def fits(self, own: "Port") -> bool:
        if self.shape is None or own.shape is None:
            return self.is_float == own.is_float
        has_shape = len(self.shape) == len(own.shape) and all(
            a in (None, b) for a, b in zip(self.shape, own.shape, strict=True)
        )
        return has_shape and self.is_float == own.is_float


def _ports(name: str, value: Any, path: str) -> list[Port]:
    tensors = ((own, part) for own, part in parts_of(value, path) if isinstance(part, torch.Tensor))
    return [
        Port(
            ".".join(re.findall(r"\w+", f"{name}{own[len(path) :]}")),
            tuple(part.shape),
            part.is_floating_point(),
            own,
            part.dtype,
        )
        for own, part in tensors
    ]


def inputs_of(reference: Any, call: Call) -> list[Port]:
    """In the order of its parameters."""
    names: list[str] = []
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(getattr(reference, "forward", reference)).parameters.values()
        names = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    ports = [
        port
        for k, value in enumerate(call.args)
        for port in _ports(names[k] if k < len(names) else f"x{k}", value, f"[0][{k}]")
    ]
    keys = sorted(call.kwargs, key=lambda key: names.index(key) if key in names else len(names))
    return ports + [port for key in keys for port in _ports(key, call.kwargs[key], f"[1][{key!r}]")]


def outputs_of(result: Any) -> list[Port]:
    """A mapping keeps its own order, as an exporter does."""
    if isinstance(result, Mapping):
        return [port for key, value in result.items() for port in _ports(str(key), value, f"[{key!r}]")]
    return _ports("", result, "")


def bound(kind: str, file: str, theirs: Sequence[Port], ours: Sequence[Port]) -> dict[int, Port]:
    """For each of the file's ports that has one, the reference's. Every input needs one, and some output does."""
    by_name = {port.name: port for port in ours}
    found = {k: by_name[port.name] for k, port in enumerate(theirs) if port.name in by_name}
    rest, free = (
        [k for k in range(len(theirs)) if k not in found],
        [each for each in ours if each not in found.values()],
    )
    if len(rest) == len(free) and (not found or all(theirs[k].fits(own) for k, own in zip(rest, free, strict=True))):
        found |= dict(zip(rest, free, strict=True))
    else:
        fitting = {k: [own for own in free if theirs[k].fits(own)] for k in rest}
        found |= {
            k: each[0] for k, each in fitting.items() if len(each) == 1 and list(fitting.values()).count(each) == 1
        }
    is_complete = len(found) == len(theirs) and all(theirs[k].fits(own) for k, own in found.items())
    if not (is_complete if kind == "input" else found):
        in_file, in_reference = (", ".join(map(str, each)) or "none" for each in (theirs, ours))
        sides = f"{file} has {in_file}. The reference has {in_reference}"
        raise UsageError(f"the {kind}s cannot be matched by name or by order. {sides}")
    return found
