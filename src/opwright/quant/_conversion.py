"""`convert`: from a calibrated model to an int8 one that is accurate enough."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, fx

from opwright.quant._accuracy import Remedies, Search, is_bearable
from opwright.quant._errors import QuantizationError
from opwright.quant._graph import constants_of, example, layer_of, looks_up_tokens, op_name, program_of
from opwright.quant._module import Agreement, Layer, QuantizedModule
from opwright.quant._passes import convert as converting
from opwright.quant._passes.fold import FOLDED
from opwright.quant._passes.measure import Closeness, Cost, Meter, closeness
from opwright.quant._passes.observe import Observations
from opwright.quant._passes.place import Placement
from opwright.quant._prepared import Prepared

Metric = Callable[[torch.nn.Module], float]
#: Outputs with a lower signal-to-noise ratio than this, in decibels, earn a warning.
_ALARMING = 10.0


def check_metric(keep_accuracy: bool, metric: Metric | None, budget: float | None) -> None:
    if (metric is None) != (budget is None):
        raise QuantizationError("`metric` and `budget` go together: a score for a model, and how far it may fall")
    if metric is not None and not (callable(metric) and isinstance(budget, (int, float)) and budget >= 0):
        raise QuantizationError(f"`metric` is a function of a model, and `budget` a number from 0 up, not {budget!r}")
    if metric is not None and not keep_accuracy:
        raise QuantizationError("a `metric` asks to keep accuracy, so it cannot go with keep_accuracy=False")


def convert(
    prepared: torch.nn.Module, *, keep_accuracy: bool = True, metric: Metric | None = None, budget: float | None = None
) -> torch.nn.Module:
    """The int8 model for what `prepared` has seen so far. Calibration can go on afterwards.

    The options are those of `quantize`.
    """
    if not isinstance(prepared, Prepared):
        raise QuantizationError(f"convert takes what `prepare` returned, and this is {type(prepared).__name__}")
    if not prepared.batches:
        raise QuantizationError("the prepared model has seen no batches. Call it on typical inputs first")
    check_metric(keep_accuracy, metric, budget)
    with torch.inference_mode(False), torch.no_grad():
        search = _search(prepared, keep_accuracy)
        scores = _meet_budget(prepared, search, metric, budget or 0) if metric else Agreement()
        if keep_accuracy and not metric:
            search.keep_accuracy()
            # Costs only estimate what the layers do together, so the model itself has the last word.
            while not is_bearable(_closeness(prepared, search, prepared.seen)) and search.step_up(1 / 4):
                pass
        held_out = prepared.batches > 1
        measured = _closeness(prepared, search, prepared.seen_before if held_out else prepared.seen)
        found = replace(scores, **measured._asdict(), held_out=held_out)
        module = _module(prepared, search, found)
    if not metric and found.snr is not None and found.snr < _ALARMING:
        warnings.warn(
            f"the quantized model's outputs are far from float32's, at {found.snr:.1f} dB of signal to noise. Calibrate"
            " on more batches, or give `metric` and `budget`. `report` ranks the layers.",
            RuntimeWarning,
            stacklevel=2,
        )
    return module


def _search(prepared: Prepared, keep_accuracy: bool) -> Search:
    captured, seen = prepared.captured, prepared.seen
    meter = Meter(captured.graph, prepared.sample_of(prepared.first), captured.judged)

    def costs(remedies: Remedies) -> dict[fx.Node, Cost]:
        placement = prepared.place(remedies)
        return meter.costs(placement, converting.convert(captured.graph, placement, seen))

    # A vocabulary is too large for calibration to cover, and one rare token can be a hundred times the others.
    by_rows = [node for node in seen.channels if op_name(node) == "linear"]
    is_open = keep_accuracy and looks_up_tokens(captured.graph)
    return Search(
        costs, lambda node: node in seen.channels and seen.channels[node].seen > 0, by_rows if is_open else ()
    )


def _score(metric: Metric, model: torch.nn.Module) -> float:
    score = metric(model)
    try:
        return float(score)
    except (TypeError, ValueError, RuntimeError):
        raise QuantizationError(f"`metric` must return one number, and gave a {type(score).__name__}") from None


def _meet_budget(prepared: Prepared, search: Search, metric: Metric, budget: float) -> Agreement:
    captured = prepared.captured
    unquantized = QuantizedModule(
        program_of(captured.graph), constants_of(captured.graph), captured.signature, [], captured.source
    )
    if not math.isfinite(best := _score(metric, unquantized)):
        raise QuantizationError(f"`metric` gives {best} for the float model")
    # NaN is below any budget.
    while not (score := _score(metric, _module(prepared, search, Agreement()))) >= best - budget:
        if not search.step_up(1 / 2):
            break
    return Agreement(float_score=best, score=score)


def _closeness(prepared: Prepared, search: Search, seen: Observations) -> Closeness:
    """On the latest batch, with the grids that `seen` sets."""
    captured, sample = prepared.captured, prepared.sample_of(prepared.latest)
    remedies = {node: each for node, each in search.remedies.items() if each == "float" or seen.channels[node].seen}
    converted = converting.convert(captured.graph, prepared.place(remedies), seen)
    mask = sample[captured.signature.arguments["attention_mask"].name] if captured.source.cache else None
    return closeness(captured.graph, converted, sample, captured.judged, mask)


def _module(prepared: Prepared, search: Search, found: Agreement) -> QuantizedModule:
    captured, placement = prepared.captured, prepared.place(dict(search.remedies))
    converted = converting.convert(captured.graph, placement, prepared.seen)
    layers = _layers(captured.graph, placement, search)
    return QuantizedModule(converted.program, converted.constants, captured.signature, layers, captured.source, found)


def _layers(graph: fx.Graph, placement: Placement, search: Search) -> list[Layer]:
    absorbers = {relu: node for node, relu in placement.absorbed.items()}
    layers = []
    for node in graph.nodes:
        name, op = layer_of(node), op_name(node) or str(node.target)
        if node in placement.remedies:
            cost = search.costs.get(node, ())
            layers.append(
                Layer(name, "batch_norm" if "batch_norm" in op else op, bool(cost), search.reason(node), *cost)
            )
        elif placement.int8.get(node) == "relu":
            merged = f"absorbed by {op_name(absorbers[node])}" if node in absorbers else ""
            layers.append(Layer(name, "relu" if node.args[2] is None else "relu6", True, merged))
        elif node in placement.tables or placement.int8.get(node, "shape") != "shape":
            layers.append(Layer(name, op, True, "", *search.costs.get(node, ())))
        elif node in placement.reasons and _gives_floats(node):
            spelt = (
                "batch_norm" if "batch_norm" in op else "relu" if op == "clamp" and node.args[1:] == (0, None) else op
            )
            layers.append(Layer(name, spelt, False, placement.reasons[node]))
        for norm in node.meta.get(FOLDED, ()):
            layers.append(
                Layer(norm, "batch_norm", node in placement.int8 or node in search.costs, f"folded into {op}")
            )
    return layers


def _gives_floats(node: fx.Node) -> bool:
    values = example(node) if isinstance(example(node), (list, tuple)) else [example(node)]
    return any(isinstance(value, Tensor) and value.is_floating_point() for value in values)
