"""The backend that `torch.compile` calls."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from opwright._torch import compilers, tree_map_only
from opwright.xla import _lowerings, _metrics
from opwright.xla._executable import Executable
from opwright.xla._table import LOWERINGS


def compile_graph(
    graph: fx.GraphModule, inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    others = dict(options or {})
    fallback = others.pop("fallback", "warn")
    if others or fallback not in ("warn", "error"):
        raise ValueError(f"opwright_xla's one option is 'fallback', which is 'warn' or 'error', and it got {options}")
    # An operator that has a lowering, or once had, is kept whole, so that it is counted under its own name.
    whole = LOWERINGS.keys() | _lowerings.BUILT_IN
    decompositions = {op: rule for op, rule in compilers.decompositions().items() if op not in whole}
    return compilers.through_autograd(graph, inputs, lambda each: Executable(each, fallback == "error"), decompositions)


def hlo(f: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """The text of the XLA programs that `f(*args, **kwargs)` runs. Each instruction's `op_name` names its ATen call.

    `f` is run once, on copies of the tensors, and nothing is counted.
    """
    texts: list[str] = []
    args, kwargs = tree_map_only(Tensor, lambda each: each.detach().clone(), (args, kwargs))
    token = _metrics.listing.set(texts)
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            compilers.compiled_afresh(f, compile_graph)(*args, **kwargs)
    finally:
        _metrics.listing.reset(token)
    return "\n".join(texts)
