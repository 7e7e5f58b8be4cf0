"""The rounding error that an honest evaluation may make at each node of a graph, and runs that put such errors in.

Each error is drawn uniformly, up to an amplitude:

- A node that computes moves its outputs by half an ulp of their recorded dtype. It moves the inputs and parameters
  that it reads likewise, since a rewrite may round those when it folds one into another.
- A node that sums moves its inputs and its outputs by the error of a running sum in float32 as well.
- An activation is commonly written as a difference, such as `1 + erf(x)`, so its error is absolute and not relative.
- A normalisation rounds the mean that it subtracts, which moves all of a row's elements in the same direction.
- In a program that takes and returns a half type, a matrix product may round its operands to that type, as fused
  attention does for tensor cores, even where the reference has widened them.
- A node that picks an element by its value may pick any of those that are equal.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from opwright._torch import argument_names, is_inexact
from opwright.core.backend import Product
from opwright.core.call import Call
from opwright.graph.nodes import Graph, Node, Ref
from opwright.graph.replay import call_node, replay
from opwright.judge.arrays import precision


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: They move, select or compare values, or make constants, and so round nothing unless they narrow the dtype.
_EXACT = _names("""
    _to_copy _unsafe_view abs all amax amin any cat ceil clamp clamp_max clamp_min clone constant_pad_nd copy diag_embed
    embedding empty empty_like empty_strided eq eye fill flip floor gather ge gt hardtanh hardtanh_backward index
    index_select isinf isnan le lift_fresh_copy logical_and logical_not logical_or lt masked_fill masked_select max
    maximum min minimum ne neg new_empty new_empty_strided new_ones new_zeros nonzero ones ones_like reflection_pad1d
    reflection_pad2d reflection_pad3d relu repeat replication_pad1d replication_pad2d replication_pad3d roll round
    scatter select_backward select_scatter sgn sign slice_backward slice_scatter stack threshold threshold_backward
    tril triu trunc unsafe_split unsafe_split_with_sizes where zero zeros zeros_like median
""")
#: They return the positions of some elements, and ties may be broken either way.
_PICKING = _names("""
    argmax argmin max min sort topk kthvalue median cummax cummin max_pool2d_with_indices max_pool3d_with_indices
    adaptive_max_pool2d adaptive_max_pool3d
""")
#: Their usual formulas cancel terms of size 1, and those of the second set then multiply by their first input.
_CANCELLING = _names("tanh sigmoid elu celu softplus hardsigmoid log_sigmoid_forward _log_softmax logsumexp logaddexp")
_CANCELLING_TIMES_INPUT = _names("""
    gelu silu mish hardswish gelu_backward silu_backward mish_backward hardswish_backward elu_backward softplus_backward
    log_sigmoid_backward
""")
#: They return their result, a mean and a reciprocal standard deviation.
_NORMALISING = _names("native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit")
_MATRIX_PRODUCTS = _names("mm bmm addmm baddbmm mv addmv dot")
#: TF32 keeps 10 bits, and a tensor core cuts off the rest without rounding.
_TF32_UNIT = 2.0**-10
#: Up to here, float64 keeps a fraction that is added to an integer.
_LARGEST_EXACT = 2.0**40
_POOL_SIZE, _LARGE = 1 << 20, 1 << 16


@dataclass(frozen=True)
class _Errors:
    """The amplitudes for one node."""

    #: Relative, for each of its tensor arguments in order.
    of_inputs: tuple[float, ...]
    #: Relative and absolute, for each of its outputs.
    relative: tuple[float, ...]
    absolute: tuple[float, ...]
    times_input: bool = False
    breaks_ties: bool = False
    #: For a product with a large second matrix: an error that stands for that matrix's. It moves each column of the
    #: first matrix instead, which has the same effect on each element and costs far less.
    of_columns: float = 0.0


@cache
def _noise_pool() -> torch.Tensor:
    return torch.rand(_POOL_SIZE, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) * 2 - 1


def _half_ulp(ref: Ref) -> float:
    return precision(ref.dtype).stored / 2 if is_inexact(ref.dtype) else 0.0


def _name(node: Node) -> str:
    return node.name.removesuffix("_")


def normalises(node: Node) -> bool:
    return _name(node) in _NORMALISING


def picks(node: Node) -> bool:
    return _name(node) in _PICKING and node.outputs[-1].dtype == torch.int64 and not _is_only_a_value(node)


def _is_only_a_value(node: Node) -> bool:
    """As the largest of some integers is."""
    return len(node.outputs) == 1 and not node.name.startswith("arg")


def _terms(node: Node, inputs: list[Ref]) -> int:
    """Roughly how many terms are summed into one element."""
    name, sizes = _name(node), [math.prod(ref.shape) for ref in inputs]
    if name in _MATRIX_PRODUCTS:
        return max(inputs[-2].shape[-1], 1)
    if name == "convolution":
        return sizes[1] // max(1, min(inputs[1].shape[:2]))
    smallest = min(filter(None, (math.prod(ref.shape) for ref in node.outputs)), default=1)
    ratio = max(sizes) // smallest
    return ratio if ratio > 1 else max([1, *(extent for ref in inputs for extent in ref.shape)])


def _running_sum_error(node: Node, call: Call, terms: int) -> float:
    """The relative error of a running float32 sum over some of this call's data.

    Rounding errors usually cancel, and grow with the root of the length. With equal terms they add up instead.
    """
    data = next((leaf for leaf in call.leaves() if isinstance(leaf, torch.Tensor) and leaf.numel() >= terms), None)
    if terms < 32 or data is None or not data.is_floating_point():
        return 0.0
    dim = dict(zip(argument_names(node.op), call.args, strict=False)).get("dim", -1)
    dim = dim[-1] if isinstance(dim, (list, tuple)) and dim else dim
    flat = (data.movedim(dim, -1) if isinstance(dim, int) else data).flatten().numpy()
    rows = flat[: min(8, flat.size // terms) * terms].reshape(-1, terms)
    with np.errstate(all="ignore"):
        kinds = [np.exp(rows - rows.max(1, keepdims=True))] if "softmax" in _name(node) else [np.abs(rows), rows * rows]
        single = np.concatenate(kinds).astype(np.float32)
        errors = np.abs(single.cumsum(1)[:, -1] / single.sum(1, dtype=np.float64) - 1)
    return float(np.nan_to_num(errors, nan=0.0, posinf=0.0).max())


class RoundingModel:
    """Runs a graph once exactly, for `truth` and each node's amplitudes, and then as often as asked with errors."""

    def __init__(self, graph: Graph, rng: np.random.Generator, tf32: bool | Collection[Product] = False) -> None:
        self._graph, self._rng, self._tf32 = graph, rng, tf32
        self._errors: list[_Errors | None] = []
        #: The tensors that no node has rounded yet.
        self._unrounded = {ref.number for ref in graph.leaves}
        #: Half an ulp of the coarsest dtype that the program both takes and returns.
        self._nominal = min(max(map(_half_ulp, refs), default=0.0) for refs in (graph.leaves, graph.outputs))
        self.truth = replay(graph, self._measure)

    def _measure(self, position: int, call: Call) -> list[torch.Tensor]:
        node = self._graph.nodes[position]
        self._errors.append(self._errors_of(node, call))
        return call_node(node, call)

    def _errors_of(self, node: Node, call: Call) -> _Errors | None:
        name, inputs = _name(node), node.inputs
        finest = min(filter(None, map(_half_ulp, inputs)), default=0.0)
        is_pick = picks(node)
        is_exact = node.op.is_view or node.drawn is not None or name in _EXACT or torch.Tag.inplace_view in node.op.tags
        if (
            is_exact
            and not is_pick
            and (node.op.is_view or all(_half_ulp(ref) <= finest or not inputs for ref in node.outputs))
        ):
            if all(ref.number in self._unrounded for ref in inputs):
                self._unrounded.update(ref.number for ref in node.outputs)
            return None
        summing = 0.0
        if finest and not (is_exact or is_pick or torch.Tag.pointwise in node.op.tags):
            terms = _terms(node, inputs)
            unit = max(precision(ref.dtype).working for ref in inputs if is_inexact(ref.dtype))
            summing = unit * math.sqrt(terms) / 2
            summing = max(summing, 2 * _running_sum_error(node, call, terms)) if unit > 1e-10 else summing
        if self._is_in_tf32(name, inputs):
            summing = max(summing, _TF32_UNIT)
        # A copy of what the node writes to would take the write in place of the tensor itself.
        written = node.written + (inputs[1:] if "batch_norm" in name and "backward" not in name else [])
        narrowing = self._nominal if name in _MATRIX_PRODUCTS else 0.0

        def of_input(ref: Ref) -> float:
            if not is_inexact(ref.dtype) or ref in written:
                return 0.0
            narrowed = narrowing if _half_ulp(ref) < narrowing else 0.0
            rounded = _half_ulp(ref) if is_pick or ref.number in self._unrounded else 0.0
            return max(summing, narrowed, rounded)

        of_inputs = [of_input(ref) for ref in inputs]
        of_columns = 0.0
        if name in ("mm", "addmm") and math.prod(inputs[-1].shape) > max(_LARGE, 2 * math.prod(inputs[-2].shape)):
            of_columns, of_inputs[-1] = of_inputs[-1], 0.0
        relative = [0.0 if is_pick else half and math.hypot(half, summing) for half in map(_half_ulp, node.outputs)]
        cancels = name in _CANCELLING or name in _CANCELLING_TIMES_INPUT
        absolute: list[float] = []
        for ref, amplitude in zip(node.outputs, relative, strict=True):
            if cancels:
                absolute.append(2 * amplitude)
            elif amplitude and ref.dtype == torch.float16:
                absolute.append(precision(ref.dtype).floor / 2)
            else:
                absolute.append(0.0)
        return _Errors(
            tuple(of_inputs), tuple(relative), tuple(absolute), name in _CANCELLING_TIMES_INPUT, is_pick, of_columns
        )

    def _is_in_tf32(self, name: str, inputs: list[Ref]) -> bool:
        if not self._tf32 or all(ref.dtype != torch.float32 for ref in inputs):
            return False
        if name.startswith("convolution"):
            return self._tf32 is True or "conv" in self._tf32
        return (name in _MATRIX_PRODUCTS or "attention" in name) and (self._tf32 is True or "matmul" in self._tf32)

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        """Numbers from -1 to 1. A stretch of one pool is much quicker than a fresh draw."""
        pool, count = _noise_pool(), like.numel()
        pool = pool.repeat(count // _POOL_SIZE + 2) if count > _POOL_SIZE // 2 else pool
        start = int(self._rng.integers(len(pool) - count))
        return pool[start : start + count].view(like.shape)

    def _move_mean(self, node: Node, call: Call, outputs: list[torch.Tensor], amplitude: float) -> None:
        result, mean, rstd = outputs[:3]
        shift, weight = mean * rstd * self._noise(mean) * amplitude, call.args[argument_names(node.op).index("weight")]
        if _name(node) != "native_layer_norm":
            # There is one for each channel, or for each group of channels.
            across = (-1, *[1] * (result.ndim - 2))
            shift = shift.repeat_interleave(result.shape[1] // shift.shape[-1], -1)
            shift, weight = shift.view(*shift.shape, *across[1:]), None if weight is None else weight.view(across)
        result.add_(shift if weight is None else shift * weight)

    def _pick_among_integers(self, node: Node, call: Call) -> list[torch.Tensor]:
        source, exact = call.args[0], call_node(node, call)
        if not source.numel() or source.double().abs().max() > _LARGEST_EXACT:
            return exact
        untied = source.double() + self._noise(source) / 4
        return [*exact[:-1], call_node(node, Call((untied, *call.args[1:]), call.kwargs))[-1]]

    def run(
        self, gain: float = 1.0, after: Callable[[int, list[torch.Tensor]], None] | None = None
    ) -> list[torch.Tensor]:
        """The outputs with random errors at every node, each `gain` times its usual size.

        `after` is given each node's position and outputs, which it may change.
        """

        def hook(position: int, call: Call) -> list[torch.Tensor]:
            outputs = with_errors(position, call)
            if after:
                after(position, outputs)
            return outputs

        def with_errors(position: int, call: Call) -> list[torch.Tensor]:
            node, errors = self._graph.nodes[position], self._errors[position]
            if errors is None:
                return call_node(node, call)
            if errors.breaks_ties and not is_inexact(node.inputs[0].dtype):
                return self._pick_among_integers(node, call)
            amplitudes = iter(errors.of_inputs)

            def moved(leaf: Any) -> Any:
                if not isinstance(leaf, torch.Tensor) or not (amplitude := next(amplitudes)):
                    return leaf
                noise = self._noise(leaf)
                result = leaf * noise.mul(gain * amplitude).add_(1)
                # A relative error leaves zeros equal.
                return result.add_(noise, alpha=1e-300) if errors.breaks_ties else result

            scale = call.args[0].abs().nan_to_num_(0, 0, 0) if errors.times_input else 1.0
            call = call.map(moved) if any(errors.of_inputs) else call
            if errors.of_columns:
                *bias, first, second = call.args
                factors = self._noise(second[:, 0]).mul(gain * errors.of_columns).add_(1)
                call = Call((*bias, first * factors, second), call.kwargs)
            outputs = call_node(node, call)
            if normalises(node) and outputs[0].numel() and outputs[1].numel():
                self._move_mean(node, call, outputs, gain * errors.relative[0])
            for output, relative, absolute in zip(outputs, errors.relative, errors.absolute, strict=True):
                if relative:
                    output.mul_(self._noise(output).mul(gain * relative).add_(1))
                if absolute:
                    output.add_(self._noise(output) * scale, alpha=gain * absolute)
            return outputs

        return replay(self._graph, hook)
