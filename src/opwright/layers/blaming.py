"""Choosing the layer to blame, or the stretch of them that the candidate has fused."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.core.errors import some_of
from opwright.core.result import LayerError
from opwright.layers.causes import Causes
from opwright.layers.dividing import Layer
from opwright.layers.measuring import Measured, Measurement

COMPUTATION = "the computation"
#: JSON has no infinity.
_FARTHEST = 1e9


class Blame(NamedTuple):
    layers: Sequence[Layer]
    cause: str
    #: The candidate's own name for the place, if that is another.
    counterpart: str = ""


def errors_by_layer(measurement: Measurement) -> list[LayerError]:
    """Each layer has the result that comes nearest to its bound."""
    worst: dict[Layer, Measured] = {}
    for each in measurement.results:
        worst[each.layer] = max(each, worst.get(each.layer, each), key=lambda one: one.error / one.bound)
    return [
        LayerError(layer.module, float(f"{min(each.error, _FARTHEST):.3g}"), float(f"{each.bound:.3g}"))
        for layer, each in worst.items()
    ]


def _is_fused(measurement: Measurement, layer: Layer) -> bool:
    """Whether the candidate has no result for this kind of layer, even where it is right."""
    right = [each for each in measurement.results if not each.differs]
    if layer in measurement.matched or any(each.layer.kind == layer.kind for each in right):
        return False
    if any(other.kind == layer.kind for each in right for other in each.stretch):
        return True
    readers = (each for each in measurement.reference.layers if layer in each.sources)
    feeds_norm = any("batch_norm" in name for each in readers for name in each.kind)
    has_norms = any("batchnorm" in each.operator.lower().replace("_", "") for each in measurement.trace.steps.values())
    return feeds_norm and not has_norms


def _suspects(measurement: Measurement) -> tuple[list[Layer], Measured | None]:
    """The layers in which the first difference arises, and the result that shows it if there is one."""
    order = {layer: k for k, layer in enumerate(measurement.reference.layers)}
    measured, lost = next((each for each in measurement.results if each.differs), None), list(measurement.lost())
    # Where results are lost, a later one may still be near, and so shows only that something has gone wrong.
    stretch = (
        [each for each in measured.stretch if each.results and (each.reads_inputs or each is measured.layer)]
        if measured
        else []
    )
    if measured and not (lost and order[lost[0]] < order[stretch[0]]):
        return stretch, measured
    return lost, None


def blame(measurement: Measurement, causes: Causes, inputs: Sequence[str]) -> Blame | None:
    """`inputs` are the names of the model's."""
    suspects, measured = _suspects(measurement)
    if not suspects:
        return None
    # The stretch ends with the first layer of which a right candidate would have shown the result.
    end = next((k for k, each in enumerate(suspects) if not _is_fused(measurement, each)), len(suspects) - 1)
    stretch, is_shown = suspects[: end + 1], measured is not None and suspects[end] is measured.layer
    step = measurement.trace.steps.get(measured.steps[0]) if measured and is_shown else None
    where = step.where if step else ""
    counterpart = "" if where == stretch[-1].module else where
    for layer in stretch:
        if cause := causes.of_layer(layer, measured if is_shown else None, is_fused=len(stretch) > 1):
            return Blame([layer], cause, counterpart)
    cause = causes.of_values(measured) or COMPUTATION
    if unread := causes.unread_inputs(inputs):
        cause += f". The candidate makes no use of {some_of(unread)}"
    elif cause == COMPUTATION and len(stretch) > 1:
        cause = "a weight or the computation. The candidate has fused these layers"
    return Blame(stretch, cause, counterpart)
