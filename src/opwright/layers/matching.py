"""Which of a candidate's values stands for each result of a reference's layers. Values decide, and then names."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache

import torch

from opwright.layers.dividing import Spot
from opwright.layers.reference import Reference
from opwright.layers.tracing import Key, Trace

_SAMPLE = 2048
#: A value further off than this is taken for another one. One that is only scaled counts as at least this far.
_FURTHEST, _IF_SCALED = 0.5, 0.3
#: With an error of no more than this, a result is as good as float32 can make it.
_EXACT = 2e-6
#: A difference that is so many times the answer's has been undone on the way.
_UNDONE = 3.0


@lru_cache(64)
def _places(count: int) -> torch.Tensor:
    return torch.randint(count, (_SAMPLE,), generator=torch.Generator().manual_seed(0))


def _sketch(values: torch.Tensor) -> torch.Tensor:
    """A sample of its elements, whatever its shape."""
    flat = values.reshape(-1)
    return (
        (flat[_places(len(flat))] if len(flat) > _SAMPLE else flat)
        .double()
        .nan_to_num(0, 1e30, -1e30)
        .clamp(-1e30, 1e30)
    )


def _distances(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    """Sums of absolute differences, in which a few outliers do not make unlike tensors look alike."""
    sizes = [each.abs().sum(1, keepdim=True).clamp(min=1e-300) for each in (ours, theirs)]
    if_scaled = torch.cdist(ours / sizes[0], theirs / sizes[1], 1)
    return torch.minimum(torch.cdist(ours, theirs, 1) / sizes[0], _IF_SCALED + if_scaled)


@dataclass
class Matching:
    keys: dict[Spot, Key] = field(default_factory=dict)
    #: Each one's relative error in a run of the whole, in which it inherits those of earlier layers.
    errors: dict[Spot, float] = field(default_factory=dict)


def _by_values(reference: Reference, sketches: dict[int, dict[Key, torch.Tensor]], found: Matching) -> None:
    """Each of the candidate's values belongs to the result that it is nearest to, which takes the best of those."""
    spots: defaultdict[int, list[Spot]] = defaultdict(list)
    for spot, values in reference.values.items():
        spots[values.numel()].append(spot)
    for count in spots.keys() & sketches.keys():
        ours = torch.stack([_sketch(reference.values[spot]) for spot in spots[count]])
        nearest, rows = _distances(ours, torch.stack(list(sketches[count].values()))).min(0)
        for key, distance, row in zip(sketches[count], nearest.tolist(), rows.tolist(), strict=True):
            if distance < found.errors.get(spot := spots[count][row], _FURTHEST):
                found.keys[spot], found.errors[spot] = key, distance


def _drop_chance_matches(reference: Reference, found: Matching) -> None:
    """A result that the candidate never makes may be like another. Then what reads it is exact all the same."""
    for layer in reference.layers:
        error = max((found.errors.get(spot, math.inf) for spot in layer.results), default=math.inf)
        if error < _EXACT and len(layer.sources) == 1:
            for spot in (each for each in layer.sources[0].results if found.errors.get(each, 0) > 1000 * _EXACT):
                del found.keys[spot], found.errors[spot]


def _drop_rescaled(reference: Reference, found: Matching) -> None:
    """A quantizer may scale a layer's channels and undo that in the next. Those are then judged as one stretch."""
    last = max((found.errors.get(spot, math.inf) for spot in reference.layers[-1].results), default=math.inf)
    for spot in [spot for spot, error in found.errors.items() if error > _UNDONE * last]:
        del found.keys[spot], found.errors[spot]


def match(reference: Reference, trace: Trace) -> Matching:
    found, sketches = Matching(), defaultdict[int, dict[Key, torch.Tensor]](dict)
    counts = {values.numel() for values in reference.values.values()}

    def keep(key: Key, values: torch.Tensor) -> None:
        if values.is_floating_point() and values.numel() in counts:
            sketches[values.numel()][key] = _sketch(values).clone()

    trace.run(keep, {})
    _by_values(reference, sketches, found)
    _drop_chance_matches(reference, found)
    if reference.stored_as == torch.int8:
        _drop_rescaled(reference, found)
    taken = set(found.keys.values())
    for spot, layer in reference.owners.items():
        key = trace.named.get(layer.name_of(spot))
        if spot not in found.keys and key not in taken and key in sketches[reference.values[spot].numel()]:
            found.keys[spot], found.errors[spot] = key, math.inf
    return found
