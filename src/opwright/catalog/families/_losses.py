"""How a loss is reduced."""

from typing import Any

import numpy as np

from opwright.catalog.families._common import Array, Function
from opwright.core.call import OMIT
from opwright.inputs.draw import Draw

_REDUCTIONS: dict[Any, dict[str, Any]] = {
    OMIT: {},
    **{name: {"reduction": name} for name in ("none", "sum", "mean")},
    "legacy_sum": {"size_average": False},
    "legacy_none": {"reduce": False},
}


def reduced(
    losses: Array, count: Any, reduction: str = "mean", size_average: bool = True, reduce: bool = True
) -> Array:
    if reduction == "none" or not reduce:
        return losses
    return losses.sum() if reduction == "sum" or not size_average else losses.sum() / count


def by_probability(probability: Any, term: Array) -> Array:
    """What never happens adds nothing to a loss, even if its own term is infinite."""
    return probability * np.where((probability == 0) & np.isinf(term), 0, term)


def loss_reduction(draw: Draw, legacy: bool = True) -> dict[str, Any]:
    return draw.choice(
        "reduction", {name: how for name, how in _REDUCTIONS.items() if legacy or "legacy" not in str(name)}
    )


def reducing_losses(losses: Function) -> Function:
    def reference(*arrays: Array, **options: Any) -> Array:
        how = {name: options.pop(name) for name in ("reduction", "size_average", "reduce") if name in options}
        each_loss = np.asarray(losses(*arrays, **options))
        return reduced(each_loss, each_loss.size, **how)

    return reference
