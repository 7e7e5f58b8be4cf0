"""Finding where else in a graph the same few operators are joined in the same way. Views between them are ignored."""

from collections.abc import Iterator

from opwright.graph.nodes import Graph, Ref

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
