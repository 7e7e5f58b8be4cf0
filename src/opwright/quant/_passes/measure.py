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
_PROBES = 2
#: A last dimension this long may hold logits, which mean the same if all are shifted.
_LEAST_LOGITS = 8


class Cost(NamedTuple):
    """Ratios of signal to noise, in decibels."""

    own: float
    #: That of the model's outputs, if nothing else rounded. It is `own` if the outputs have no gradients.
    effect: float


class Closeness(NamedTuple):
    """That of a whole model to float32, as in `Agreement`. `snr` is None if no output is a float tensor."""

    snr: float | None
    same_token: float | None = None
    perplexity_ratio: float | None = None


def decibels(noise_share: float) -> float:
    return -10 * math.log10(noise_share) if 0 < noise_share < math.inf else math.inf if noise_share == 0 else -math.inf


def _size(values: Tensor) -> float:
    """The sum of squares. Rows are summed apart, so that float32 is accurate enough."""
    return float(torch.linalg.vector_norm(torch.atleast_1d(values), dim=-1).double().square().sum())


def _share(noise: Tensor, signal: Tensor) -> float:
    error, size = _size(noise), _size(signal)
    return error / size if size else math.inf if error else 0.0


def _centred(values: Tensor, like: Tensor) -> Tensor:
    """Without each row's mean, and with 0 wherever `like` is not finite, as a masked logit is."""
    has_logits = values.ndim > 0 and values.shape[-1] >= _LEAST_LOGITS
    if all(end.isfinite() for end in like.aminmax()):
        return values - values.mean(-1, keepdim=True) if has_logits else values
    finite = like.isfinite()
    values = values.where(finite, 0)
    means = values.sum(-1, keepdim=True) / finite.sum(-1, keepdim=True).clamp(min=1) if has_logits else 0
    return (values - means).where(finite, 0)


def _is_judged(output: Any) -> bool:
    return isinstance(output, Tensor) and output.is_floating_point() and output.numel() > 0


def _run(program: Program, constants: Inputs, inputs: Inputs, watch: Watch | None = None) -> list[Any]:
    run = lower(program, constants, None if watch else directly)
    return run(*(inputs[name].clone() for name in program.inputs), watch=watch)


def _constants(graph: fx.Graph, converted: Converted) -> Inputs:
    """With new copies of whatever the model writes to."""
    state = constants_of(graph)
    return {name: state.get(name, tensor) for name, tensor in converted.constants.items()}


def closeness(
    graph: fx.Graph, converted: Converted, inputs: Inputs, judged: slice, token_mask: Tensor | None
) -> Closeness:
    """On the `judged` outputs. With a `token_mask`, the first holds a language model's logits."""
    truths = _run(program_of(graph), constants_of(graph), inputs)[judged]
    answers = _run(converted.program, _constants(graph, converted), inputs)[judged]
    if token_mask is not None and (real := token_mask[:, -truths[0].shape[1] :].bool()).any():
        truths, answers = [truths[0][real]], [answers[0][real]]
    pairs = [(t, a) for t, a in zip(truths, answers, strict=True) if _is_judged(t) and t.shape == a.shape]
    snr = min((decibels(_share(_centred(a - t, t), _centred(t, t))) for t, a in pairs), default=None)
    if token_mask is None:
        return Closeness(snr)
    truth, answer = truths[0].log_softmax(-1), answers[0].log_softmax(-1)
    # The Kullback-Leibler divergence is what the mean loss rises by, on text that is drawn from the truth.
    divergence = (truth.exp() * (truth - answer)).where(truth.isfinite(), 0).sum(-1).mean()
    return Closeness(snr, float((truth.argmax(-1) == answer.argmax(-1)).float().mean()), float(divergence.exp()))


def _gradients(outputs: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[Sequence[Tensor | None]]:
    """Along random directions of the outputs, each in units of that output's own size."""
    generator, plain = torch.Generator().manual_seed(0), [each.detach() for each in outputs]
    sizes = [math.sqrt(_size(_centred(each, each))) or 1.0 for each in plain]
    for _ in range(_PROBES):
        # Uniform numbers from minus to plus the square root of 3 have a variance of 1.
        ends = (math.sqrt(3) / size for size in sizes)
        noise = (
            torch.empty_like(each).uniform_(-end, end, generator=generator)
            for each, end in zip(plain, ends, strict=True)
        )
        directions = list(map(_centred, noise, plain))
        yield torch.autograd.grad(outputs, values, directions, retain_graph=True, allow_unused=True)


class Meter:
    """Measures several conversions of one graph on the same inputs, and runs the float model for them only once."""

    def __init__(self, graph: fx.Graph, inputs: Inputs, judged: slice) -> None:
        self._graph, self._inputs, self._judged = graph, inputs, judged
        self._truths: dict[str, Tensor] = {}
        #: Each value's gradient for each probe. It is empty if the outputs have no gradients.
        self._gradients: dict[str, Sequence[Tensor | None]] = {}

    def _follow(self, names: set[str]) -> None:
        truths: dict[str, Tensor] = {}
        self._truths, self._gradients = {}, {}

        def remember(name: str, value: Any) -> Any:
            if name in names:
                truths[name] = value = value if value.requires_grad else value.detach().requires_grad_()
            return value

        with torch.enable_grad():
            outputs = _run(program_of(self._graph), constants_of(self._graph), self._inputs, remember)[self._judged]
        self._truths = {name: value.detach() for name, value in truths.items()}
        if varying := [each for each in outputs if _is_judged(each) and each.requires_grad]:
            # Some operators have no derivative.
            with suppress(RuntimeError, NotImplementedError):
                by_value = zip(*_gradients(varying, list(truths.values())), strict=True)
                self._gradients = dict(zip(truths, by_value, strict=True))

    def _cost(self, node: fx.Node, name: str, error: Tensor) -> Cost:
        """The errors of different positions are taken to be independent, and those of one position's channels not."""
        share = own = _share(error, self._truths[name])
        if name in self._gradients:
            channels = 1 if op_name(node) == "convolution" or error.ndim > 3 else -1
            sums = (
                torch.linalg.vecdot(each, error, dim=channels) for each in self._gradients[name] if each is not None
            )
            share = sum(_size(each.nan_to_num(0)) for each in sums) / _PROBES
        return Cost(decibels(own), decibels(share))

    def costs(self, placement: Placement, converted: Converted) -> dict[fx.Node, Cost]:
        names = {node: placement.absorbed.get(node, node).name for node, _ in converted.rounding.values()}
        if not self._truths.keys() >= set(names.values()):
            self._follow({*self._truths, *names.values()})
        costs: dict[fx.Node, Cost] = {}

        def compare(step: str, value: Any) -> Any:
            if step not in converted.rounding:
                return value
            node, grid = converted.rounding[step]
            truth = self._truths[names[node]]
            factors = converted.factors[node].view(-1, *[1] * (truth.ndim - 2)) if node in converted.factors else 1
            error = (DEQUANTIZE(value, *grid) / factors if grid else value) - truth
            costs[node] = self._cost(node, names[node], torch.atleast_1d(error))
            return QUANTIZE(truth * factors, *grid) if grid else truth

        _run(converted.program, _constants(self._graph, converted), self._inputs, compare)
        return costs
