"""Finding where else in a graph the same few operators are joined in the same way. Views between them are ignored."""

from collections import Counter
from collections.abc import Iterator, Sequence

from opwright.graph.nodes import Graph, Node, Ref
from opwright.graph.swaps import unfolded

VIEW = "view"
#: Other views only give their input another shape.
_KINDS_OF_VIEW = {
    **dict.fromkeys(("t", "transpose", "permute", "movedim", "swapaxes", "swapdims", "mT", "numpy_T"), "transpose"),
    **dict.fromkeys(("slice", "narrow", "select"), "slice"),
    **dict.fromkeys(("split", "split_with_sizes", "chunk", "unbind", "tensor_split"), "split"),
    **{name: name for name in ("diagonal", "unfold", "as_strided")},
}
#: An operator's name, and the patterns that some of its inputs must come from.
Pattern = tuple[str, tuple["Pattern", ...]]


def _computing(graph: Graph) -> list[int]:
    """The positions of the nodes that are no views, unless there are only views."""
    return [k for k, node in enumerate(graph.nodes) if not node.is_view] or list(range(len(graph.nodes)))


def _producers(graph: Graph) -> list[list[int]]:
    """For each node, the computing nodes that made its inputs."""
    made: dict[Ref, list[int]] = {}
    producers: list[list[int]] = []
    for position, node in enumerate(graph.nodes):
        producers.append(list(dict.fromkeys(each for ref in node.inputs for each in made.get(ref, ()))))
        made.update(dict.fromkeys(node.outputs, producers[-1] if node.is_view else [position]))
    return producers


def pattern_of(graph: Graph) -> Pattern:
    """That of the last computing node of a small graph."""
    producers = _producers(graph)

    def tree(position: int, depth: int) -> Pattern:
        return graph.nodes[position].name, tuple(tree(each, depth - 1) for each in producers[position] if depth)

    return tree(_computing(graph)[-1], 4)


def occurrences(graph: Graph, pattern: Pattern) -> Iterator[list[int]]:
    """The positions of the nodes of each, with its last node first."""
    producers = _producers(graph)

    def match(position: int, wanted: Pattern) -> list[int]:
        if graph.nodes[position].name != wanted[0]:
            return []
        parts = [next(filter(None, (match(each, part) for each in producers[position])), []) for part in wanted[1]]
        return [position, *(each for part in parts for each in part)] if all(parts) else []

    return filter(None, (match(position, pattern) for position in range(len(graph.nodes))))


def form_of(graph: Graph) -> str:
    """The names of the operators, with one word for all the views among them."""
    names = [graph.nodes[position].name for position in _computing(graph)]
    if len(names) < len(graph.nodes):
        names.insert(0, VIEW)
    return ", ".join(names)


def general_name(node: Node) -> str:
    return _KINDS_OF_VIEW.get(node.name, VIEW) if node.is_view else node.name


def distinctive_names(form: str) -> list[str]:
    """Those that any program with this culprit must have. A reduction puts `mul` in place of any elementwise step."""
    return [name for name in map(str.strip, form.split(",")) if name not in (VIEW, "mul", "mul_")]


def may_contain(graph: Graph, form: str) -> bool:
    wanted = Counter(distinctive_names(form))
    return bool(wanted) and wanted <= Counter(node.name for node in graph.nodes)


def may_contain_any(graph: Graph, culprits: Sequence[str]) -> bool:
    """Each is a form or a family. A family names the calls that composite operators make."""
    if any(may_contain(graph, form) for form in culprits):
        return True
    names = Counter(map(general_name, unfolded(graph).nodes))
    return any(wanted and wanted <= names for wanted in map(Counter, map(distinctive_names, culprits)))


def has_overlapping_write(graph: Graph) -> bool:
    """Whether a call writes to memory that it also reads through another tensor. The result may be undefined."""
    return any(
        ref.storage == target.storage and ref != target
        for node in graph.nodes
        for target in node.written
        for ref in node.inputs
    )
