"""A graph as plain PyTorch, and as a subject whose compilation is under test. Parts of a model are run in this way."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from opwright._torch import argument_defaults, returns_lists
from opwright.core.call import Call
from opwright.core.case import Case
from opwright.core.names import VariedAxis
from opwright.core.opinfo import OpInfo
from opwright.execution.program import Program, Source, arguments, tuple_of
from opwright.graph.nodes import Graph, Node, Ref
from opwright.inputs.draw import Draw
from opwright.inputs.layouts import exact_layout
from opwright.inputs.recipe import Recipe
from opwright.inputs.spec import TensorSpec, literal_spec
from opwright.subjects.cost import Cost
from opwright.subjects.scaling import Examples
from opwright.subjects.space import InputSpace
from opwright.subjects.subject import Subject
from opwright.subjects.task import Task

_USUAL = {"layout": torch.strided, "pin_memory": False}


def _constants(graph: Graph) -> dict[Ref, str]:
    return {ref: f"w{k}" for k, ref in enumerate(ref for ref in graph.leaves if ref not in graph.inputs)}


def _call_source(node: Node, names: dict[Ref, str], device: str, gain: str) -> str:
    def spelt(leaf: Any) -> Any:
        if gain and type(leaf) is float and math.isfinite(leaf):
            return Source(f"{leaf!r} * {gain}")
        return Source(names[leaf]) if type(leaf) is Ref else Source(device) if type(leaf) is torch.device else leaf

    usual = argument_defaults(node.op) | _USUAL
    kwargs = {key: each for key, each in node.call.kwargs.items() if key not in usual or usual[key] != each}
    name = str(node.op).removesuffix(".default") if len(node.op.overloadpacket.overloads()) == 1 else str(node.op)
    prefix = "" if name.startswith("aten.") else "torch.ops."
    return f"{prefix}{name}({', '.join(arguments(Call(node.call.args, kwargs).map(spelt), None))})"


def statements(graph: Graph, gain: str = "") -> list[str]:
    """The body of a function of the inputs x0, x1 and so on. Constants are w0, w1 and so on.

    `gain` names a variable by which every Python float is multiplied.
    """
    names = {ref: f"x{k}" for k, ref in enumerate(graph.inputs)} | _constants(graph)
    lines, device = ["aten = torch.ops.aten"], "x0.device" if graph.inputs else "None"
    used, count = {*graph.outputs, *(ref for node in graph.nodes for ref in node.inputs)}, 0
    for node in graph.nodes:
        call, targets = _call_source(node, names, device, gain), []
        for ref in node.outputs:
            names[ref], count = (f"t{count}", count + 1) if ref in used else ("_", count)
            targets.append(names[ref])
        for position in node.holes:
            targets.insert(position, "_")
        targets = _nested_as_returned(node, targets)
        target = ", ".join(targets)
        if len(targets) == 1 and not node.is_single:
            target += ","
        lines.append(f"{target} = {call}" if used.intersection(node.outputs) else call)
    return [*lines, f"return {tuple_of([names[ref] for ref in graph.outputs])}"]


def _nested_as_returned(node: Node, targets: list[str]) -> list[str]:
    """An operator may return a list of tensors beside other results, as `histogramdd` does."""
    lists = returns_lists(node.op)
    if len(lists) == 1 or sum(lists) != 1:
        return targets
    start = lists.index(True)
    end = start + len(targets) - len(lists) + 1
    return [*targets[:start], f"[{', '.join(targets[start:end])}]", *targets[end:]]


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphSubject(Subject):
    """Its one case is its graph on that graph's own values."""

    graph: Graph
    program: Program
    #: It is a generated program or a part of one, and not a part of the user's model.
    is_generated: bool = False
    reached: tuple[str, ...] = ()

    def axis(self, recipe: Recipe) -> VariedAxis | None:
        return None


class SubjectSeries(OpInfo):
    """An operator each of whose cases is a subject of its own."""

    def member(self, case: Case) -> GraphSubject:
        raise NotImplementedError


def _spec(name: str, tensor: torch.Tensor) -> TensorSpec:
    is_plain = tensor.stride() == torch.empty(tensor.shape, device="meta").stride()
    return literal_spec(name, tensor, layout="contiguous" if is_plain else exact_layout(tensor.stride()))


def graph_subject(name: str, graph: Graph, seed: int, *, has_constants: bool, is_generated: bool) -> GraphSubject:
    """Exporters fold constants, and so treat them apart. Without `has_constants` they are inputs too."""
    graph = graph if has_constants else replace(graph, inputs=list(dict.fromkeys([*graph.inputs, *graph.leaves])))
    specs = [_spec(f"x{k}", graph.leaves[ref]) for k, ref in enumerate(graph.inputs)]
    constants = {name: graph.leaves[ref] for ref, name in _constants(graph).items()}
    program = Program(
        tuple(spec.name for spec in specs), tuple(statements(graph)), constants, is_model=not is_generated
    )
    storages = {ref.storage for node in graph.nodes for ref in node.written}
    program = replace(program, written=frozenset(k for k, ref in enumerate(graph.inputs) if ref.storage in storages))
    function, example = program.inner(), Call(tuple(graph.leaves[ref] for ref in graph.inputs), {})
    cost = Cost(sum(math.prod(ref.shape) for node in graph.nodes for ref in node.outputs), len(graph.nodes))
    task = Task(function, None, lambda: [example])

    def inputs(draw: Draw) -> Call:
        return Call(tuple(specs), {})

    space = InputSpace(task, Examples([example], (), cost, {}), seed, is_generated=True)
    return GraphSubject(
        function,
        inputs,
        name=name,
        space=space,
        binding=(),
        dtypes=(),
        graph=graph,
        program=program,
        is_generated=is_generated,
    )


def is_generated(op: OpInfo) -> bool:
    return isinstance(op, GraphSubject) and op.is_generated
