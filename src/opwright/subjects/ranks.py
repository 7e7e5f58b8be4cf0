"""The example's elements with one dimension more or fewer."""

from collections.abc import Iterator, Mapping

from opwright.subjects.probing import Probe
from opwright.subjects.slots import Extent, Slot

#: By position, for the tensors that change.
Shapes = Mapping[int, tuple[int, ...]]


def _dims(extent: Extent | None) -> dict[int, int]:
    """Where each tensor has it. It is empty unless that is all there is to the extent."""
    if extent is None or extent.ratios or extent.surpluses:
        return {}
    dims = {slot.position: slot.dim for slot in extent.slots if slot.kind == "tensor"}
    return dims if len(dims) == sum(slot.kind != "init" for slot in extent.slots) else {}


def _split(probe: Probe, extent: Extent | None) -> Shapes:
    size = extent.size if extent else 0
    first = next((each for each in (4, 2, 3, 5, 7) if not size % each and size > each), 1)
    shapes = {k: (probe.shape(k, {}), dim) for k, dim in _dims(extent).items()}
    return {k: (*shape[:dim], first, size // first, *shape[dim + 1 :]) for k, (shape, dim) in shapes.items()}


def _merged(probe: Probe, first: Extent | None, second: Extent | None) -> Shapes:
    dims = _dims(first)
    if not dims or {k: dim + 1 for k, dim in dims.items()} != _dims(second):
        return {}
    shapes = {k: (probe.shape(k, {}), dim) for k, dim in dims.items()}
    return {k: (*shape[:dim], shape[dim] * shape[dim + 1], *shape[dim + 2 :]) for k, (shape, dim) in shapes.items()}


def other_ranks(probe: Probe, extents: Mapping[str, Extent]) -> Iterator[tuple[str, Shapes]]:
    """Those that the reference accepts, each labelled with the shape of the first tensor of the highest rank."""
    leader = max(probe.tensors, key=lambda k: probe.tensors[k].ndim, default=None)
    if leader is None or not (rank := probe.tensors[leader].ndim) or not probe.tensors[leader].numel():
        return
    by_slot = {slot: extent for extent in extents.values() for slot in extent.slots}
    along = [by_slot.get(Slot("tensor", leader, dim)) for dim in range(rank)]
    options = [_split(probe, along[0]), _split(probe, along[-1])]
    if rank > 2:
        options += [_merged(probe, *along[:2]), _merged(probe, *along[-2:])]
    for shapes in filter(None, options):
        found = probe.ask({}, {k: probe.tensors[k].reshape(shape) for k, shape in shapes.items()})
        if found and found.is_finite:
            yield "x".join(map(str, shapes[leader])), shapes
