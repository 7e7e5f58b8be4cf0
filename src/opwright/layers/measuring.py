"""Each layer's own error beside its bound. Every layer is fed the reference's values, so it inherits no error."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch

from opwright.layers.dividing import Layer, Spot
from opwright.layers.grids import Grid, noise_of
from opwright.layers.matching import match
from opwright.layers.reference import Reference, relative_error
from opwright.layers.tracing import Key, Trace

#: The bound is so many times the root mean square of what rounding does, and of what grids do.
_ROUNDING_MARGIN, _GRID_MARGIN = 4.0, 3.0
#: No grids explain more than this, and float32 always explains so much.
_MOST_FOR_GRIDS, _LEAST = 0.4, 2.0**-22
#: Amid the noise of grids, two values that differ by less may have been taken for each other.
_LEAST_BESIDE_GRIDS = 0.02


@dataclass
class Measured:
    """One result of a layer, with the stretch of each side that leads to it from values that were fed."""

    layer: Layer
    stretch: list[Layer]
    steps: list[Key]
    error: float
    bound: float
    #: What the reference's result is multiplied by to come nearest, and the error that is then left.
    factor: float
    error_if_scaled: float
    is_finite: bool
    grids: dict[Key, Grid] = field(default_factory=dict)

    @property
    def differs(self) -> bool:
        return self.error > self.bound


class Measurement:
    def __init__(self, reference: Reference, trace: Trace) -> None:
        self.reference, self.trace, self.matching = reference, trace, match(reference, trace)
        self.matched = {reference.owners[spot] for spot in self.matching.keys}
        self._spots = {key: spot for spot, key in self.matching.keys.items()}
        self._grids = {key: grid for key, values in trace.constants() if (grid := Grid.of(values))}
        self._fed_run: dict[Spot, tuple[float, float, float, bool]] = {}
        trace.run(self._keep, {key: reference.values[spot] for key, spot in self._spots.items()})
        noise = reference.noise(list(self._fed_run))
        self.results = [self._measured(spot, noise[spot]) for spot in sorted(self._fed_run)]

    def _keep(self, key: Key, values: torch.Tensor) -> None:
        if grid := Grid.of(values):
            self._grids[key] = grid
        if key in self._spots:
            truth, own = self.reference.values[self._spots[key]].flatten(), values.double().flatten()
            factor = float(own @ truth / (truth @ truth))
            is_finite = bool(own[truth.isfinite()].isfinite().all())
            self._fed_run[self._spots[key]] = (
                relative_error(own, truth),
                factor,
                relative_error(own / factor, truth),
                is_finite,
            )

    def stretch_to(self, last: Layer) -> list[Layer]:
        """In order: it, and the layers before it whose results the candidate was not found to have."""
        stretch = [last]
        for layer in stretch:
            stretch += [each for each in layer.sources if each not in self.matched and each not in stretch]
        return [each for each in self.reference.layers if each in stretch]

    def _steps_to(self, last: Key) -> list[Key]:
        keys, steps = {last: None}, self.trace.steps
        waiting = [last]
        while waiting:
            sources = steps[key].sources if (key := waiting.pop()) in steps else ()
            waiting += (new := [each for each in sources if each not in self._spots and each not in keys])
            keys |= dict.fromkeys(new)
        return list(keys)

    def _measured(self, spot: Spot, noise: float) -> Measured:
        layer, (error, factor, error_if_scaled, is_finite) = self.reference.owners[spot], self._fed_run[spot]
        stretch, steps = self.stretch_to(layer), self._steps_to(self.matching.keys[spot])
        grids = {key: self._grids[key] for key in steps if key in self._grids}
        from_grids = _GRID_MARGIN * noise_of(list(grids.values())) * max(self.reference.gains[each] for each in stretch)
        least = _LEAST_BESIDE_GRIDS if self.reference.stored_as == torch.int8 else _LEAST
        bound = max(_ROUNDING_MARGIN * noise, least, min(from_grids, _MOST_FOR_GRIDS))
        return Measured(layer, stretch, steps, error, bound, factor, error_if_scaled, is_finite, grids)

    def lost(self) -> Iterator[Layer]:
        """The layers that lead to no result which the candidate was found to have."""
        reached = {layer for each in self.results for layer in each.stretch}
        return (each for each in self.reference.layers if each not in reached and each.results and each.reads_inputs)
