"""A model as plain data: a list of operator calls. It is what is stored, and it runs without generating code."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from opwright._torch.export import dispatcher_op
from opwright.quant._errors import QuantizationError


@dataclass(frozen=True)
class Ref:
    """An input, a constant or the result of an earlier step."""

    name: str


@dataclass
class Step:
    name: str
    op: str
    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass
class Program:
    inputs: list[str]
    steps: list[Step]
    outputs: list[Any]


def refs_in(value: Any) -> Iterator[str]:
    if isinstance(value, Ref):
        yield value.name
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from refs_in(item)


def _cond(predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Any) -> Any:
    if torch.compiler.is_compiling():
        return torch.cond(predicate, if_true, if_false, tuple(operands))
    return (if_true if predicate else if_false)(*operands)


def _while_loop(holds: Callable[..., Any], body: Callable[..., Any], carried: Any, others: Any) -> Any:
    while holds(*carried, *others)[0]:
        carried = body(*carried, *others)
    return carried


#: All that a program may call besides the dispatcher's operators: arithmetic on sizes, and control flow.
_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for names in ("getitem add sub mul truediv floordiv mod pow neg pos abs", "eq ne lt le gt ge and_ or_ not_")
        for name in names.split()
    },
    **{name: getattr(math, name) for name in ("ceil", "floor", "trunc", "sqrt")},
    **{f"sym_{name}": getattr(torch, f"sym_{name}") for name in ("int", "float", "min", "max", "not", "ite", "sum")},
    "_sym_sqrt": math.sqrt,
    "round": round,
    "cond": _cond,
    "while_loop": _while_loop,
}
#: These reach outside the process.
_FORBIDDEN = ("aten.from_file.", "aten._print.", "profiler.", "debugprims.", "c10d", "_c10d", "symm_mem.")


def name_of(target: Any) -> str:
    """What a step calls a graph node's target."""
    name = str(target) if hasattr(target, "overloadpacket") else getattr(target, "__name__", str(target))
    function_called(name)
    return name


def spelt(op: str) -> str:
    """As the dispatcher spells it, like "aten::add.Tensor"."""
    return op.removesuffix(".default").replace(".", "::", 1)


def function_called(name: str) -> Callable[..., Any]:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    if name.startswith(_FORBIDDEN):
        raise QuantizationError(f"the model calls {name!r}, which a quantized model may not")
    if found := dispatcher_op(name):
        return found
    hint = ". If it is a custom operator, import the module that defines it first" if name.count(".") == 2 else ""
    raise QuantizationError(f"the model calls {name!r}, which is not a known operator{hint}")
