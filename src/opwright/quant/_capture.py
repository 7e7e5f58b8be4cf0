"""From a module to a functional ATen graph that owns copies of the module's tensors."""

import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx
from torch.export import Dim
from torch.export.graph_signature import InputKind, OutputKind

from opwright._torch import tree_unflatten
from opwright._torch.export import export_functional, pinned_dims
from opwright.quant._batches import Batch, Dims, marked_dims, positional_names, sequence_dims, varying_dims
from opwright.quant._caching import WithCache, with_cache, with_decoder_inputs
from opwright.quant._errors import QuantizationError
from opwright.quant._graph import STATE, add_constant
from opwright.quant._program import Ref
from opwright.quant._signature import Signature
from opwright.quant._source import Source, cast
from opwright.quant._structure import map_leaves, plain


@dataclass
class Captured:
    graph: fx.Graph
    signature: Signature
    source: Source
    #: Adds what a calibration batch may leave out.
    completed: Callable[[Batch], Batch] | None = None

    @property
    def judged(self) -> slice:
        """The outputs that accuracy is measured on. A cache is none of those."""
        return slice(1 if self.source.cache else None)


class _Call(torch.nn.Module):
    """Export frees the dimensions of a tensor in a dict, but not of one that a model takes through `**kwargs`."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # A cache is no tensor, and so cannot be a result.
        makes_cache = getattr(getattr(self.model, "config", None), "use_cache", False)
        parameters = inspect.signature(self.model.forward).parameters if makes_cache else {}
        return self.model(*args, **({"use_cache": False} | kwargs if "use_cache" in parameters else kwargs))


def capture(model: torch.nn.Module, batch: Batch, others: Sequence[Batch], dynamic_shapes: Any) -> Captured:
    _check(model, batch)
    positional_names(model, batch)
    source = Source.of(model)
    if half := next((each.dtype for each in model.parameters() if each.dtype in (torch.float16, torch.bfloat16)), None):
        # A model that casts to a half type itself needs its half weights, and those layers then stay float.
        with suppress(RuntimeError, QuantizationError):
            widened = Batch(*cast(tuple(batch), half, torch.float32))
            return _capture(copy.deepcopy(model).float(), replace(source, half=half), widened, others, dynamic_shapes)
    return _capture(model, source, batch, others, dynamic_shapes)


def _capture(
    model: torch.nn.Module, source: Source, batch: Batch, others: Sequence[Batch], dynamic_shapes: Any
) -> Captured:
    try:
        cached, example = with_cache(model, source, batch)
        free = {1: Dim.AUTO}
        shapes = free, free, free, [{2: Dim.AUTO}] * len(cached.cache)
        completed = partial(with_decoder_inputs, model, cached) if cached.encoder_inputs else None
        lengths: Dims = [set() for _ in example.tensors]
        if "attention_mask" in cached.encoder_inputs:
            lengths[-2:] = {1}, {1}
        graph, signature = _graph_of(WithCache(model, cached), example, (), shapes, lengths, depth=2)
        # Export takes the cache and the tokens to have two or more each, and so the mask to have four.
        length = signature.shapes[signature.arguments["attention_mask"].name][1]
        signature.ranges[str(length)] = 0, signature.ranges[str(length)][1]
        return Captured(graph, signature, cached, completed)
    except Exception as error:
        source.obstacle = str(error) if isinstance(error, QuantizationError) else f"its cache is unusual: {error!r}"
    lengths = sequence_dims(batch) if dynamic_shapes is None else [set() for _ in batch.tensors]
    return Captured(*_graph_of(model, batch, others, dynamic_shapes, lengths, depth=1), source)


def _graph_of(
    model: torch.nn.Module, batch: Batch, others: Sequence[Batch], dynamic_shapes: Any, lengths: Dims, depth: int
) -> tuple[fx.Graph, Signature]:
    """The user's model lies `depth` wrappers deep in what is exported. `lengths` are free if the model allows."""
    names = positional_names(model, batch)
    marked, varying = marked_dims(batch, names, dynamic_shapes), varying_dims(batch, others)
    try:
        exported = _export(model, batch, marked, varying, lengths)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise QuantizationError(
            f"the model does not export, and quantization works on its torch.export graph. {type(error).__name__}:"
            f" {reason}"
        ) from error
    graph = _own_graph(exported)
    for node in graph.nodes:
        stack = node.meta.get("nn_module_stack", {}).items()
        node.meta["nn_module_stack"] = {key: (".".join(name.split(".")[depth:]), kind) for key, (name, kind) in stack}
    return graph, _signature(exported, graph, names)


def _check(model: torch.nn.Module, batch: Batch) -> None:
    # The mode of an exported module is in its graph, and its flag cannot be set.
    if model.training and not hasattr(model, "range_constraints"):
        raise QuantizationError("the model is in training mode. Call `model.eval()` first")
    if not batch.tensors or not batch.tensors[0].numel():
        raise QuantizationError("the first batch holds no data")
    for tensor in (*model.parameters(), *model.buffers(), *batch.tensors):
        if not tensor.is_cpu:
            raise QuantizationError(f"int8 models run on the CPU, and a weight or an input is on {tensor.device}")


def _export(model: torch.nn.Module, batch: Batch, marked: Dims, varying: Dims, lengths: Dims) -> Any:
    def attempt(free: Dims, doubles: bool) -> Any:
        shapes, choices = torch.export.ShapesCollection(), zip(marked, free, strict=True)

        def example(tensor: Tensor) -> Tensor:
            must, may = next(choices)
            # Export takes an extent of 1 to be fixed.
            repeats = [1 + (doubles and dim in must | may and extent == 1) for dim, extent in enumerate(tensor.shape)]
            repeated = tensor.detach().repeat(repeats)
            shapes[repeated] = dict.fromkeys(may, Dim.AUTO) | dict.fromkeys(must, Dim.DYNAMIC)
            return repeated

        with torch.no_grad():
            return export_functional(_Call(model), tuple(batch.mapped(example)), {}, shapes)

    # Not every model can be traced for any length.
    with suppress(Exception):
        while any(map(set.difference, lengths, varying)):
            exported = attempt(list(map(set.union, varying, lengths)), doubles=True)
            if (free := list(map(set.difference, lengths, pinned_dims(exported)))) == lengths:
                return exported
            lengths = free
    try:
        return attempt(varying, doubles=True)
    except Exception:
        # The model may take no other extent than 1.
        if not any(tensor.shape[dim] == 1 for tensor, dims in zip(batch.tensors, varying, strict=True) for dim in dims):
            raise
        return attempt(varying, doubles=False)


def _own_graph(exported: Any) -> fx.Graph:
    """Parameters become constants, and what the model writes to is written at the end."""
    graph, specs = fx.Graph(), exported.graph_signature
    tensors, placeholders = exported.state_dict | exported.constants, exported.graph.find_nodes(op="placeholder")
    written = {spec.target for spec in specs.output_specs if spec.kind != OutputKind.USER_OUTPUT}
    copies: dict[fx.Node, Any] = {}
    by_target: dict[str, fx.Node] = {}
    tied: dict[int, fx.Node] = {}
    for node, spec in zip(placeholders, specs.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            is_tensor = isinstance(node.meta.get("val"), Tensor)
            copies[node] = by_target[node.name] = graph.node_copy(node) if is_tensor else spec.arg.value
        elif isinstance(tensor := tensors.get(spec.target), Tensor):
            if id(tensor) not in tied:
                own = tensor.detach().clone(memory_format=torch.contiguous_format).resolve_conj()
                tied[id(tensor)] = add_constant(graph, node.name.replace("_model_", "_", 1), own)
            copies[node] = by_target[spec.target] = tied[id(tensor)]
            copies[node].meta[STATE] = copies[node].meta.get(STATE) or spec.target in written
        else:
            raise QuantizationError(f"the model holds {spec.target or node.name}, which is not a tensor")
    outputs: Any = graph.graph_copy(exported.graph, copies)
    for node in exported.graph.find_nodes(op="get_attr"):
        copies[node].meta["branch"] = exported.graph_module.get_submodule(node.target)
    results = []
    for value, spec in zip(outputs, specs.output_specs, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results.append(value)
        else:
            graph.call_function(torch.ops.aten.copy_.default, (by_target[spec.target], value))
    graph.output(results)
    return graph


def _template(spec: Any, leaves: list[Any], role: str) -> Any:
    def check(leaf: Any) -> Any:
        if not (leaf is None or isinstance(leaf, (Ref, bool, int, float, str))):
            raise QuantizationError(
                f"the model's {role} holds a {type(leaf).__name__}. Use tensors, numbers, strings, tuples, lists, dicts"
                " and dataclasses"
            )
        return leaf

    return map_leaves(check, plain(tree_unflatten(leaves, spec), lambda leaf: isinstance(leaf, Ref)))


def _signature(exported: Any, graph: fx.Graph, positional: list[str]) -> Signature:
    # A node's name may differ from its target, as `input_1` does from `input`.
    nodes = {node.target: node for node in graph.find_nodes(op="placeholder")}
    tensors = {node.name: node.meta["val"] for node in nodes.values()}
    inputs = [spec.arg for spec in exported.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
    leaves = [Ref(nodes[each.name].name) if each.name in nodes else each.value for each in inputs]
    (args, kwargs), _ = _template(exported.call_spec.in_spec, leaves, "input")
    shapes = {name: [_extent(size) for size in value.shape] for name, value in tensors.items()}
    free = {extent for shape in shapes.values() for extent in shape if isinstance(extent, str)}
    bounds = {str(symbol): bound for symbol, bound in exported.range_constraints.items()}
    out_spec = exported.call_spec.out_spec
    return Signature(
        positional,
        dict(zip(positional, args, strict=False)) | kwargs,
        {name: value.dtype for name, value in tensors.items()},
        shapes,
        {name: _range(bounds.get(name)) for name in sorted(free)},
        _template(out_spec, [Ref(str(index)) for index in range(out_spec.num_leaves)], "output"),
    )


def _extent(size: Any) -> int | str:
    return int(str(size)) if str(size).isdigit() else str(size)


def _range(bound: Any) -> tuple[int, int | None]:
    if bound is None:
        return 0, None
    # Export reasons as if no free extent were below 2, and its graphs hold for 0 and 1 too.
    return int(bound.lower) if bound.lower > 2 else 0, int(bound.upper) if bound.upper.is_Integer else None
