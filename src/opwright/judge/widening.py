"""Rounding, or another function? The candidate's own graph, run in float64, says which. See docs/judging.md."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.core.cause import ANOTHER_FUNCTION
from opwright.core.names import dtype_label
from opwright.core.verdict import PASS, Verdict
from opwright.graph.flow import outputs_reached
from opwright.graph.nodes import Graph, LaunchNode, Node, Ref
from opwright.graph.replay import call_node, in_single_precision, is_narrow, replay
from opwright.judge.arrays import C, magnitude, precision, same, to_array
from opwright.judge.cancellation import cancelled_terms
from opwright.judge.chain import ChainOracle, Effort

Tensors = Sequence[torch.Tensor]
Answers = Mapping[int, np.ndarray]

#: What float64 itself may lose, relative to an element and to the largest.
_WIDE_ERROR, _WIDE_FLOOR = 2.0**-30, 2.0**-40
#: A kernel for a half type may spell its constants with six digits, so it gets this many times float32's bound.
_SLACK_FOR_CONSTANTS = 16.0
_CONSTANT_RUNS = 4
#: Rounding hides no difference of more bounds than this. Code that moves further when widened relies on its dtype.
_MOST_HIDDEN = 8.0
_DIFFERS_WIDENED = "it is another function, since it differs in float64 too"


def can_widen(graph: Graph) -> bool:
    """A custom operator may round inside, and a view of a float's bits means something else in float64."""
    return not graph.gap and all(
        node.op.namespace in ("aten", "prims")
        and node.op is not torch.ops.aten.view.dtype
        and (node.drawn is None or node.only_samples)
        for node in graph.nodes
        if not isinstance(node, LaunchNode)
    )


def has_narrow_dtype(graph: Graph) -> bool:
    return any(is_narrow(ref.dtype) for ref in (*graph.leaves, *graph.outputs))


def _eps(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps


def _signature(values: torch.Tensor) -> tuple[float, ...]:
    """The same for a tensor and any rearrangement of it."""
    wide = values.double().nan_to_num()
    return wide.numel(), float(wide.sum().float()), float(wide.square().sum().float())


def _rounded_constants(graph: Graph, other: Graph) -> list[Ref]:
    """Those in a half type that the other graph lacks, such as a weight with a norm folded into it."""
    own = [ref for ref in graph.leaves if is_narrow(ref.dtype) and ref not in graph.inputs]
    shared = {_signature(values) for values in other.leaves.values() if values.is_floating_point()} if own else set()

    def is_round_number(values: torch.Tensor) -> bool:
        return torch.equal(values.to(torch.float8_e5m2).float(), values.float())

    return [
        ref for ref in own if _signature(graph.leaves[ref]) not in shared and not is_round_number(graph.leaves[ref])
    ]


@dataclass
class Widened:
    """A candidate's recorded call beside its reference's. Making it raises if the candidate has no float64 form."""

    reference: Graph
    oracle: ChainOracle
    candidate: Graph
    #: What the candidate answered while it was recorded.
    recorded: Tensors
    labels: Sequence[str]
    effort: Effort
    ignored: Mapping[int, np.ndarray]

    def __post_init__(self) -> None:
        self._wide = replay(self.candidate)
        if any(self._wide[k].shape != output.truth.shape for k, output in self.oracle.outputs.items()):
            raise ValueError("its shapes depend on the precision")

    @cached_property
    def _dtype(self) -> torch.dtype:
        """The narrowest among the reference's inputs, weights and outputs."""
        refs = (*self.reference.leaves, *self.reference.outputs)
        return max((ref.dtype for ref in refs if is_inexact(ref.dtype)), key=_eps, default=torch.float32)

    @cached_property
    def _largest_operand(self) -> float:
        inputs = (self.reference.leaves[ref] for ref in self.reference.inputs if is_inexact(ref.dtype))
        return max([1.0, *(float(magnitude(to_array(each)).max(initial=0)) for each in inputs)])

    def _from_constants(self, graph: Graph, other: Graph, exact: Tensors) -> dict[int, np.ndarray]:
        """How far the rounding of a graph's own constants may have moved each output."""
        refs, furthest = _rounded_constants(graph, other), dict.fromkeys(self.oracle.outputs, np.zeros(()))
        for _ in range(_CONSTANT_RUNS if refs else 0):
            noise = {ref: self.effort.rng.uniform(-0.5, 0.5, ref.shape) * _eps(ref.dtype) for ref in refs}
            leaves = {ref: graph.leaves[ref].double() * torch.as_tensor(1 + noise[ref]) for ref in refs}
            moved = replay(graph, leaves=leaves)
            for k in furthest:
                furthest[k] = np.maximum(furthest[k], C * magnitude(to_array(moved[k]) * 1.0 - to_array(exact[k])))
        return furthest

    @cached_property
    def _from_kernels_constants(self) -> dict[int, np.ndarray]:
        """The same for those in the candidate's kernels, which are float32 at best."""
        nodes, furthest = self.candidate.nodes, dict.fromkeys(self.oracle.outputs, np.zeros(()))
        for seed in range(_CONSTANT_RUNS):
            moved = replay(self.candidate, lambda k, call, seed=seed: call_node(nodes[k], call, seed))  # type: ignore[misc]
            for k in furthest:
                furthest[k] = np.fmax(furthest[k], C * magnitude(to_array(moved[k]) * 1.0 - to_array(self._wide[k])))
        return furthest

    def _unexplained(self, positions: Sequence[int], more: Answers) -> dict[int, np.ndarray]:
        """The widened answers that differ from the truth, less what float64, rounded constants and `more` explain."""
        ours = self._from_constants(self.reference, self.candidate, self.oracle.truth)
        theirs = self._from_constants(self.candidate, self.reference, self._wide)
        differing = {}
        for k in positions:
            output, wide = self.oracle.outputs[k], to_array(self._wide[k])
            allowed = ours[k] + theirs[k] + more.get(k, 0)
            if is_inexact(output.dtype):
                # The largest of an exponential's results says nothing of how well the others can be known.
                scale = min(output.size.max(initial=0), self._largest_operand)
                allowed = allowed + _WIDE_ERROR * output.size + _WIDE_FLOOR * scale
            rest = np.where(output.error(wide) <= allowed, output.truth, wide)
            if not same(rest, output.truth).all():
                differing[k] = rest
        return differing

    def other_function(self, positions: Sequence[int]) -> int | None:
        """The first output in which it differs from the truth by more than float32's rounding explains."""
        first = self._past_float32(self._unexplained(positions, {}))
        if first is None or not self.candidate.launches:
            return first
        return self._past_float32(self._unexplained(positions, self._from_kernels_constants))

    def _past_float32(self, differing: Answers) -> int | None:
        if not differing:
            return None
        oracle, limit = self.oracle, 1.0
        if has_narrow_dtype(self.reference):
            graph, limit = in_single_precision(self.reference), _SLACK_FOR_CONSTANTS
            eager = [truth.to(ref.dtype) for truth, ref in zip(oracle.truth, graph.outputs, strict=False)]
            oracle = ChainOracle(graph, eager, differing, self.effort, self.ignored)
        return next((k for k, near in oracle.nearness(differing, limit).items() if near > limit), None)

    def hidden_difference(self, positions: Sequence[int]) -> Verdict | None:
        """For an answer within its bound: a failure if only a half type hides that it is another function."""
        if (k := self.other_function(positions)) is None:
            return None
        output = self.oracle.outputs[k]
        wide, error = to_array(self._wide[k]), output.error(to_array(self._wide[k]))
        if self.oracle.nearness({k: wide}, _MOST_HIDDEN)[k] > _MOST_HIDDEN:
            return None
        index = tuple(map(int, np.unravel_index(np.argmax(error), error.shape)))
        detail = f"in float64, at {list(index)} expected {output.truth[index]:.9g}, got {wide[index]:.9g}"
        cause = ANOTHER_FUNCTION.of(dtype=dtype_label(self._dtype)).in_output(self.labels[k])
        return Verdict("fail", cause, detail)

    def _narrowed_to(self, k: int) -> torch.dtype | None:
        """A dtype below the reference's that the candidate passes this output through."""
        used = {ref.dtype for node in self.reference.nodes for ref in node.outputs}
        dtypes = {ref.dtype for node in self.candidate.nodes for ref in node.outputs if is_inexact(ref.dtype)}
        dtypes.update(*(node.op.rounds_to for node in self.candidate.launches))
        for dtype in sorted(dtypes - used, key=_eps, reverse=True):

            def rounds(node: Node, dtype: torch.dtype = dtype) -> bool:
                if isinstance(node, LaunchNode):
                    return dtype in node.op.rounds_to
                reads_floats = any(is_inexact(ref.dtype) for ref in node.inputs)
                return reads_floats and any(ref.dtype == dtype for ref in node.outputs)

            if _eps(dtype) > _eps(self._dtype) and k in outputs_reached(self.candidate, is_source=rounds):
                return dtype
        return None

    def _is_own_rounding(self, answers: Answers) -> bool:
        """The recording stands for the call that was judged only if rounding explains where the two differ."""
        if all(same(answer, to_array(self.recorded[k])).all() for k, answer in answers.items()):
            return True
        if self.candidate.launches:
            return all(self._is_as_near(k, answer) for k, answer in answers.items())
        own = ChainOracle(self.candidate, self.recorded, answers, self.effort, self.ignored)
        return max(own.nearness(answers).values()) <= 1

    def _is_as_near(self, k: int, answer: np.ndarray) -> bool:
        """On a GPU, atomics add in another order each time."""
        error = self.oracle.outputs[k].error
        return bool(error(answer).max(initial=0) <= C * error(to_array(self.recorded[k])).max(initial=0))

    def _share_lost(self, k: int, answer: np.ndarray) -> float:
        """The largest error past the bound, against the output's scale."""
        output, half_the_digits = self.oracle.outputs[k], math.sqrt(_eps(self._dtype))
        wrong = output.past_the_bound(answer)
        if not is_inexact(output.dtype):
            return float(wrong.mean())
        error, scale = float(output.error(answer)[wrong].max(initial=0)), float(output.size.max(initial=0))
        if error > half_the_digits * scale:
            terms = max(cancelled_terms(self.reference)[k], float(magnitude(output.unit).max()) / _eps(self._dtype))
            scale = terms if scale <= half_the_digits * terms else scale
        return error / (scale + precision(output.dtype).floor)

    def reconsidered(self, failure: Verdict, answers: Answers) -> Verdict:
        """For `answers` that are past the reference's bound: a pass if they only lose a few more bits."""
        if self.other_function(list(answers)) is not None:
            return replace(failure, diagnosis=_DIFFERS_WIDENED)
        name = dtype_label(self._dtype)
        for k in answers:
            if dtype := self._narrowed_to(k):
                diagnosis = f"it is the same function, but imprecise: it narrows {name} to {dtype_label(dtype)}"
                return replace(failure, diagnosis=diagnosis)
        share = max(self._share_lost(k, answer) for k, answer in answers.items())
        approximation = max((node.op.approximation for node in self.candidate.launches), default=0.0)
        if not share <= max(math.sqrt(_eps(self._dtype)), C * approximation):
            diagnosis = f"it is the same function, but unstable: it loses more than half of {name}'s digits"
            return replace(failure, diagnosis=diagnosis)
        if not self._is_own_rounding(answers):
            return failure
        return replace(PASS, lost_bits=max(1, round(math.log2(max(share, 1e-300) / (_eps(self._dtype) / 2)))))
