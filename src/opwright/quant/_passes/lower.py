"""Turns a program into a function: operators are looked up, weights are packed, and each value is freed after its
last use.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.profiler import record_function

from opwright import kernels
from opwright._torch.eager import below_autograd, is_profiling
from opwright.quant._errors import QuantizationError
from opwright.quant._ops import batch_norm, elementwise, products, row_linear
from opwright.quant._ops._shared import DIRECT
from opwright.quant._program import Program, Ref, Step, function_called, name_of, refs_in, spelt
from opwright.quant._structure import map_leaves

#: Gets each value by name, and returns the value to go on with.
Watch = Callable[[str, Any], Any]
#: Takes a step, its function and its arguments, and gives the function and the arguments to use in their place.
Rewrite = Callable[[Step, Callable[..., Any], list[Any]], tuple[Callable[..., Any], list[Any]]]


def _require(holds: bool, assumption: str) -> None:
    if not holds:
        raise QuantizationError(f"the input breaks an assumption that the model was captured with: {assumption}")


#: The same calls through torch's own bindings, which parse their arguments several times as fast.
_METHODS: dict[str, Callable[..., Any]] = {
    "aten._assert_scalar.default": _require,
    "aten.reshape.default": Tensor.reshape,
    "aten.transpose.int": Tensor.transpose,
    "aten.permute.default": Tensor.permute,
    "aten.unsqueeze.default": Tensor.unsqueeze,
    "aten.cat.default": torch.cat,
    "aten.expand.default": Tensor.expand,
    "aten.contiguous.default": Tensor.contiguous,
    "aten.sym_size.int": Tensor.size,
    "aten.add.Tensor": torch.add,
    "aten.mul.Tensor": torch.mul,
    "aten.roll.default": torch.roll,
    "aten.silu.default": torch.nn.functional.silu,
    "aten.rms_norm.default": torch.rms_norm,
    "aten.scaled_dot_product_attention.default": torch.nn.functional.scaled_dot_product_attention,
    "aten.layer_norm.default": torch.layer_norm,
}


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
    """The operator as a function of its first argument, which skips the work on constants."""
    if op in (products.CONVOLUTION, products.LINEAR):
        return products.Product(*constants)
    if op is row_linear.ROW_LINEAR:
        return row_linear.RowProduct(*constants)
    return batch_norm.Norm(*constants) if op is batch_norm.BATCH_NORM and kernels.load() else None


def _announced(op: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Under a profiler, the call still appears by the operator's name."""

    def run(*args: Any) -> Tensor:
        if not is_profiling():
            return function(*args)
        with record_function(spelt(op)):
            return function(*args)

    return run


def directly(step: Step, function: Callable[..., Any], args: list[Any]) -> tuple[Callable[..., Any], list[Any]]:
    """The fastest way to make a call. It skips the dispatcher, so no tracer sees it."""
    if function is _convolution_plus:
        layer, rest = args[0], args[1:]
        return _announced(name_of(products.CONVOLUTION), products.Product(*layer).plus), rest
    if prepared := _prepared(function, args[1:]):
        return _announced(step.op, prepared), args[:1]
    if function is elementwise.QUANTIZE:
        return _announced(step.op, elementwise.quantize_directly), args
    return (_announced(step.op, DIRECT[function]) if function in DIRECT else _METHODS.get(step.op, function)), args


def _convolution_plus() -> None:
    """Stands for a convolution and the add that is its only user."""


def _with_fused_adds(program: Program) -> list[tuple[Step, Callable[..., Any]]]:
    uses = Counter(refs_in([[[step.args, step.kwargs] for step in program.steps], program.outputs]))
    steps = {step.name: (step, function_called(step.op)) for step in program.steps}
    for step, function in list(steps.values()):
        for position in (1, 0) if function is elementwise.ADD else ():
            source, made_by = steps.get(step.args[position].name, (step, None))
            if made_by is products.CONVOLUTION and uses[source.name] == 1:
                args = [source.args[1:], source.args[0], step.args[1 - position], position == 1, *step.args[2:]]
                steps[step.name] = Step(step.name, step.op, args), _convolution_plus
                del steps[source.name]
                break
    return list(steps.values())


def lower(
    program: Program, constants: Mapping[str, Tensor], rewrite: Rewrite | None = None
) -> Callable[..., list[Any]]:
    def bind(leaf: Any) -> Any:
        if isinstance(leaf, Program):
            return lower(leaf, {})
        return constants.get(leaf.name, leaf) if isinstance(leaf, Ref) else leaf

    def call(step: Step, function: Callable[..., Any]) -> _Call:
        args, kwargs = map_leaves(bind, [step.args, step.kwargs])
        function, args = rewrite(step, function, args) if rewrite else (function, args)
        return _Call(step.name, function, args, kwargs, [at for at, arg in enumerate(args) if any(refs_in(arg))], [])

    plain = ((step, function_called(step.op)) for step in program.steps)
    calls = list(itertools.starmap(call, _with_fused_adds(program) if rewrite is directly else plain))
    outputs = map_leaves(bind, program.outputs)
    last_user = {name: call for call in calls for name in refs_in([call.args, call.kwargs])}
    for name in last_user.keys() - refs_in(outputs):
        last_user[name].last_uses.append(name)

    def run(*inputs: Any, watch: Watch | None = None) -> list[Any]:
        values = dict(zip(program.inputs, inputs, strict=True))
        for name, function, args, kwargs, variable, last_uses in calls:
            args = args.copy()
            for position in variable:
                arg = args[position]
                args[position] = values[arg.name] if type(arg) is Ref else _filled(arg, values)
            value = function(*args, **(kwargs and {key: _filled(each, values) for key, each in kwargs.items()}))
            values[name] = watch(name, value) if watch else value
            for used in last_uses:
                del values[used]
        return _filled(outputs, values)

    def run_untracked(*inputs: Any, watch: Watch | None = None) -> list[Any]:
        with below_autograd():
            return run(*inputs, watch=watch)

    writes = any(step.op == "aten.copy_.default" for step in program.steps)
    return run_untracked if rewrite is directly and not writes else run
