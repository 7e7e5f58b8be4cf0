"""What became of each layer."""

from collections import Counter
from collections.abc import Iterable, Sequence

import torch

from opwright import kernels
from opwright.quant._accuracy import FOR_UNSEEN_TOKENS
from opwright.quant._errors import QuantizationError
from opwright.quant._module import Agreement, Layer, QuantizedModule
from opwright.quant._ops.products import uses_kernel, uses_onednn


class Report(str):
    """Text to print. `layers` has the same as data: each has a `name`, `op`, `int8`, `reason`, `snr` and
    `effect`. `agreement` is the signal-to-noise ratio of the whole model's outputs, in decibels. For a language
    model, `same_token` and `perplexity_ratio` compare its predictions with float32's.
    """

    layers: tuple[Layer, ...]
    agreement: float | None
    same_token: float | None
    perplexity_ratio: float | None

    def __repr__(self) -> str:
        return str(self)


def _counted(layers: Iterable[Layer]) -> str:
    return ", ".join(f"{count} {op}" for op, count in Counter(layer.op for layer in layers).most_common()) or "nothing"


def _name(layer: Layer) -> str:
    name = layer.name or "(forward)"
    return name if name.isprintable() else ascii(name)


def _table(title: str, rows: Sequence[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return ["", title, *lines] if rows else []


def _agreement_lines(found: Agreement) -> list[str]:
    where = "a batch that did not set the grids" if found.held_out else "the only batch, which also set the grids"
    lines = [] if found.snr is None else [f"The outputs agree with float32's to {found.snr:.1f} dB on {where}."]
    if found.same_token is not None and found.perplexity_ratio is not None:
        lines.append(
            f"There the next token is float32's {found.same_token:.1%} of the time, and on text that float32 would"
            f" write the perplexity is {found.perplexity_ratio:.3f} times float32's."
        )
    if found.score is not None and found.float_score is not None:
        lines.append(f"The metric is {found.score:.6g}, and {found.float_score:.6g} in float32.")
    return lines


def _changes(layers: Sequence[Layer]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    if count := sum(each.reason == FOR_UNSEEN_TOKENS for each in layers):
        rows.append((f"{count} in all", "linear", FOR_UNSEEN_TOKENS))
    return rows + [(_name(each), each.op, each.reason) for each in layers if each.reason not in ("", FOR_UNSEEN_TOKENS)]


def _products() -> str:
    if uses_kernel():
        return "opwright's own kernel, and on oneDNN where that is faster" if uses_onednn() else "opwright's own kernel"
    if uses_onednn():
        return "oneDNN"
    return "the portable path, which is slow, because oneDNN's int8 operators are missing or switched off"


def _decibels(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:5.1f} dB"


def report(module: torch.nn.Module) -> Report:
    """How close the model is to float32, what was done to keep it so, and which layers cost the most accuracy."""
    if not isinstance(module, QuantizedModule):
        raise QuantizationError(f"report takes a quantized model, and this is {type(module).__name__}")
    measured = [layer for layer in module._layers if layer.snr is not None]
    # A file of version 1 has no effects.
    measured.sort(key=lambda layer: (layer.snr if layer.effect is None else layer.effect) or 0)
    others = [layer for layer in module._layers if layer.snr is None]
    exact, floats = ([layer for layer in others if layer.int8 == int8] for int8 in (True, False))
    ranking = [(_decibels(each.effect), _decibels(each.snr), _name(each), each.op) for each in measured]
    if ranking:
        ranking.insert(0, ("outputs", "own", "layer", ""))
    lines = [
        *_agreement_lines(module._agreement),
        f"int8:  {_counted([*measured, *exact])}",
        f"float: {_counted(floats)}",
        f"Convolution and linear run on {_products()}.",
    ]
    if kernels.load() is None:
        lines.append("The other int8 operators run on the slow path, without the C++ kernels.")
    lines += [
        *_table("Changed to keep accuracy", _changes(measured)),
        *_table("Signal to noise, worst first", ranking),
        *_table("Stayed float", [(_name(layer), layer.op, layer.reason) for layer in floats]),
        *_table("Also int8", [(_name(layer), layer.op, layer.reason) for layer in exact]),
    ]
    text = Report("\n".join(lines))
    text.layers, text.agreement = (*measured, *exact, *floats), module._agreement.snr
    text.same_token, text.perplexity_ratio = module._agreement.same_token, module._agreement.perplexity_ratio
    return text
