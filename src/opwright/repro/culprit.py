"""Naming the operators, modules and lines of source that are to blame in a model."""

import linecache
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from opwright.core.backend import WHOLE_CALL
from opwright.core.names import dtype_label
from opwright.core.result import Culprit, LayerError
from opwright.graph.nodes import Graph, Node, Origin, Ref
from opwright.graph.patterns import Pattern, form_of, occurrences

_GRAPH_BREAK = re.compile(r"a graph break at (.+):(\d+) \(")
_MOST_PLACES = 3


def _source_line(origin: Origin) -> str:
    path, code = Path(origin.file), linecache.getline(origin.file, origin.line).strip()
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    place = f"{shown}:{origin.line}"
    return f"{place}: {code}" if code else place


def _located(ops: Iterable[str], origins: Sequence[Origin]) -> Culprit:
    modules = dict.fromkeys(origin.module for origin in origins if origin.module)
    return Culprit(
        tuple(ops), tuple(modules), tuple(dict.fromkeys(_source_line(each) for each in origins if each.file))
    )


def culprit_of(part: Graph) -> Culprit:
    located = _located((str(node.op) for node in part.nodes), [node.origin for node in part.nodes])
    makers: dict[Ref, int] = {}
    feeds = []
    for position, node in enumerate(part.nodes):
        feeds.append(tuple(dict.fromkeys(makers[ref] for ref in node.inputs if ref in makers)))
        makers |= dict.fromkeys(node.outputs, position)
    results = tuple(
        ", ".join(f"{dtype_label(ref.dtype)}{list(ref.shape)}" for ref in node.outputs) for node in part.nodes
    )
    return msgspec.structs.replace(located, form=form_of(part), results=results, feeds=tuple(feeds))


def layer_culprit(nodes: Sequence[Node], errors: Sequence[LayerError]) -> Culprit:
    located = _located((str(node.op) for node in nodes), [node.origin for node in nodes])
    return msgspec.structs.replace(located, form=", ".join(located.modules), layers=tuple(errors))


def elsewhere(whole: Graph, part: Graph, pattern: Pattern) -> list[str]:
    """A line for the other places that have the same operators. They were not tried."""
    places = {whole.nodes[found[0]].origin.module for found in occurrences(whole, pattern)}
    others = sorted(places - {node.origin.module for node in part.nodes})
    if not others:
        return []
    more = f" and {len(others) - _MOST_PLACES} more" if len(others) > _MOST_PLACES else ""
    return [f"also      the same operators are in {', '.join(others[:_MOST_PLACES])}{more}"]


def _bare(name: str) -> str:
    """One spelling for `aten._softmax.default`, `aten::softmax` and ONNX's `Softmax`."""
    parts = re.split(r"\.|::", name)
    return parts[min(1, len(parts) - 1)].removeprefix("native_").removeprefix("linalg_").replace("_", "").lower()


def _makers(graph: Graph, name: str) -> list[Node]:
    if not (place := _GRAPH_BREAK.match(name)):
        return [node for node in graph.nodes if _bare(str(node.op)) == _bare(name)]
    # The line that breaks the graph may call no operator, and then the nearest that does is in the same module.
    in_file = [node for node in graph.nodes if Path(node.origin.file).name == place[1]]
    distance = min((abs(node.origin.line - int(place[2])) for node in in_file), default=0)
    return [node for node in in_file if abs(node.origin.line - int(place[2])) == distance]


def fallback_culprit(graph: Graph, fell_back: Sequence[str]) -> tuple[Culprit, str]:
    """Where the model makes the calls that a backend names, and a remark on how much of the model they are."""
    operators = [name for name in fell_back if not name.startswith(("a graph break", WHOLE_CALL))]
    makers = {name: _makers(graph, name) for name in fell_back}
    origins = [node.origin for name in operators for node in makers[name]]
    count, total = len(origins), sum(not node.is_view for node in graph.nodes)
    breaks = [node.origin._replace(file="") for name in makers.keys() - operators for node in makers[name]]
    is_counted = operators == list(fell_back) and all(makers.values())
    remark = f"{total - count:,} of its {total:,} operator calls ran natively" if is_counted else ""
    return _located(fell_back, [*origins, *breaks]), remark
