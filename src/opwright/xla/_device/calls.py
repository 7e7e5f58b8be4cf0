"""From one ATen call on the device to a function that can be recorded. Each kind of call is traced only once."""

import threading
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from torch import Tensor, fx

from opwright._torch import compilers, python_device, tree_leaves
from opwright.xla import _lowerings
from opwright.xla import _metrics as metrics
from opwright.xla._device import numbers as changing
from opwright.xla._device.memory import NAME, Function, allocate, is_on_device, span
from opwright.xla._device.recording import GENERATOR, record
from opwright.xla._device.runtime import is_own_generator
from opwright.xla._device.transfers import on_cpu, uploaded
from opwright.xla._nodes import base_name, counted_name
from opwright.xla._notices import announce_fallback
from opwright.xla._segment import DeclinedError, Segment, Values, examples_of, tensors_in, with_tensors
from opwright.xla._table import LOWERINGS, jax_dtype

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]))
_TRACING = threading.Lock()


class _Form(NamedTuple):
    """Stands for a tensor among a call's arguments."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    offset: int = 0


class _Constant(NamedTuple):
    """Tells apart what Python takes for equal, such as 1, 1.0 and True, or 0.0 and -0.0."""

    kind: type
    text: str


@dataclass(frozen=True)
class _Traced:
    function: Function
    #: The positions among the call's tensors of those that the function takes, and of those that it writes to.
    reads: Sequence[int]
    writes: Sequence[int]
    #: The positions of the numbers that it takes.
    numbers: Sequence[int]
    #: The new tensors, which are its results after those that it writes to.
    made: Sequence[_Form]
    #: What the call returns, with the position of a result for each tensor.
    returned: Any


@dataclass(frozen=True)
class _Resizes:
    shapes: Mapping[int, torch.Size]


class _Result(int):
    pass


def function_of(segment: Segment, dtypes: Sequence[Any] | None = None) -> Function:
    """Raises `DeclinedError` if a lowering declines. JAX keeps the trace for every program that holds the call."""
    examples = [
        jax.ShapeDtypeStruct(each.shape, dtype)
        for each, dtype in zip(tensors_in(segment.given), dtypes or segment.dtypes, strict=True)
    ]
    apply = jax.jit(segment.apply, inline=True)
    with jax.enable_x64(True):
        apply.eval_shape(jax.ShapeDtypeStruct((2,), np.uint32), *examples)
    return Function(apply, segment.counts, segment.faults, segment.is_random)


def on_device(segment: Segment) -> Callable[[Mapping[fx.Node, Any]], Values]:
    """Runs a part of a compiled graph as one recorded call."""
    function, forms = function_of(segment), list(map(_dense_form, tensors_in(segment.results)))

    def run(values: Mapping[fx.Node, Any]) -> Values:
        inputs = [
            each if is_on_device(each) else uploaded(each)
            for each in tensors_in([values[node] for node in segment.inputs])
        ]
        made = [allocate(*form[:3]) for form in forms]
        record(function, inputs, made)
        return dict(zip(segment.outputs, with_tensors(segment.results, made), strict=True))

    return run


def _dense_form(example: Tensor) -> _Form:
    shape, strides = tuple(example.shape), example.stride()
    if span(shape, strides) != example.numel() or python_device.overlaps_itself(example):
        strides = torch.empty(shape, device="meta").stride()
    return _Form(shape, strides, example.dtype)


def _frozen(value: Any, tensors: list[Tensor], floats: list[float] | None, with_offset: bool) -> Any:
    """An argument as a key. Its tensors, and its floats if those are wanted, are gathered on the way."""
    kind = type(value)
    if kind is int or value is None:
        return value
    if isinstance(value, Tensor):
        tensors.append(value)
        offset = int(value.storage_offset()) if with_offset else 0
        return _Form(tuple(value.shape), value.stride(), value.dtype, offset)
    if kind is list or kind is tuple:
        return tuple(_frozen(each, tensors, floats, with_offset) for each in value)
    if kind is float and floats is not None:
        floats.append(value)
        return float
    if kind is torch.device:
        return torch.device("cpu")
    return _Constant(kind, repr(value)) if kind in (bool, float, complex) else value


def _thawed(value: Any, tensors: Any, numbers: Any) -> Any:
    if isinstance(value, _Form):
        return next(tensors)
    if isinstance(value, _Constant):
        return value.text == "True" if value.kind is bool else value.kind(value.text)
    if value is float:
        return next(numbers)
    return [_thawed(each, tensors, numbers) for each in value] if type(value) is tuple else value


def _leaves(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in _leaves(each)] if type(value) is tuple else [value]


def _trace(op: Any, args: Any, names: tuple[str, ...]) -> _Traced | _Resizes:
    forms = [each for each in _leaves(args) if isinstance(each, _Form)]
    count = _leaves(args).count(float)
    target = changing.with_tensors_for_numbers(op) if count else op

    def fakes() -> list[Tensor]:
        memories = (torch.empty(form.offset + span(*form[:2]), dtype=form.dtype) for form in forms)
        views = [each.as_strided(*form[:2], form.offset).detach() for each, form in zip(memories, forms, strict=True)]
        return views + [torch.empty((), dtype=torch.float64) for _ in range(count)]

    def arguments(given: Sequence[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        values = _thawed(args, iter(given), iter(given[len(forms) :]))
        return values[: len(values) - len(names)], dict(zip(names, values[len(values) - len(names) :], strict=True))

    def call(given: Sequence[Tensor]) -> tuple[Any, list[int], list[Tensor]]:
        """What it returns, the positions of the tensors that it writes to, and its results."""
        positional, keywords = arguments(given)
        result, changed = (
            target(*positional, **keywords),
            tree_leaves(python_device.written_by(op, positional, keywords)),
        )
        writes = [k for k, each in enumerate(given) if any(each is other for other in changed)]
        new = [each for each in tensors_in(result) if not any(each is given[k] for k in writes)]
        return result, writes, [*(given[k] for k in writes), *new]

    with compilers.fake_mode():
        result, writes, results = call(given := fakes())
        if resized := {k: given[k].shape for k in writes if given[k].shape != forms[k].shape}:
            return _Resizes(resized)
        if not results or len(tensors_in(result)) < sum(each is not None for each in tree_leaves(result)):
            raise DeclinedError(0, "it does not answer with tensors alone")
        given = fakes()
        # The copies give each result a call of its own, even one that is an input as it came.
        # An out= form becomes a copy of the plain result. Its decomposition may write to a widened copy of out=.
        rules = {each: rule for each, rule in _lowerings.decompositions().items() if not python_device.has_out(each)}
        module = compilers.functional_graph(
            lambda *each: [torch.ops.aten.alias(out) for out in call(each)[2]], given, rules
        )
    places = {id(each): _Result(k) for k, each in enumerate(results)}
    returned = with_tensors(result, [places[id(each)] for each in tensors_in(result)])
    return _lowered(module, given, len(forms), writes, returned, results[len(writes) :])


def _lowered(
    module: fx.GraphModule, given: Sequence[Tensor], count: int, writes: list[int], returned: Any, new: Sequence[Tensor]
) -> _Traced:
    graph = module.graph
    inputs, outputs = graph.find_nodes(op="placeholder"), list(tree_leaves(graph.output_node().args[0]))
    if graph.find_nodes(op="get_attr"):
        raise DeclinedError(0, "its decomposition holds a constant tensor")
    calls = [node for node in graph.nodes if node.op == "call_function"]
    examples, declined = examples_of(calls, dict(zip(inputs, given, strict=True)))
    if declined:
        raise DeclinedError(
            0,
            f"{declined.reason}"
            if len(calls) <= 1 + len(outputs)
            else f"{calls[declined.index].target} in it: {declined.reason}",
        )
    segment = Segment(calls, examples, outputs)
    segment.counts.pop("xla::alias", None)
    segment.outputs, segment.results = outputs, [examples[node] for node in outputs]
    segment.inputs.sort(key=inputs.index)
    segment.given = [examples[node] for node in segment.inputs]
    used = [inputs.index(node) for node in segment.inputs]
    function = function_of(segment, [jax_dtype(given[k].dtype) for k in used])
    made = [_dense_form(examples[node]) for node in outputs[len(writes) :]]
    made = [_dense_form(like)._replace(dtype=form.dtype) for like, form in zip(new, made, strict=True)]
    return _Traced(
        function, [k for k in used if k < count], writes, [k - count for k in used if k >= count], made, returned
    )


@lru_cache(maxsize=8192)
def _traced(op: Any, args: Any, names: tuple[str, ...], default_dtype: torch.dtype) -> _Traced | _Resizes | str:
    """Or else why the call has to run on the CPU."""
    # A new thread is in none of its caller's modes, transforms or autograd settings.
    with _TRACING, ThreadPoolExecutor(1) as thread, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return thread.submit(torch.no_grad()(_trace), op, args, names).result()
        except DeclinedError as declined:
            return declined.reason
        except Exception as error:
            if compilers.is_data_dependent(error):
                return "the shape of its result depends on data"
            if op in LOWERINGS or op in _lowerings.decompositions():
                return f"{_INVALID}{error}".partition("\n")[0]
            return _UNKNOWN


#: With these reasons the call itself may be at fault. torch's words about tracing an unknown operator help nobody.
_INVALID, _UNKNOWN = "it cannot be traced: ", "it has no lowering that fits"


def forget_traces() -> None:
    _traced.cache_clear()


def _user_line() -> str:
    frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(_LIBRARIES)]
    return f'\n  File "{frames[-1].filename}", line {frames[-1].lineno}\n    {frames[-1].line}' if frames else ""


def _fall_back(op: Any, reason: str, args: Any, kwargs: Any) -> Any:
    name = counted_name(op)
    if not reason.startswith((_INVALID, _UNKNOWN)):
        announce_fallback(name, f": {reason}{_user_line()}")
    with metrics.timed("CPU fallbacks"):
        # If the call is invalid, this raises eager's own error.
        result = on_cpu(op, args, kwargs)
    if reason.startswith((_INVALID, _UNKNOWN)):
        announce_fallback(name, f": {reason}{_user_line()}")
    metrics.count_ops({name: 1})
    return result


def _placed(op: Any, tensor: Tensor) -> Tensor:
    """As on any device, a 0-d tensor or an index may come from the host."""
    if is_on_device(tensor):
        return tensor
    if not tensor.is_cpu or (
        tensor.ndim and not (base_name(op).lstrip("_").startswith("index") and not tensor.is_floating_point())
    ):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} got {NAME}:0 and {tensor.device}")
    return uploaded(tensor)


def dispatch(op: Any, *args: Any, **kwargs: Any) -> Any:
    """The kernel of every operator that computes."""
    for at in python_device.needs_tensors_at(op):
        if isinstance(args[at], (int, float, complex)):
            wrapped = torch.tensor(args[at], dtype=torch.result_type(args[0], args[at]), device="cpu")
            args = (*args[:at], wrapped, *args[at + 1 :])
    tensors: list[Tensor] = []
    floats: list[float] = []
    given, names, with_offset = (*args, *kwargs.values()), tuple(kwargs), op.__name__.startswith("as_strided")
    # The device's own generators only give the seed, so the call is traced as one without any.
    generator = GENERATOR
    if is_own_generator(kwargs.get("generator")):
        generator = kwargs["generator"]
        given = tuple(None if each is generator else each for each in given)
    key = _frozen(given, tensors, floats, with_offset)
    if floats and not (changing.has_form(op, tensors, kwargs) and changing.have_changed((op, key), tuple(floats))):
        key = _frozen(given, [], None, with_offset)
    placed = [_placed(op, each) for each in tensors]
    traced = _traced(op, key, names, torch.get_default_dtype())
    if isinstance(traced, str):
        return _fall_back(op, traced, args, kwargs)
    if isinstance(traced, _Resizes):
        for position, shape in traced.shapes.items():
            if tensors[position].numel():
                warnings.warn(f"An output with one or more elements was resized to {list(shape)}", stacklevel=2)
            tensors[position].resize_(shape)
        return dispatch(op, *args, **kwargs)
    changed = [tensors[position] for position in traced.writes]
    if not all(map(is_on_device, changed)):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} would write {NAME}:0 to the CPU")
    if any(map(python_device.overlaps_itself, changed)) and base_name(op) not in ("fill_", "zero_"):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a single memory location"
        )
    results = changed + [allocate(*form[:3]) for form in traced.made]
    record(traced.function, [placed[k] for k in traced.reads], results, [floats[k] for k in traced.numbers], generator)
    return _with_results(traced.returned, results)


def _with_results(returned: Any, results: Sequence[Tensor]) -> Any:
    if isinstance(returned, (list, tuple)):
        return (list if isinstance(returned, list) else tuple)(_with_results(each, results) for each in returned)
    return results[returned] if type(returned) is _Result else returned
