"""Rewrites the placed graph as a program of int8 and float steps, one call at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from opwright._torch.export import looks_contiguous, named_arguments, statically_equal
from opwright.quant._graph import aten, constants_of, example, is_float32, op_name, reference_to, step_for, value_of
from opwright.quant._ops import attention, batch_norm, elementwise, pooling, products, row_linear
from opwright.quant._passes.equalize import equalize
from opwright.quant._passes.observe import Grid, Observations
from opwright.quant._passes.place import BY_ROWS, Placement, activations_of
from opwright.quant._passes.simplify import per_dimension
from opwright.quant._passes.weights import Rounded, quantize_rows, rounded
from opwright.quant._program import Program, Ref, Step, name_of, refs_in


class Bytes(NamedTuple):
    ref: Ref
    grid: Grid


@dataclass
class Converted:
    program: Program
    constants: dict[str, Tensor]
    #: The bytes of these nodes stand for their values with each channel times a factor.
    factors: dict[fx.Node, Tensor]
    #: For each step that rounds: the float node whose value it stands for, and its grid if it gives bytes.
    rounding: dict[str, tuple[fx.Node, Grid | None]] = field(default_factory=dict)


def _is_plain_attention(node: fx.Node) -> bool:
    if node.target is not aten.scaled_dot_product_attention.default:
        return False
    given = named_arguments(node)
    operands, mask = [example(given[name]) for name in ("query", "key", "value")], example(given["attn_mask"])
    return (
        is_float32(node)
        and not (given["dropout_p"] or given["is_causal"])
        and (mask is None or mask.dtype in (torch.bool, torch.float32))
        and all(each.ndim == 4 and statically_equal(each.shape[:2], example(node).shape[:2]) for each in operands)
    )


class _Converter:
    """A value is converted between float and bytes when a user first asks for the other form."""

    def __init__(self, graph: fx.Graph, placement: Placement, seen: Observations) -> None:
        self.placement, self.channels = placement, seen.channels
        factors, equalized = equalize(placement, seen)
        self.grids = {node: observer.grid() for node, observer in seen.ranges.items()} | equalized
        inputs = [node.name for node in graph.find_nodes(op="placeholder")]
        self.out = Converted(Program(inputs, [], []), constants_of(graph), factors)
        self._floats: dict[fx.Node, Ref] = {}
        self._bytes: dict[fx.Node, Bytes] = {}
        self._once: dict[Any, Any] = {}

    def emit(self, target: Any, *args: Any) -> Ref:
        # No name of a graph node starts with %.
        steps = self.out.program.steps
        steps.append(Step(f"%{len(steps)}", name_of(target), list(args)))
        return Ref(steps[-1].name)

    def constant(self, tensor: Tensor | None) -> Ref | None:
        if tensor is None:
            return None
        name = f"%c{len(self.out.constants)}"
        self.out.constants[name] = tensor.clone(memory_format=torch.contiguous_format)
        return Ref(name)

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._once:
            self._once[key] = make()
        return self._once[key]

    def floats(self, node: fx.Node) -> Any:
        if node not in self.placement.int8:
            return self._floats.get(node) or reference_to(node)
        if node not in self._floats:
            ref, grid = self.bytes(node)
            self._floats[node] = self.emit(elementwise.DEQUANTIZE, ref, *grid)
        return self._floats[node]

    def bytes(self, node: fx.Node) -> Bytes:
        if node not in self._bytes:
            grid = self.grids[node]
            if self.placement.int8.get(node) == "cat":
                parts = [self._on_grid(part, grid) for part in activations_of(node)]
                ref = self.emit(aten.cat.default, parts, named_arguments(node)["dim"])
            else:
                ref = self.emit(elementwise.QUANTIZE, self.floats(node), *grid)
            self._bytes[node] = Bytes(ref, grid)
        return self._bytes[node]

    def _on_grid(self, node: fx.Node, grid: Grid) -> Ref:
        ref, own = self.bytes(node)
        return (
            ref if own == grid else self.once((ref, grid), lambda: self.emit(elementwise.REQUANTIZE, ref, *own, *grid))
        )

    def by_channel(self, node: fx.Node) -> tuple[Ref, list[Grid]]:
        """Bytes, and each channel's grid. The parts of a cat along the channels keep their own."""
        is_cat = self.placement.int8.get(node) == "cat"
        if not is_cat or named_arguments(node)["dim"] % example(node).ndim != 1:
            ref, grid = self.bytes(node)
            return ref, [grid] * int(example(node).shape[1])
        if ("by_channel", node) not in self._once:
            refs, grids = zip(*map(self.by_channel, activations_of(node)), strict=True)
            # A dense block joins the same parts again and again, with one more each time.
            parts = [self._once[refs[:-1]], refs[-1]] if refs[:-1] in self._once else list(refs)
            joined = self.once(refs, lambda: self.emit(aten.cat.default, parts, 1))
            self._once["by_channel", node] = joined, [grid for part in grids for grid in part]
        return self._once["by_channel", node]

    def _rounded(self, node: fx.Node, step: Callable[[Grid], Ref]) -> None:
        last = self.placement.absorbed.get(node, node)
        grid = self.grids[last]
        self._bytes[node] = self._bytes[last] = Bytes(step(grid), grid)
        self.out.rounding[self._bytes[node].ref.name] = node, grid

    def _weights(self, key: Any, layer: Rounded) -> list[Ref | None]:
        """Layers that share a weight share its bytes."""
        return [
            *self.once(key, lambda: (self.constant(layer.rows), self.constant(layer.scales))),
            self.constant(layer.bias),
        ]

    def _product(self, node: fx.Node) -> tuple[Any, list[Any]]:
        """The operator, and its arguments after the grid of the result."""
        if op_name(node) == "linear":
            return products.LINEAR, []
        given = named_arguments(node)
        sizes = (per_dimension(given[name], example(node).ndim - 2) for name in ("stride", "padding", "dilation"))
        return products.CONVOLUTION, [*sizes, given["groups"]]

    def remedied(self, node: fx.Node) -> None:
        given, (op, window) = named_arguments(node), self._product(node)
        x, layer = self.floats(given["input"]), rounded(node, self.channels[node], self.placement.remedies[node])
        assert layer.input_map is not None
        *vectors, grid = layer.input_map
        shape, weights = (-1, *[1] * (layer.rows.ndim - 2)), self._weights(node, layer)
        factors, offsets = (self.constant(each.view(shape)) for each in vectors)
        if self.placement.remedies[node] in BY_ROWS:
            self._floats[node] = self.emit(row_linear.ROW_LINEAR, x, *weights, factors, offsets)
        else:
            q = self.emit(elementwise.QUANTIZE, self.emit(aten.addcmul.default, offsets, x, factors), *grid)
            self._floats[node] = self.emit(op, q, *grid, *weights, None, 0, *window)
        self.out.rounding[self._floats[node].name] = node, None

    def layer(self, node: fx.Node) -> None:
        given, (op, window) = named_arguments(node), self._product(node)
        x, layer = self.bytes(given["input"]), rounded(node, self.channels[node], factors=self.out.factors)
        operands = x.ref, *x.grid, *self._weights(given["weight"], layer)
        if self.placement.has_int8_user(node):
            # An absorbed ReLU has a grid that starts at 0, so saturating is all it takes.
            self._rounded(node, lambda grid: self.emit(op, *operands, *grid, *window))
        else:
            self._floats[node] = self.emit(op, *operands, None, 0, *window)
            self.out.rounding[self._floats[node].name] = node, None

    def norm(self, node: fx.Node) -> None:
        ref, grids = self.by_channel(node.all_input_nodes[0])
        weight, bias, mean, variance = map(value_of, node.args[1:5])
        grid = grids[0]
        if len(set(grids)) > 1:
            # Each channel's grid moves into its own parameters.
            scales, zero_points = torch.tensor(grids, dtype=torch.float64).T
            weight, mean = (scales * (1 if weight is None else weight)).float(), (zero_points + mean / scales).float()
            grid = Grid(1.0, 0)
        parameters = [*map(self.constant, (weight, bias, mean, variance)), node.args[7]]
        relu = node in self.placement.absorbed
        self._rounded(node, lambda out: self.emit(batch_norm.BATCH_NORM, ref, *grid, *parameters, *out, relu))

    def add(self, node: fx.Node) -> None:
        (a, b), relu = map(self.bytes, activations_of(node)), node in self.placement.absorbed
        self._rounded(node, lambda out: self.emit(elementwise.ADD, a.ref, b.ref, *a.grid, *b.grid, *out, relu))

    def cat(self, node: fx.Node) -> None:
        """It is made when a user asks, in the form that suits that user."""

    def _window(self, node: fx.Node, *names: str) -> list[list[int]]:
        given = named_arguments(node)
        given["stride"] = given["stride"] or given["kernel_size"]
        return [per_dimension(given[name], example(node).ndim - 2) for name in ("kernel_size", "stride", *names)]

    def max_pool(self, node: fx.Node) -> None:
        ref, grid = self.bytes(node.all_input_nodes[0])
        window = self._window(node, "padding", "dilation")
        self._bytes[node] = Bytes(self.emit(pooling.MAX_POOL, ref, *window, named_arguments(node)["ceil_mode"]), grid)

    def avg_pool(self, node: fx.Node) -> None:
        given, x = named_arguments(node), self.bytes(node.all_input_nodes[0])
        count = example(node.args[0]).ndim - 2

        def step(out: Grid) -> Ref:
            if "kernel_size" in given:
                flags = given["ceil_mode"], given["count_include_pad"]
                return self.emit(pooling.AVG_POOL, x.ref, *self._window(node, "padding"), *flags, *x.grid, *out)
            sizes = per_dimension(fx.map_arg(given.get("output_size", 1), self.floats), count)
            pooled = self.emit(pooling.ADAPTIVE_AVG_POOL, x.ref, sizes, *x.grid, *out)
            return pooled if given.get("keepdim", True) else self.emit(aten.flatten.using_ints, pooled, 1)

        self._rounded(node, step)

    def relu(self, node: fx.Node) -> None:
        if node not in self._bytes:
            (ref, grid), top = self.bytes(node.all_input_nodes[0]), named_arguments(node)["max"]
            highest = 255 if top is None else min(255, grid.zero_point + round(top / grid.scale))
            self._bytes[node] = Bytes(self.emit(aten.clamp.default, ref, grid.zero_point, highest), grid)

    def shape(self, node: fx.Node) -> None:
        x = node.all_input_nodes[0]
        ref, grid = self.bytes(x)
        step = step_for(node, lambda each: ref if each is x else self.floats(each))
        if op_name(node) in ("pad", "constant_pad_nd"):
            step = Step(node.name, name_of(aten.constant_pad_nd.default), [*step.args[:2], grid.zero_point])
        self.out.program.steps.append(step)
        self._bytes[node] = Bytes(Ref(node.name), grid)

    def with_strides(self, node: fx.Node) -> Any:
        """For the caller and for `as_strided`, which can tell that an image has become channels-last."""
        value = example(node)
        is_image = isinstance(value, Tensor) and value.ndim > 1 and node.op == "call_function"
        if not is_image or not looks_contiguous(value):
            return self.floats(node)
        return self.once(("contiguous", node), lambda: self.emit(aten.contiguous.default, self.floats(node)))

    def in_float(self, node: fx.Node) -> None:
        def resolve(each: fx.Node) -> Any:
            if node.target is aten.sym_size.int and each in self._bytes:
                return self._bytes[each].ref
            return self.with_strides(each) if op_name(node).startswith("as_strided") else self.floats(each)

        step = step_for(node, resolve)
        if self.placement.int8 and _is_plain_attention(node):
            given = [named_arguments(node)[name] for name in ("query", "key", "value", "attn_mask", "scale")]
            step = Step(node.name, name_of(attention.ATTENTION), list(fx.map_arg(given, resolve)))
        self.out.program.steps.append(step)

    def embedding(self, node: fx.Node) -> None:
        table, indices = node.all_input_nodes
        rows, scales = quantize_rows(value_of(table), 127)
        tables = self.once(("table", table), lambda: (self.constant(rows), self.constant(scales[:, None])))
        picked = [self.emit(aten.embedding.default, each, self.floats(indices)) for each in tables]
        self._floats[node] = self.emit(aten.mul.Tensor, *picked)
        self.out.rounding[self._floats[node].name] = node, None


def convert(graph: fx.Graph, placement: Placement, seen: Observations) -> Converted:
    converter = _Converter(graph, placement, seen)
    for node in graph.nodes:
        if node in placement.tables:
            converter.embedding(node)
        elif placement.remedies.get(node, "float") != "float":
            converter.remedied(node)
        elif node.op == "call_function":
            getattr(converter, placement.int8.get(node, "in_float"))(node)
    out = converter.out
    out.program.outputs = list(fx.map_arg(graph.output_node().args[0], converter.with_strides))  # type: ignore[arg-type]
    _drop_unused(out, {node.name for node in graph.nodes if node.users})
    return out


def _drop_unused(out: Converted, once_used: set[str]) -> None:
    """Float weights, and the steps that computed them, are now unused."""
    needed, kept = set(refs_in(out.program.outputs)), []
    for step in reversed(out.program.steps):
        if step.name in needed or step.name not in once_used:
            kept.append(step)
            needed.update(refs_in([step.args, step.kwargs]))
    out.program.steps = kept[::-1]
    out.constants = {name: tensor for name, tensor in out.constants.items() if name in needed}
