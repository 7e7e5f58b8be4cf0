"""Judging a chain of operators, with no tolerance to set. docs/judging.md explains the rule.

The recorded reference runs in float64 for the truth t, and then with random rounding at every node. The spread of
those runs is the error that any honest order of evaluation could have:

    z = |y - t| / (spread + ulp(t) / 2)
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from opwright._torch import is_inexact, without_onednn
from opwright.core.backend import Product
from opwright.graph.flow import outputs_reached
from opwright.graph.nodes import Graph
from opwright.graph.replay import narrowed_to, replay
from opwright.judge.arrays import to_array
from opwright.judge.rounding import RoundingModel, picks
from opwright.judge.spread import Spread
from opwright.judge.ties import PickedIndices, pick_behind

#: Most right answers are accepted after a few runs. Only a plainly wrong one is rejected before the last.
_RUNS = (3, 8, 24)
#: Runs with larger errors, which find the elements that a step such as a threshold could send either way.
_STEP_RUNS, _STEP_GAIN = 16, 3.0


@dataclass(frozen=True)
class Effort:
    """How the runs with random rounding are made."""

    rng: np.random.Generator
    #: Called before each run.
    on_run: Callable[[], None] = lambda: None
    #: A plainly wrong answer is rejected after the first runs. That suits a reduction, whose result is checked again.
    is_hasty: bool = False
    #: The products that the code under test computes in TF32, as in `Arithmetic`.
    tf32: bool | Collection[Product] = False
    #: The code under test has its weights in this half type, and may compute in it.
    stored_as: torch.dtype | None = None


class ChainOracle:
    """All that is known of the right answer to one recorded call. Making it raises if the graph has no float64 form."""

    def __init__(
        self,
        graph: Graph,
        eager: Sequence[torch.Tensor],
        judged: Collection[int],
        effort: Effort,
        ignored: Mapping[int, np.ndarray] | None = None,
    ) -> None:
        self._graph, self._effort, self._runs, self._has_picks = graph, effort, 0, any(map(picks, graph.nodes))
        indices = outputs_reached(graph, is_source=picks) if self._has_picks else set()
        indices = {k for k in judged if k in indices and not is_inexact(eager[k].dtype)}
        traced = {k: pick for k in sorted(indices) if (pick := pick_behind(graph, graph.outputs[k]))}
        # What an index was picked from is followed through the runs as a further output.
        sources = [pick.source for pick in traced.values()]
        followed = narrowed_to(replace(graph, outputs=[*graph.outputs, *sources]), effort.stored_as)
        self._model = RoundingModel(followed, effort.rng, effort.tf32)
        truth = self.truth = self._model.truth
        if any(truth[k].shape != eager[k].shape for k in judged):
            raise ValueError("its shapes depend on the precision")
        self.outputs = {k: Spread(truth[k], eager[k], (ignored or {}).get(k), is_index=k in indices) for k in judged}
        self._sources = {}
        for position, (k, pick) in enumerate(traced.items(), len(graph.outputs)):
            source = self._sources[position] = Spread(truth[position], truth[position].to(pick.source.dtype))
            self.outputs[k] = PickedIndices(truth[k], eager[k], pick, source)

    def _run(self, gain: float) -> None:
        self._effort.on_run()
        try:
            run = self._model.run(gain)
        except (RuntimeError, IndexError):
            # Rounding changed a shape or an index that later calls rely on, so nothing is certain.
            run = None
        for k, output in (self.outputs | self._sources).items():
            output.add(run[k] if run else None, is_amplified=gain > 1)

    def misses_a_write(self) -> bool:
        """Whether eager's answer came in part from code that no node shows, as when a kernel writes through a pointer.

        Eager's own error widens the bound, so with such a graph nearly any answer would pass.
        """
        self.nearness({})
        far = {k: output for k, output in self.outputs.items() if output.is_further_off(output.eager[0])}
        if not far or self._graph.lacks_kernel:
            return False
        with without_onednn():
            again = replay(self._graph, dtype_for=lambda dtype: dtype)
        return any(output.is_further_off(output.eager[0], to_array(again[k])) for k, output in far.items())

    def admit(self, eager: Sequence[torch.Tensor]) -> None:
        """Take in eager's answer from other kernels than those that were recorded."""
        for k, output in self.outputs.items():
            if eager[k].shape == output.truth.shape:
                output.eager.append(to_array(eager[k]))

    def nearness(self, answers: Mapping[int, np.ndarray], limit: float = 1.0) -> dict[int, float]:
        """The share of its bound that each answer uses, after as many runs as it takes to bring all within `limit`."""
        for runs in _RUNS:
            if runs < self._runs:
                continue
            for _ in range(self._runs, runs):
                self._run(1.0)
            if runs == _RUNS[-1] > self._runs:
                for _ in range(_STEP_RUNS):
                    self._run(_STEP_GAIN)
            self._runs = runs
            nearness = {k: self.outputs[k].nearness(answer) for k, answer in answers.items()}
            if max(nearness.values(), default=0) <= limit:
                break
            # One tie that breaks the other way can change most of an answer.
            may_end = self._effort.is_hasty or (runs > _RUNS[0] and not self._has_picks)
            if may_end and any(
                nearness[k] > limit and self.outputs[k].is_plainly_wrong(answer) for k, answer in answers.items()
            ):
                break
        return nearness
