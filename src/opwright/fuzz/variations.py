"""Adding an idiom to a program, changed by general rules. A pattern goes wrong on what nearly matches it."""

import math
from collections.abc import Callable
from typing import Any

import torch

from opwright._torch import argument_defaults, argument_names
from opwright.core.call import Call
from opwright.fuzz.builder import MOST_ELEMENTS, Builder, Tensor
from opwright.fuzz.declared import call_declared
from opwright.fuzz.idioms import IDIOMS, Idiom
from opwright.fuzz.operators import family
from opwright.graph.nodes import Node, Origin, Ref, tensors_in
from opwright.graph.recording import record
from opwright.inputs.choices import Rejected

#: The arguments of a call by name, defaults included. A variation changes them, or raises `Rejected`.
Arguments = dict[str, Any]
Variation = Callable[[Builder, Arguments], None]
#: They would make a call write to its arguments, or choose nothing but a kernel.
_FIXED = ("training", "cudnn_enabled", "cudnn_enable", "momentum", "pin_memory")


def _some(builder: Builder, arguments: Arguments, wanted: Callable[[str, Any], object]) -> str:
    if not (names := [name for name, value in arguments.items() if name not in _FIXED and wanted(name, value)]):
        raise Rejected
    return builder.rng.choice(names)


def _tensor(builder: Builder, arguments: Arguments) -> str:
    return _some(builder, arguments, lambda _, value: isinstance(value, Tensor))


def _is_axis(name: str) -> bool:
    return name in ("dim", "dims", "dim0", "dim1")


def _another_axis(builder: Builder, arguments: Arguments) -> None:
    name = _some(builder, arguments, lambda name, value: _is_axis(name) and value is not None)
    rank = max(1, next(each for each in Call((), arguments).leaves() if isinstance(each, Tensor)).ndim)
    old = arguments[name]
    new = builder.rng.sample(range(rank), min(rank, len(old))) if isinstance(old, list) else builder.rng.randrange(rank)
    if new == ([each % rank for each in old] if isinstance(old, list) else old % rank):
        raise Rejected
    arguments[name] = new


def _other_value(builder: Builder, value: Any) -> Any:
    if type(value) is list:
        changed = builder.rng.randrange(len(value))
        return [_other_value(builder, each) if k == changed else each for k, each in enumerate(value)]
    if type(value) is bool:
        return not value
    if type(value) is int:
        return value + builder.rng.choice((1, 1, 2, -1))
    return builder.rng.choice((-value or -1.0, value * 3 or 2.0, value + 0.5, value * 1.01 or 0.01))


def _another_argument(builder: Builder, arguments: Arguments) -> None:
    def is_number(name: str, value: Any) -> bool:
        first = value[0] if type(value) is list and value else value
        return type(first) in (bool, int, float) and not _is_axis(name)

    name = _some(builder, arguments, is_number)
    arguments[name] = _other_value(builder, arguments[name])


def _another_order(builder: Builder, arguments: Arguments) -> None:
    if type(arguments.get("tensors")) is list:
        arguments["tensors"] = arguments["tensors"][::-1]
        return
    first = _tensor(builder, arguments)
    second = _some(builder, arguments, lambda name, value: isinstance(value, Tensor) and name != first)
    arguments[first], arguments[second] = arguments[second], arguments[first]


def _transposed(builder: Builder, arguments: Arguments) -> None:
    name = _some(builder, arguments, lambda _, value: isinstance(value, Tensor) and value.ndim > 1)
    arguments[name] = builder.call(
        torch.transpose, arguments[name], *builder.rng.sample(range(arguments[name].ndim), 2)
    )


def _second_user(builder: Builder, arguments: Arguments) -> None:
    value = arguments[_tensor(builder, arguments)]
    builder.also_return(value if builder.chance(0.5) else builder.call(torch.mul, value, 3))


def _another_operand(builder: Builder, arguments: Arguments) -> None:
    """One that broadcasts in another way, or that is no longer the same tensor as elsewhere."""
    name = _tensor(builder, arguments)
    old, rng = arguments[name], builder.rng
    ones = [1 if builder.chance(0.4) else extent for extent in old.shape]
    arguments[name] = builder.input(rng.choice([old.shape, ones, old.shape[1:], (*old.shape, 1)]), old.dtype)


def _step_between(builder: Builder, arguments: Arguments) -> None:
    name = _tensor(builder, arguments)
    arguments[name] = call_declared(builder, builder.rng.choice(family("activations arithmetic")), arguments[name])


_VARIATIONS: list[Variation] = [
    *[_another_axis, _another_argument] * 3,
    *[_another_order, _transposed, _second_user, _another_operand, _step_between],
]


def _varied(builder: Builder, node: Node, call: Call, variation: Variation) -> Call:
    names, defaults = argument_names(node.op), argument_defaults(node.op)
    arguments = {**defaults, **dict(zip(names, call.args, strict=False)), **call.kwargs}
    variation(builder, arguments)
    given = names[: len(call.args)]
    keywords = {
        name: value
        for name, value in arguments.items()
        if name not in given and (name in call.kwargs or value is not defaults.get(name))
    }
    return Call(tuple(arguments[name] for name in given), keywords)


def _operands(builder: Builder, idiom: Idiom) -> list[Tensor]:
    """The first is a value of the program's, if one fits."""
    first, rng = idiom.shapes[0], builder.rng
    fitting = [each for each in builder.values[-3:] if each.ndim == len(first) and each.is_floating_point()]
    # With one extent for all, every transpose and axis is valid.
    same = builder.extent(4, 8) if builder.chance(0.4) else 0
    extents = {str(number): number for number in range(10)}
    for letter in sorted(set("".join(idiom.shapes)) - set(extents)):
        extents[letter] = same or builder.extent(4 if letter in "hw" else 1, 34 if len(first) < 4 else 9)
    taken = fitting[-1:] if builder.steps and not same else []
    extents |= dict(zip(first, taken[0].shape, strict=True)) if taken else {}
    dtype = taken[0].dtype if taken else rng.choice([*[torch.float32] * 8, torch.bfloat16, torch.float16])
    has_weights, operands = builder.chance(0.5), taken
    for letters in idiom.shapes[len(taken) :]:
        shape = [extents[letter] for letter in letters]
        if math.prod(shape) > MOST_ELEMENTS:
            raise Rejected
        is_weight = has_weights and operands and letters[0] != first[0]
        values = builder.random(shape, dtype)
        operands.append(
            builder.given(values, "contiguous", is_constant=True) if is_weight else builder.input(shape, dtype)
        )
    return operands


def add_idiom(builder: Builder) -> None:
    rng = builder.rng
    idiom = rng.choice(IDIOMS)
    operands = _operands(builder, idiom)
    try:
        graph, _ = record(lambda *tensors: tensors_in(idiom.function(*tensors)), operands, Origin)
    except RuntimeError as error:
        raise Rejected from error
    for attempt in range(12):
        chosen = {rng.randrange(len(graph.nodes)): rng.choice(_VARIATIONS) for _ in range(rng.choice((1, 1, 2)))}
        if attempt == 11 or (not attempt and builder.chance(0.15)):
            chosen = {}
        with builder.attempt():
            values = dict(zip(graph.inputs, operands, strict=True))
            for position, node in enumerate(graph.nodes):
                call = node.call.map(lambda leaf: values[leaf] if type(leaf) is Ref else leaf)  # noqa: B023
                call = _varied(builder, node, call, chosen[position]) if position in chosen else call
                outputs = builder.apply(node.op, call)
                if len(outputs) != len(node.outputs):
                    raise Rejected
                values.update(zip(node.outputs, outputs, strict=True))
            return
    raise Rejected
