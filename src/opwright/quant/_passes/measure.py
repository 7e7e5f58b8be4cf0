"""What rounding costs: in each layer's own result, and in the model's outputs.

Each int8 step is given right inputs, so that it is blamed for its own error alone. The gradients of the outputs then
carry that error forward, which takes a few passes in all and not one for each layer.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from opwright.quant._graph import constants_of, op_name, program_of
from opwright.quant._ops.elementwise import DEQUANTIZE, QUANTIZE
from opwright.quant._passes.convert import Converted
from opwright.quant._passes.lower import Watch, directly, lower
from opwright.quant._passes.place import Placement
from opwright.quant._program import Program

Inputs = Mapping[str, Tensor]
#: How many random directions of the outputs are followed back.
_PROBES = 3
#: A last dimension this long may hold logits, which mean the same if all are shifted.
_LEAST_LOGITS = 8


class Cost(NamedTuple):
    """Ratios of signal to noise, in decibels."""

    own: float
    #: That of the model's outputs, if nothing else rounded. It is `own` if the outputs have no gradients.
    effect: float


def decibels(noise_share: float) -> float:
    return -10 * math.log10(noise_share) if 0 < noise_share < math.inf else math.inf if noise_share == 0 else -math.inf


def _share(noise: Tensor, signal: Tensor) -> float:
    error, size = (float(each.double().square().sum()) for each in (noise, signal))
    return error / size if size else math.inf if error else 0.0


def _centred(values: Tensor, like: Tensor) -> Tensor:
    """Without each row's mean, and with 0 wherever `like` is not finite, as a masked logit is."""
    finite = like.isfinite()
    values = values.where(finite, 0)
    if values.ndim == 0 or values.shape[-1] < _LEAST_LOGITS:
        return values
    return (values - values.sum(-1, keepdim=True) / finite.sum(-1, keepdim=True).clamp(min=1)).where(finite, 0)


def _is_judged(output: Any) -> bool:
    return isinstance(output, Tensor) and output.is_floating_point() and output.numel() > 0


def _run(program: Program, constants: Inputs, inputs: Inputs, watch: Watch | None = None) -> list[Any]:
    run = lower(program, constants, None if watch else directly)
    return run(*(inputs[name].clone() for name in program.inputs), watch=watch)


def _constants(graph: fx.Graph, converted: Converted) -> Inputs:
    """With new copies of whatever the model writes to."""
    state = constants_of(graph)
    return {name: state.get(name, tensor) for name, tensor in converted.constants.items()}


def agreement(graph: fx.Graph, converted: Converted, inputs: Inputs, judged: slice) -> float | None:
    """The signal-to-noise ratio of the worst of the `judged` outputs. None if none is a float tensor."""
    truths = _run(program_of(graph), constants_of(graph), inputs)[judged]
    answers = _run(converted.program, _constants(graph, converted), inputs)[judged]
    pairs = [(t, a) for t, a in zip(truths, answers, strict=True) if _is_judged(t) and t.shape == a.shape]
    return min((decibels(_share(_centred(a - t, t), _centred(t, t))) for t, a in pairs), default=None)


def _gradients(outputs: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[Sequence[Tensor | None]]:
    """Along random directions of the outputs, each in units of that output's own size."""
    generator = torch.Generator().manual_seed(0)
    sizes = [_centred(each.detach(), each).double().norm().clamp(min=1e-30).item() for each in outputs]
    for _ in range(_PROBES):
        signs = [torch.randint(2, each.shape, generator=generator, dtype=each.dtype) * 2 - 1 for each in outputs]
        directions = [_centred(sign, each) / size for sign, each, size in zip(signs, outputs, sizes, strict=True)]
        yield torch.autograd.grad(outputs, values, directions, retain_graph=True, allow_unused=True)


def _effects(
    outputs: Sequence[Any], truths: Mapping[fx.Node, Tensor], errors: Mapping[fx.Node, Tensor]
) -> dict[fx.Node, float]:
    """Each step's share of noise in the outputs. The errors of different positions are taken to be independent."""
    shares = dict.fromkeys(errors, 0.0)
    varying = [each for each in outputs if _is_judged(each) and each.requires_grad]
    # Some operators have no derivative.
    with suppress(RuntimeError, NotImplementedError):
        for gradients in _gradients(varying, [truths[node] for node in errors]) if varying and errors else ():
            for (node, error), gradient in zip(errors.items(), gradients, strict=True):
                if gradient is not None:
                    channels = 1 if op_name(node) == "convolution" or error.ndim > 3 else -1
                    shares[node] += float((gradient * error).nan_to_num(0).sum(channels).square().sum()) / _PROBES
        return shares if varying else {}
    return {}


def measure(
    graph: fx.Graph, placement: Placement, converted: Converted, inputs: Inputs, judged: slice
) -> dict[fx.Node, Cost]:
    nodes = {placement.absorbed.get(node, node).name: node for node, _ in converted.rounding.values()}
    truths: dict[fx.Node, Tensor] = {}
    errors: dict[fx.Node, Tensor] = {}

    def remember(name: str, value: Any) -> Any:
        if name in nodes:
            truths[nodes[name]] = value = value if value.requires_grad else value.detach().requires_grad_()
        return value

    def compare(name: str, value: Any) -> Any:
        if name not in converted.rounding:
            return value
        node, grid = converted.rounding[name]
        truth = truths[node].detach()
        errors[node] = (DEQUANTIZE(value, *grid) if grid else value) - truth
        return QUANTIZE(truth, *grid) if grid else truth

    with torch.enable_grad():
        outputs = _run(program_of(graph), constants_of(graph), inputs, remember)[judged]
    _run(converted.program, _constants(graph, converted), inputs, compare)
    own = {node: _share(error, truths[node].detach()) for node, error in errors.items()}
    effects = _effects(outputs, truths, errors)
    return {node: Cost(decibels(share), decibels(effects.get(node, share))) for node, share in own.items()}
