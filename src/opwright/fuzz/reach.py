"""What a program tries: which operators feed which, and under what conditions each is called."""

from collections import Counter
from collections.abc import Iterator

import torch

from opwright.core.names import dtype_label
from opwright.core.result import FEEDS, WITH
from opwright.graph.nodes import Graph, Ref


def _features(graph: Graph, ref: Ref, users: Counter[Ref], written: set[int]) -> Iterator[str]:
    is_strided = ref.strides != torch.empty(ref.shape, device="meta").stride()
    features = {
        dtype_label(ref.dtype): True,
        "expanded" if 0 in ref.strides else "strided": is_strided,
        "constant": ref in graph.leaves and ref not in graph.inputs,
        "ragged": any(extent > 16 and extent % 8 for extent in ref.shape),
        "used twice": users[ref] > 1,
        "written to": ref.storage in written,
    }
    return (name for name, holds in features.items() if holds)


def reached(graph: Graph) -> tuple[str, ...]:
    makers = {ref: node.name for node in graph.nodes for ref in node.outputs}
    users = Counter([*graph.outputs, *(ref for node in graph.nodes for ref in node.inputs)])
    written = {ref.storage for node in graph.nodes for ref in node.written}
    found = set()
    for node in graph.nodes:
        found |= {f"{makers[ref]}{FEEDS}{node.name}" for ref in node.inputs if ref in makers}
        found |= {f"{node.name}{WITH}{each}" for ref in node.inputs for each in _features(graph, ref, users, written)}
    return tuple(sorted(found))
