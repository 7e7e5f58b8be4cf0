"""Judging an answer to a recorded reference: as a chain if its graph allows, and otherwise as one operator."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np
import torch

from opwright._torch import is_inexact, move_with_layout
from opwright.core.cause import INSENSITIVE, RANDOM_REFERENCE
from opwright.core.errors import describe
from opwright.core.verdict import PASS, Verdict
from opwright.graph.flow import outputs_reached, random_outputs
from opwright.graph.nodes import OUTSIDE_TORCH, Graph
from opwright.graph.replay import replay, wide
from opwright.judge.arrays import distance, magnitude, precision, to_array, to_tensor
from opwright.judge.bound import close
from opwright.judge.chain import ChainOracle, Effort
from opwright.judge.oracle import Arrays, Oracle
from opwright.judge.sensitivity import Moved, Sensitivity, sensitivity
from opwright.judge.widening import Widened, can_widen, has_narrow_dtype

Tensors = Sequence[torch.Tensor]
#: Which results a pass must prove: one of them, each that depends on the inputs, or each that moves with them.
Proof = Literal["any", "each", "each that moves"]
#: Gives the graph of the same call by the candidate, and its outputs, if the candidate can be recorded.
RecordCandidate = Callable[[], tuple[Graph, Tensors] | None]

#: JSON has no infinity.
_FARTHEST = 1e9
#: An output that moves by less than this much of its bound's unit is a constant, but for float64's own rounding.
_STILL = 1e-3


@dataclass(frozen=True)
class Recording:
    """One call of a reference."""

    graph: Graph
    eager: Tensors
    labels: Sequence[str]
    #: The positions to judge, and those of them that must depend on the inputs for a pass to prove anything.
    judged: Sequence[int]
    results: Sequence[int]
    #: Runs the reference on other inputs, with its parameters in float64 if the inputs are.
    run: Callable[[Tensors], Tensors]
    proof: Proof = "each"
    #: By position, the elements for which it has no answer.
    undefined: Mapping[int, np.ndarray] = field(default_factory=dict)
    #: Its random operators drew what the candidate's did.
    shares_draws: bool = False


def judge_answer(
    reference: Recording, answers: Tensors, effort: Effort, record_candidate: RecordCandidate = lambda: None
) -> Verdict:
    """`answers` have eager's shapes and dtypes."""
    with np.errstate(all="ignore"):
        oracle = _chain_oracle(reference, effort)
        if isinstance(oracle, ChainOracle):
            verdict = _as_chain(reference, oracle, answers, effort, record_candidate)
            return _if_proven(verdict, reference, partial(_chain_sensitivity, reference, oracle, effort))
        verdict = _as_one_operator(reference, answers, effort.rng)
        if verdict.failed and reference.graph.is_random:
            verdict = Verdict("inconclusive", RANDOM_REFERENCE)
        # What such a reference's outputs depend on is unknown, so a constant among them is taken to be meant.
        reference = replace(reference, proof="any")
        verdict = _if_proven(verdict, reference, lambda: _plain_sensitivity(reference, effort.rng))
    return replace(verdict, notes=(f"the reference was judged as one operator, because {oracle}",))


def _chain_oracle(reference: Recording, effort: Effort) -> ChainOracle | str:
    """Or why the reference's graph cannot be judged as a chain."""
    if reference.graph.gap:
        return reference.graph.gap
    try:
        oracle = ChainOracle(reference.graph, reference.eager, reference.judged, effort, reference.undefined)
        return OUTSIDE_TORCH if oracle.misses_a_write() else oracle
    except Exception as error:
        return f"its graph does not run in float64: {describe(error, 120)}"


def _as_chain(
    reference: Recording, oracle: ChainOracle, answers: Tensors, effort: Effort, record_candidate: RecordCandidate
) -> Verdict:
    graph, arrays = reference.graph, {k: to_array(answers[k]) for k in reference.judged}
    nearness = oracle.nearness(arrays)
    if max(nearness.values(), default=0) > 1:
        # The graph was recorded without oneDNN, whose kernels eager usually takes.
        with suppress(Exception):
            oracle.admit(reference.run([move_with_layout(graph.leaves[ref], "cpu") for ref in graph.inputs]))
            nearness = oracle.nearness(arrays)
    by_chance = set() if reference.shares_draws else random_outputs(graph)
    wrong = {k: arrays[k] for k, near in nearness.items() if near > 1 and k not in by_chance}
    verdict = replace(PASS, nearness=max((near for near in nearness.values() if near <= 1), default=0.0))
    if wrong:
        k = next(iter(wrong))
        verdict = oracle.outputs[k].failure(arrays[k], f"out[{k}]", reference.labels[k])
        verdict = replace(verdict, nearness=min(nearness[k], _FARTHEST))
    if (wrong or has_narrow_dtype(graph)) and (widened := _widened(reference, oracle, effort, record_candidate)):
        if wrong:
            verdict = widened.reconsidered(verdict, wrong)
        if not verdict.failed and has_narrow_dtype(graph):
            rest = [k for k in arrays if k not in wrong and k not in by_chance]
            verdict = widened.hidden_difference(rest) or verdict
    if not verdict.failed and any(nearness[k] > 1 for k in by_chance.intersection(nearness)):
        return Verdict("inconclusive", RANDOM_REFERENCE)
    return verdict


def _widened(
    reference: Recording, oracle: ChainOracle, effort: Effort, record_candidate: RecordCandidate
) -> Widened | None:
    if not can_widen(reference.graph) or (recorded := record_candidate()) is None or not can_widen(recorded[0]):
        return None
    try:
        return Widened(reference.graph, oracle, *recorded, reference.labels, effort, reference.undefined)
    except (RuntimeError, ValueError, IndexError):
        return None


def _if_proven(verdict: Verdict, reference: Recording, measure: Callable[[], Sensitivity]) -> Verdict:
    """A pass counts only if the bound would reject the answer to other inputs."""
    results = [k for k in reference.results if reference.eager[k].numel()]
    if verdict.status != "pass" or not results:
        return verdict
    found = measure()
    if not found.rejecting:
        return Verdict("inconclusive", INSENSITIVE)
    if reference.proof == "any":
        return verdict
    owed = outputs_reached(reference.graph, reference.graph.inputs) if reference.proof == "each" else found.moving
    vacuous = [k for k in results if k in owed and k not in found.rejecting]
    return replace(verdict, vacuous=tuple(reference.labels[k] or "the result" for k in vacuous))


def _chain_sensitivity(reference: Recording, oracle: ChainOracle, effort: Effort) -> Sensitivity:
    def rejects(k: int, other: torch.Tensor) -> bool:
        output = oracle.outputs[k]
        return other.shape != output.truth.shape or output.nearness(to_array(other)) > 1

    def moves(k: int, other: torch.Tensor) -> bool:
        output = oracle.outputs[k]
        return bool((output.error(to_array(other)) > _STILL * output.unit).any())

    graph, results = reference.graph, [k for k in reference.results if reference.eager[k].numel()]
    if reference.proof != "any":
        results = sorted(outputs_reached(graph, graph.inputs).intersection(results))
    of_each = reference.proof != "any"
    return sensitivity(
        graph, results, lambda moved: replay(graph, leaves=moved), rejects, moves, effort.rng, of_each=of_each
    )


def _plain_sensitivity(reference: Recording, rng: np.random.Generator) -> Sensitivity:
    graph = reference.graph

    def run(moved: Moved) -> Tensors:
        return reference.run([moved.get(ref, graph.leaves[ref]).to(ref.dtype, copy=True) for ref in graph.inputs])

    def differs(k: int, other: torch.Tensor) -> bool:
        """In more than half of its digits."""
        eager = reference.eager[k]
        if other.shape != eager.shape or not is_inexact(eager.dtype):
            return not torch.equal(other, eager)
        allowed = precision(eager.dtype).stored ** 0.5 * magnitude(to_array(eager)).max(initial=0)
        return bool((distance(to_array(other), to_array(eager), eager.dtype) > allowed).any())

    return sensitivity(graph, reference.results, run, differs, differs, rng, of_each=False)


def _as_one_operator(reference: Recording, answers: Tensors, rng: np.random.Generator) -> Verdict:
    graph, eager = reference.graph, reference.eager
    inputs = {str(position): graph.leaves[ref].contiguous() for position, ref in enumerate(graph.inputs)}
    dtypes = [each.dtype for each in inputs.values()]

    def evaluate(arrays: Arrays) -> Arrays:
        try:
            outputs = reference.run(list(map(to_tensor, arrays, map(wide, dtypes))))
        except Exception:
            # It has just run in these dtypes, so they are what it lacks in float64.
            outputs = reference.run(list(map(to_tensor, arrays, dtypes)))
        return list(map(to_array, outputs))

    data = [name for name, each in inputs.items() if is_inexact(each.dtype)]
    oracle = Oracle(
        inputs, data, eager, reference.run, evaluate, reference.labels, lambda: rng, may_compute_narrow=True
    )
    answers = list(answers)
    for k, undefined in reference.undefined.items():
        answers[k] = to_tensor(np.where(undefined, oracle.truth[k], to_array(answers[k])), answers[k].dtype)
    return close.verdict(oracle, answers)
