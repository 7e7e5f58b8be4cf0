"""Programs: the Python source that a check runs. A repro script is the same text, so the two cannot differ."""

import itertools
import linecache
import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import CodeType
from typing import Any

import torch

from opwright._torch import leaves_with_paths
from opwright.core.backend import TensorFunction
from opwright.core.call import Call
from opwright.inputs.spec import TensorSpec

_serial = itertools.count()


class Source(str):
    """Among arguments, an expression that is to be written as it is."""


def literal(value: Any, constants: dict[str, Any] | None = None) -> str:
    """Source for an argument. One that has no literal form is given a name in `constants`."""
    if isinstance(value, TensorSpec):
        return value.name
    if isinstance(value, Source):
        return str(value)
    if isinstance(value, float):
        return (
            repr(float(value))
            if math.isfinite(value)
            else f"{'-' if value < 0 else ''}torch.{'nan' if value != value else 'inf'}"
        )
    if type(value) is complex:
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if type(value) in (list, tuple, torch.Size):
        items = [literal(item, constants) for item in value]
        return f"[{', '.join(items)}]" if type(value) is list else tuple_of(items)
    if type(value) is dict:
        return "{" + ", ".join(f"{literal(key)}: {literal(item, constants)}" for key, item in value.items()) + "}"
    if type(value) is slice:
        return f"slice{literal(operator.attrgetter('start', 'stop', 'step')(value), constants)}"
    plain = (bool, int, str, type(None), type(Ellipsis), torch.dtype, torch.memory_format, torch.layout)
    if type(value) in plain or constants is None:
        return repr(value)
    name = f"constant{len(constants)}"
    constants[name] = value
    return name


def arguments(call: Call, constants: dict[str, Any] | None) -> list[str]:
    keywords = [f"{name}={literal(value, constants)}" for name, value in call.kwargs.items()]
    return [*(literal(value, constants) for value in call.args), *keywords]


def tuple_of(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def function(name: str, parameters: Sequence[str], body: Sequence[str]) -> str:
    return f"def {name}({', '.join(parameters)}):\n" + "".join(f"    {line}\n" for line in body)


def returning(expression: str, like: Any, extra: Sequence[str] = ()) -> list[str]:
    """A body that returns a flat tuple of tensors, given an example `like` of what `expression` gives."""
    if isinstance(like, torch.Tensor):
        return [f"return {tuple_of([expression, *extra])}"]
    if isinstance(like, (tuple, list)) and all(isinstance(item, torch.Tensor) for item in like):
        return [f"return {tuple_of([f'*{expression}', *extra])}"]
    parts = [
        f"result{path}" if isinstance(leaf, torch.Tensor) else f"torch.tensor(result{path}{_scalar_dtype(leaf)})"
        for path, leaf in leaves_with_paths(like)
        if leaf is not None
    ]
    return [f"result = {expression}", f"return {tuple_of([*parts, *extra])}"]


def _scalar_dtype(value: Any) -> str:
    return {float: ", dtype=torch.float64", complex: ", dtype=torch.complex128"}.get(type(value), "")


def flatten(result: Any) -> tuple[torch.Tensor, ...]:
    """What the body from `returning` gives."""
    if isinstance(result, torch.Tensor):
        return (result,)
    wide = {float: torch.float64, complex: torch.complex128}
    leaves = (leaf for _, leaf in leaves_with_paths(result) if leaf is not None)
    return tuple(
        leaf if isinstance(leaf, torch.Tensor) else torch.as_tensor(leaf, dtype=wide.get(type(leaf))) for leaf in leaves
    )


@lru_cache(maxsize=2048)
def _compiled(source: str) -> CodeType:
    return compile(source, "<opwright program>", "exec")


def define(name: str, source: str, names: Mapping[str, Any], *, for_compiler: bool = False) -> TensorFunction:
    """Run `source` and return the function that it calls `name`.

    Compilers cache by code object and read source through `inspect`, so they get a new object with readable source.
    """
    namespace = {"__name__": __name__, "torch": torch, **names}
    if not for_compiler:
        exec(_compiled(source), namespace)
        return namespace[name]
    filename = f"<opwright program {next(_serial)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    weakref.finalize(namespace[name], linecache.cache.pop, filename, None)
    return namespace[name]


@dataclass(frozen=True)
class Program:
    """A function `f` for the backend, and functions around it that stay in eager PyTorch, such as autograd."""

    #: The tensors that `f` takes, and its statements. It returns a tuple of tensors.
    parameters: tuple[str, ...]
    body: tuple[str, ...]
    #: What the source refers to besides `torch`. `op` is the function under test.
    names: Mapping[str, Any] = field(default_factory=dict)
    #: Definitions that call `f`, the last of them by name, and the tensors it takes after those of `f`.
    wrappers: tuple[str, ...] = ()
    entry: str = "f"
    extra: tuple[str, ...] = ()
    requires_grad: frozenset[str] = frozenset()
    #: Capture `f` with dynamic shapes.
    dynamic: bool = False
    #: `f` is a whole model, which the backend compiles as its users would.
    is_model: bool = False
    #: One compiled `f` serves every call, whatever the sizes. After its tensors it takes the Python `numbers`.
    is_reused: bool = False
    numbers: tuple[str, ...] = ()
    #: The positions of the tensors that a generated `f` writes to.
    written: frozenset[int] = frozenset()
    #: How many threads torch's CPU kernels may use.
    threads: int = 1
    #: Source that makes the objects in `names`, for those that a script cannot import, and what that source refers to.
    setup: str = ""
    setup_names: Mapping[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.parameters + self.extra

    @property
    def source(self) -> str:
        return function("f", (*self.parameters, *self.numbers), self.body)

    def other_inputs(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """Those of its input tensors that only its wrappers take, by name."""
        return dict(zip(self.extra, tensors[len(self.parameters) :], strict=True))

    def with_op(self, op: Callable[..., Any]) -> "Program":
        return replace(self, names={**self.names, "op": op})

    def wrapped(self, name: str, extra: Sequence[str], body: Sequence[str]) -> "Program":
        """Add a function around the present entry, with `extra` tensors of its own."""
        definition = function(name, (*self.inputs, *extra), body)
        return replace(self, wrappers=(*self.wrappers, definition), entry=name, extra=(*self.extra, *extra))

    def inner(self, *, for_compiler: bool = False) -> TensorFunction:
        return define("f", self.source, self.names, for_compiler=for_compiler)

    def around(self, f: TensorFunction) -> TensorFunction:
        return define(self.entry, "".join(self.wrappers), {**self.names, "f": f}) if self.wrappers else f
