"""Turns a program into a function: operators are looked up, weights are packed, and each value is freed after its
last use.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor
from torch.profiler import record_function

from opwright import kernels
from opwright._torch.eager import is_profiling
from opwright.quant._ops import batch_norm, products
from opwright.quant._program import Program, Ref, Step, function_called, refs_in, spelt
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


def _prepared(op: Callable[..., Any], constants: list[Any]) -> Callable[[Tensor], Tensor] | None:
    """The operator as a function of its first argument, which skips the dispatcher and the work on constants."""
    if op in (products.CONVOLUTION, products.LINEAR):
        return products.Product(*constants)
    return batch_norm.Norm(*constants) if op is batch_norm.BATCH_NORM and kernels.load() else None


def _announced(op: str, function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Under a profiler, the call still appears by the operator's name."""

    def run(q: Tensor) -> Tensor:
        if not is_profiling():
            return function(q)
        with record_function(spelt(op)):
            return function(q)

    return run


def _call(step: Step, constants: Mapping[str, Tensor], direct: bool) -> _Call:
    def bind(leaf: Any) -> Any:
        if isinstance(leaf, Program):
            return lower(leaf, {})
        return constants.get(leaf.name, leaf) if isinstance(leaf, Ref) else leaf

    function, (args, kwargs) = function_called(step.op), map_leaves(bind, [step.args, step.kwargs])
    if direct and (prepared := _prepared(function, args[1:])):
        function, args = _announced(step.op, prepared), args[:1]
    return _Call(step.name, function, args, kwargs, [at for at, arg in enumerate(args) if any(refs_in(arg))], [])


def lower(program: Program, constants: Mapping[str, Tensor], direct: bool = False) -> Callable[..., list[Any]]:
    """A `direct` function is faster, but no tracer sees its operators."""
    calls = [_call(step, constants, direct) for step in program.steps]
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
