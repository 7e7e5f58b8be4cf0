"""Chooses what to do about the layers, so that the whole model keeps its accuracy."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from torch import fx

from opwright.quant._graph import op_name
from opwright.quant._passes.measure import Closeness, Cost
from opwright.quant._passes.place import Remedy

Remedies = Mapping[fx.Node, Remedy]
#: In decibels at the model's outputs, for all layers together. Below the first, linear layers are remedied. Below the
#: second any layer is, or is left in float. A convolution's remedy costs more: it breaks a chain of int8 operators.
_GOOD, _BEARABLE = 30.0, 15.0
#: A language model's perplexity may be this many times float32's. Text unlike the calibration's adds to that.
_BEARABLE_PERPLEXITY = 1.04
#: A remedy takes time, so it must gain this much.
_WORTHWHILE = 3.0
#: From the cheapest remedy to the dearest.
_WORDS: dict[Remedy, str] = {
    "smoothed": "its input's outliers were moved into its weights",
    "per_row": "each row of its input is quantized at run time",
    "centred_rows": "its input is centred, and each row of that is quantized at run time",
    "float": "it costs too much accuracy",
}
FOR_UNSEEN_TOKENS = f"{_WORDS['per_row']}, since a token that calibration never saw could overflow a fixed grid"


def _share(effect: float) -> float:
    return 10 ** (-max(effect, -300) / 10)


def _costliest(effects: Mapping[fx.Node, float], allowed: float) -> list[fx.Node]:
    """The fewest layers without which the others' shares of noise add up to no more than is allowed."""
    ranked, kept = sorted(effects, key=lambda node: -effects[node]), 0.0
    return [node for node in ranked if (kept := kept + _share(effects[node])) > allowed]


def is_bearable(closeness: Closeness) -> bool:
    if closeness.perplexity_ratio is not None and not closeness.perplexity_ratio <= _BEARABLE_PERPLEXITY:
        return False
    return closeness.snr is None or closeness.snr >= _BEARABLE


@dataclass
class Search:
    """A layer's cost is measured with right inputs, so it hardly depends on what is done about the others."""

    measure: Callable[[Remedies], Mapping[fx.Node, Cost]]
    #: The layers whose input has been observed, which a remedy needs.
    layers: Callable[[fx.Node], bool]
    #: These are quantized by rows from the start, whatever they cost.
    by_rows: Iterable[fx.Node] = ()
    remedies: dict[fx.Node, Remedy] = field(init=False)

    def __post_init__(self) -> None:
        self.remedies = dict.fromkeys(filter(self.layers, self.by_rows), "per_row")
        self._at_first = dict(self.remedies)
        self._measured: tuple[Remedies, Mapping[fx.Node, Cost]] = self._at_first, self.measure(self._at_first)
        self._first_costs = self._measured[1]

    @property
    def costs(self) -> Mapping[fx.Node, Cost]:
        if self._measured[0] != self.remedies:
            self._measured = dict(self.remedies), self.measure(self.remedies)
        return self._measured[1]

    def _ladder(self, node: fx.Node) -> list[Remedy]:
        """The remedies that are left to try, the cheapest first."""
        if not self.layers(node):
            return ["float"]
        ladder: list[Remedy] = list(_WORDS) if op_name(node) == "linear" else ["smoothed", "float"]
        return ladder[ladder.index(self.remedies[node]) + 1 :] if node in self.remedies else ladder

    def keep_accuracy(self) -> None:
        """The layers that put the whole model over its budget get the best remedy that is worth its time."""
        best = {node: cost.effect for node, cost in self.costs.items()}
        for remedy in list(_WORDS)[:-1]:
            linear = [node for node in _costliest(best, _share(_GOOD)) if op_name(node) == "linear"]
            trying = [node for node in (*linear, *_costliest(best, _share(_BEARABLE))) if remedy in self._ladder(node)]
            if trying:
                kept, self.remedies = self.remedies, self.remedies | dict.fromkeys(trying, remedy)
                gains = {node: self.costs[node].effect for node in trying}
                helped = {node: effect for node, effect in gains.items() if effect >= best[node] + _WORTHWHILE}
                self.remedies, best = kept | dict.fromkeys(helped, remedy), best | helped
        self.remedies |= {node: "float" for node, effect in best.items() if effect < _BEARABLE}

    def step_up(self, part: float) -> bool:
        """The next remedy for the layers that make up this part of the noise. False if nothing rounds any more."""
        effects = {node: cost.effect for node, cost in self.costs.items()}
        # A layer with no measured cost has its turn last.
        for node in _costliest(effects, (1 - part) * sum(map(_share, effects.values()))) or effects:
            self.remedies[node] = self._ladder(node)[0]
        return bool(effects)

    def reason(self, node: fx.Node) -> str:
        if self.remedies[node] == self._at_first.get(node):
            return FOR_UNSEEN_TOKENS
        if node not in self._first_costs:
            return _WORDS[self.remedies[node]]
        how = "int8 by rows" if node in self._at_first else "plain int8"
        return f"{_WORDS[self.remedies[node]]}: {how} left {self._first_costs[node].effect:.1f} dB at the output"
