"""Watches the float model's activations, and chooses the grid of each that becomes bytes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, fx

from opwright._torch.export import named_arguments
from opwright.quant._graph import example, is_float32, op_name
from opwright.quant._passes.compensate import Scatter
from opwright.quant._passes.place import Placement, activations_of
from opwright.quant._passes.simplify import per_dimension


class Grid(NamedTuple):
    """A byte q stands for (q - zero_point) * scale."""

    scale: float
    zero_point: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Grid":
        """0 is always on the grid, so that padding and ReLU are exact."""
        low, high = min(low, 0.0), max(high, 0.0)
        # An activation that was only ever 0 suits any scale. A small one keeps it under any ReLU6.
        scale = max((high - low) / 255, 2.0**-40)
        return cls(scale, round(-low / scale))


class MinMax:
    """The whole range that was seen."""

    def __init__(self, low: float = math.inf, high: float = -math.inf) -> None:
        self.low, self.high = low, high

    def with_values(self, values: Tensor, low: float, high: float) -> "MinMax":
        """A new observer, so that a batch that turns out to be bad leaves no trace."""
        return MinMax(min(self.low, low), max(self.high, high))

    def grid(self) -> Grid:
        return Grid.covering(self.low, self.high)


class Percentile(MinMax):
    """The range stops at twice the size beyond which only one value in 10,000 lies, on each side."""

    _RARE, _MARGIN = 1e-4, 2.0
    #: A bin is the top bits of a float32: its sign, its exponent and four more. So bins never need rescaling.
    _SHIFT = 19
    _BINS = 2 ** (32 - _SHIFT)

    def __init__(self, low: float = math.inf, high: float = -math.inf, counts: Tensor | int = 0) -> None:
        super().__init__(low, high)
        self.counts = counts

    def with_values(self, values: Tensor, low: float, high: float) -> "Percentile":
        bins = (values.reshape(-1).view(torch.int32) >> self._SHIFT) & (self._BINS - 1)
        return Percentile(min(self.low, low), max(self.high, high), self.counts + bins.bincount(minlength=self._BINS))

    def _limit(self, counts: Tensor) -> float:
        """Zeros do not count, or the few active units of a sparse layer would all be outliers."""
        from_top = counts[1:].flip(0).cumsum(0)
        total = int(from_top[-1])
        if total * self._RARE < 0.01:
            return math.inf
        top_edge = len(counts) - int((from_top <= math.ceil(total * self._RARE)).sum())
        return self._MARGIN * torch.tensor(top_edge << self._SHIFT, dtype=torch.int32).view(torch.float32).item()

    def grid(self) -> Grid:
        if isinstance(self.counts, int):
            return super().grid()
        positive, negative = self.counts.chunk(2)
        return Grid.covering(max(self.low, -self._limit(negative)), min(self.high, self._limit(positive)))


OBSERVERS = {"minmax": MinMax, "percentile": Percentile}


def shares_weight(layer: fx.Node) -> bool:
    """Such layers share its bytes too, which then cannot be made to suit one of them."""
    return sum(op_name(user) == op_name(layer) for user in named_arguments(layer)["weight"].users) > 1


class Channels(NamedTuple):
    """The mean and the range of each channel of a layer's input, and how the inputs of a sum vary together."""

    dim: int
    sums: Tensor | None = None
    seen: int = 0
    low: Tensor | None = None
    high: Tensor | None = None
    #: As `Scatter.of` takes it. It is None for a layer whose weights are rounded to nearest.
    window: Sequence[tuple[int, int, int]] | None = None
    scatter: Scatter | None = None

    @classmethod
    def before_any(cls, layer: fx.Node) -> "Channels":
        given, dim = named_arguments(layer), -1 if op_name(layer) == "linear" else 1
        if shares_weight(layer) or given.get("groups", 1) > 1:
            return cls(dim)
        kernel = example(given["weight"]).shape[2:]
        options = (per_dimension(given[name], len(kernel)) for name in ("padding", "dilation"))
        return cls(dim, window=list(zip(kernel, *options, strict=True)) if kernel else [])

    def with_values(self, values: Tensor, grid: Grid) -> "Channels":
        # An outlier that the grid leaves out must not count here either.
        values = values.clamp(-grid.zero_point * grid.scale, (255 - grid.zero_point) * grid.scale)
        rows = values.movedim(self.dim, 0).unsqueeze(-1)
        others = tuple(range(1, rows.ndim))
        sums, low, high = rows.sum(others).double(), rows.amin(others), rows.amax(others)
        if self.sums is not None and self.low is not None and self.high is not None:
            sums, low, high = sums + self.sums, low.minimum(self.low), high.maximum(self.high)
        scatter = None if self.window is None else Scatter.of(values, self.window).plus(self.scatter)
        return Channels(self.dim, sums, self.seen + values.numel() // len(rows), low, high, self.window, scatter)

    def grid(self) -> Grid:
        assert self.low is not None and self.high is not None
        return Grid.covering(float(self.low.min()), float(self.high.max()))

    def scaled(self, factors: Tensor) -> "Channels":
        """Those of the input with each channel times its factor, which is positive."""
        if self.sums is None or self.low is None or self.high is None:
            return self
        taps = math.prod(size for size, _, _ in self.window or ())
        scatter = self.scatter and self.scatter.scaled(factors.repeat_interleave(taps))
        return self._replace(
            sums=self.sums * factors, low=self.low * factors, high=self.high * factors, scatter=scatter
        )

    def mean_output(self, weight: Tensor) -> Tensor:
        """What a layer with these weights and no bias gives on average. Padding is not allowed for."""
        outputs, members = weight.shape[:2]
        if self.sums is None:
            return torch.zeros(outputs)
        by_group = (self.sums / self.seen).float().view(-1, members, 1)
        per_channel = weight.flatten(2).sum(-1, dtype=torch.float32) if weight.ndim > 2 else weight.float()
        return (per_channel.unflatten(0, (len(by_group), -1)) @ by_group).view(outputs)


class Observations(NamedTuple):
    """What calibration has seen so far."""

    ranges: Mapping[fx.Node, MinMax]
    #: Of each layer's input.
    channels: Mapping[fx.Node, Channels]
    #: Of each value whose channels may be equalized.
    images: Mapping[fx.Node, Channels]

    @classmethod
    def before_any(cls, placement: Placement, observer: type[MinMax], images: set[fx.Node]) -> "Observations":
        """Every value that may get a grid of its own, whichever layers are later taken out of int8."""
        nodes: set[fx.Node] = set()
        for node in placement.int8:
            nodes.update(each for each in activations_of(node) if each not in placement.absorbed)
            nodes.add(placement.absorbed.get(node, node))
        layers = [node for node, kind in placement.int8.items() if kind == "layer"]
        ranges = {node: observer() for node in nodes if is_float32(node)}
        return cls(
            ranges,
            {node: Channels.before_any(node) for node in layers},
            {node: Channels(1) for node in ranges if node in images},
        )
