"""Chooses what to do about each layer that costs too much accuracy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import fx

from opwright.quant._graph import op_name
from opwright.quant._passes.measure import Cost
from opwright.quant._passes.place import Remedy

Remedies = Mapping[fx.Node, Remedy]
#: In decibels at the model's outputs. A linear layer below the first is remedied. Any layer below the second is, and is
#: left in float if it stays there. A convolution's remedy costs more, since it breaks a chain of int8 operators.
_GOOD, _BEARABLE = 30.0, 15.0
#: A remedy takes time, so it must gain this much.
_WORTHWHILE = 3.0
_WORDS: dict[Remedy, str] = {
    "smoothed": "its input's outliers were moved into its weights",
    "per_row": "each row of its input is quantized at run time",
    "float": "it costs too much accuracy",
}


def _least(node: fx.Node) -> float:
    return _GOOD if op_name(node) == "linear" else _BEARABLE


@dataclass
class Search:
    """A layer's cost is measured with right inputs, so it hardly depends on what is done about the others."""

    measure: Callable[[Remedies], Mapping[fx.Node, Cost]]
    #: The layers whose input has been observed, which a remedy needs.
    layers: Callable[[fx.Node], bool]
    remedies: dict[fx.Node, Remedy] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._measured: tuple[Remedies, Mapping[fx.Node, Cost]] = {}, self.measure({})
        self._plain = self._measured[1]

    @property
    def costs(self) -> Mapping[fx.Node, Cost]:
        if self._measured[0] != self.remedies:
            self._measured = dict(self.remedies), self.measure(self.remedies)
        return self._measured[1]

    def _ladder(self, node: fx.Node) -> list[Remedy]:
        if not self.layers(node):
            return ["float"]
        return ["smoothed", "per_row", "float"] if op_name(node) == "linear" else ["smoothed", "float"]

    def keep_accuracy(self) -> None:
        """Each costly layer gets the cheapest remedy that is enough, or else the best that is worth its time."""
        best = {node: cost.effect for node, cost in self._plain.items() if cost.effect < _least(node)}
        remedy: Remedy
        for remedy in ("smoothed", "per_row"):  # type: ignore[assignment]
            if trying := [node for node, effect in best.items() if effect < _GOOD and remedy in self._ladder(node)]:
                kept, self.remedies = self.remedies, self.remedies | dict.fromkeys(trying, remedy)
                gains = {node: self.costs[node].effect for node in trying}
                helped = {node: effect for node, effect in gains.items() if effect >= best[node] + _WORTHWHILE}
                self.remedies, best = kept | dict.fromkeys(helped, remedy), best | helped
        self.remedies |= {node: "float" for node, effect in best.items() if effect < _BEARABLE}

    def step_up(self) -> bool:
        """The next remedy for the layers that make up half of the noise. False if nothing rounds any more."""
        shares = sorted(
            ((10 ** (-max(cost.effect, -300) / 10), node) for node, cost in self.costs.items()),
            key=lambda pair: -pair[0],
        )
        left = sum(share for share, _ in shares) / 2
        for share, node in shares:
            ladder = self._ladder(node)
            self.remedies[node] = ladder[ladder.index(self.remedies[node]) + 1 if node in self.remedies else 0]
            if (left := left - share) < 0:
                break
        return bool(shares)

    def reason(self, node: fx.Node) -> str:
        before = f": plain int8 left {self._plain[node].effect:.1f} dB at the output" if node in self._plain else ""
        return _WORDS[self.remedies[node]] + before
