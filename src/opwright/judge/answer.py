"""Judging an answer to a recorded reference: as a chain if its graph allows, and otherwise as one operator."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from opwright._torch import is_inexact, move_with_layout
from opwright.core.cause import RANDOM_REFERENCE
from opwright.core.errors import describe
from opwright.core.verdict import Verdict
from opwright.graph.nodes import Graph
from opwright.graph.replay import wide
from opwright.judge.arrays import to_array, to_tensor
from opwright.judge.bound import close
from opwright.judge.chain import ChainOracle, Effort
from opwright.judge.oracle import Arrays, Oracle

Tensors = Sequence[torch.Tensor]


def eager_to_match(graph: Graph, recorded: Tensors, answers: Tensors, run_plain: Callable[[], Tensors]) -> Tensors:
    """The recorded outputs, unless the answers differ from them in shape or dtype just as a plain run's do.

    Some composite operators take another path while they are recorded, as `linear` does with a wider bias.
    """

    def forms(tensors: Tensors) -> list[object]:
        return [(each.shape, each.dtype) for each in tensors]

    if forms(answers) == forms(recorded) or graph.lacks_kernel or forms(plain := run_plain()) != forms(answers):
        return recorded
    graph.gap = "it gives another shape or dtype while it is recorded"
    return [each.detach() for each in plain]


def judge_answer(
    graph: Graph,
    eager: Tensors,
    answers: Tensors,
    labels: Sequence[str],
    judged: Sequence[int],
    results: Sequence[int],
    run_reference: Callable[[Tensors], Tensors],
    effort: Effort,
) -> Verdict:
    """`answers` have eager's shapes and dtypes.

    Args:
        judged: The positions to judge.
        results: Those of them that must depend on the inputs for a pass to prove anything.
        run_reference: Runs the reference on other inputs, with its parameters in float64 if the inputs are.
    """
    gap = graph.gap
    if not gap:
        try:
            oracle = ChainOracle(graph, eager, judged, effort)
        except Exception as error:
            gap = f"its graph does not run in float64: {describe(error, 120)}"
        else:
            verdict = oracle.verdict(answers, labels, results)
            if verdict.failed:
                # The graph was recorded without oneDNN, whose kernels eager usually takes.
                with suppress(Exception):
                    oracle.admit(run_reference([move_with_layout(graph.leaves[ref], "cpu") for ref in graph.inputs]))
                    verdict = oracle.verdict(answers, labels, results)
            return verdict
    verdict = _as_one_operator(graph, eager, answers, labels, run_reference, effort.rng)
    verdict = Verdict("inconclusive", RANDOM_REFERENCE) if verdict.failed and graph.is_random else verdict
    return replace(verdict, notes=(f"the reference was judged as one operator, because {gap}",))


def _as_one_operator(
    graph: Graph,
    eager: Tensors,
    answers: Tensors,
    labels: Sequence[str],
    run_reference: Callable[[Tensors], Tensors],
    rng: np.random.Generator,
) -> Verdict:
    inputs = {str(position): graph.leaves[ref].contiguous() for position, ref in enumerate(graph.inputs)}
    dtypes = [each.dtype for each in inputs.values()]

    def evaluate(arrays: Arrays) -> Arrays:
        try:
            outputs = run_reference(list(map(to_tensor, arrays, map(wide, dtypes))))
        except Exception:
            # It has just run in these dtypes, so they are what it lacks in float64.
            outputs = run_reference(list(map(to_tensor, arrays, dtypes)))
        return list(map(to_array, outputs))

    data = [name for name, each in inputs.items() if is_inexact(each.dtype)]
    oracle = Oracle(inputs, data, eager, run_reference, evaluate, labels, lambda: rng, may_compute_narrow=True)
    return close.verdict(oracle, answers)
