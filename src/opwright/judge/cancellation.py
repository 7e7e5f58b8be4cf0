"""The size of the terms that cancelled in each output of a graph."""

from typing import Any

import torch

from opwright.core.call import Call
from opwright.graph.nodes import Graph, Node, Ref
from opwright.graph.replay import call_node, replay


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: Their results are sums or copies of their operands.
_ADDING = _names("""
    add sub rsub neg sum mean cumsum _log_softmax _log_softmax_backward_data logsumexp nll_loss_forward
    nll_loss2d_forward _to_copy _unsafe_view abs cat clone copy embedding embedding_dense_backward gather index
    index_put index_select masked_fill stack where
""")
_MULTIPLYING = _names("mul mm bmm mv dot addmm baddbmm")
#: A tensor has cancelled if its terms are this many times its own size.
_CANCELLED = 4


def _size(value: Any) -> float:
    if not isinstance(value, torch.Tensor):
        return abs(value) if isinstance(value, (int, float)) else 0.0
    if not value.numel() or not (value.is_floating_point() or value.is_complex()):
        return 0.0
    return float(value.abs().nan_to_num(0, 0, 0).max())


def cancelled_terms(graph: Graph) -> list[float]:
    """For each output, how large it could have been if its last sums had not cancelled."""
    known: dict[Ref, float] = {}

    def operand(recorded: Any, value: Any) -> tuple[float, float]:
        """Its own size, and that of its terms."""
        size = _size(value)
        return size, max(size, known.get(recorded, 0.0)) if type(recorded) is Ref else size

    def terms_of(node: Node, call: Call) -> float:
        name = node.name.removesuffix("_")
        if node.op.is_view or name in _ADDING:
            pairs = zip(node.call.leaves(), call.leaves(), strict=True)
            return max((operand(ref, value)[1] for ref, value in pairs if type(ref) is Ref), default=0.0)
        if name not in _MULTIPLYING and name != "div":
            return 0.0
        first, second = list(map(operand, node.call.args, call.args))[-2:]
        if name == "div":
            return first[1] / second[0] if second[0] else 0.0
        # The product of two small differences, as in a variance, is an answer in its own right.
        if all(terms > _CANCELLED * size for size, terms in (first, second)):
            return 0.0
        return first[1] * second[1]

    def hook(position: int, call: Call) -> list[torch.Tensor]:
        node = graph.nodes[position]
        known.update(dict.fromkeys(node.outputs, terms_of(node, call)))
        return call_node(node, call)

    replay(graph, hook)
    return [known.get(ref, 0.0) for ref in graph.outputs]
