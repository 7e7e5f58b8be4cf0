"""Turns a program into a function: operators are looked up, weights are packed, and each value is freed after its
last use.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from opwright._torch.eager import is_plain_eager
from opwright.quant._ops import products
from opwright.quant._program import Program, Ref, Step, function_called, refs_in
from opwright.quant._structure import map_leaves

#: Gets each value by name, and returns the value to go on with.
Watch = Callable[[str, Any], Any]


class _Call(NamedTuple):
    name: str
    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    #: The positions of the arguments that hold a Ref.
    variable: list[int]
    last_uses: list[str]


def _filled(value: Any, values: Mapping[str, Any]) -> Any:
    if type(value) is Ref:
        return values[value.name]
    return [_filled(item, values) for item in value] if type(value) is list else value


def _packed(op: Callable[..., Tensor], constants: list[Any]) -> Callable[[Tensor], Tensor]:
    product = products.Product(*constants)
    return lambda q: product(q) if is_plain_eager(q) else op(q, *constants)


def _call(step: Step, constants: Mapping[str, Tensor]) -> _Call:
    def bind(leaf: Any) -> Any:
        if isinstance(leaf, Program):
            return lower(leaf, {})
        return constants.get(leaf.name, leaf) if isinstance(leaf, Ref) else leaf

    function, (args, kwargs) = function_called(step.op), map_leaves(bind, [step.args, step.kwargs])
    if function in (products.CONVOLUTION, products.LINEAR):
        function, args = _packed(function, args[1:]), args[:1]
    return _Call(step.name, function, args, kwargs, [at for at, arg in enumerate(args) if any(refs_in(arg))], [])


def lower(program: Program, constants: Mapping[str, Tensor]) -> Callable[..., list[Any]]:
    calls = [_call(step, constants) for step in program.steps]
    outputs = map_leaves(
        lambda leaf: constants.get(leaf.name, leaf) if isinstance(leaf, Ref) else leaf, program.outputs
    )
    last_user = {name: call for call in calls for name in refs_in([call.args, call.kwargs])}
    for name in last_user.keys() - refs_in(outputs):
        last_user[name].last_uses.append(name)

    def run(*inputs: Any, watch: Watch | None = None) -> list[Any]:
        values = dict(zip(program.inputs, inputs, strict=True))
        for name, function, args, kwargs, variable, last_uses in calls:
            args = args.copy()
            for position in variable:
                args[position] = _filled(args[position], values)
            value = function(*args, **(kwargs and {key: _filled(each, values) for key, each in kwargs.items()}))
            values[name] = watch(name, value) if watch else value
            for used in last_uses:
                del values[used]
        return _filled(outputs, values)

    return run
