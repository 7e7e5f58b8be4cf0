"""What became of each layer."""

from collections import Counter
from collections.abc import Iterable

import torch

from opwright import kernels
from opwright.quant._errors import QuantizationError
from opwright.quant._module import Layer, QuantizedModule
from opwright.quant._ops.products import uses_onednn


class Report(str):
    """Text to print. `layers` has the same as data: each has a `name`, `op`, `int8`, `reason` and `snr`."""

    layers: tuple[Layer, ...]

    def __repr__(self) -> str:
        return str(self)


def _counted(layers: Iterable[Layer]) -> str:
    return ", ".join(f"{count} {op}" for op, count in Counter(layer.op for layer in layers).most_common()) or "nothing"


def _name(layer: Layer) -> str:
    name = layer.name or "(forward)"
    return name if name.isprintable() else ascii(name)


def _table(title: str, rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return ["", title, *lines] if rows else []


def report(module: torch.nn.Module) -> Report:
    """What is int8, what stayed float and why, and each int8 layer's signal-to-noise ratio, worst first."""
    if not isinstance(module, QuantizedModule):
        raise QuantizationError(f"report takes a quantized model, and this is {type(module).__name__}")
    measured = sorted((layer for layer in module._layers if layer.snr is not None), key=lambda layer: layer.snr or 0)
    others = [layer for layer in module._layers if layer.snr is None]
    exact, floats = ([layer for layer in others if layer.int8 == int8] for int8 in (True, False))
    portable = "the portable path, which is slow, because oneDNN's int8 operators are missing or switched off"
    lines = [
        f"int8:  {_counted([*measured, *exact])}",
        f"float: {_counted(floats)}",
        f"Convolution and linear run on {'oneDNN' if uses_onednn() else portable}.",
        *["The other int8 operators run on the slow path, without the C++ kernels."] * (kernels.load() is None),
        *_table("Stayed float", [(_name(layer), layer.op, layer.reason) for layer in floats]),
        *_table("Signal to noise, worst first", [(f"{each.snr:5.1f} dB", _name(each), each.op) for each in measured]),
        *_table("Also int8", [(_name(layer), layer.op, layer.reason) for layer in exact]),
    ]
    text = Report("\n".join(lines))
    text.layers = (*measured, *exact, *floats)
    return text
