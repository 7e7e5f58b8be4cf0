"""Judging a chain of operators, with no tolerance to set. docs/judging.md explains the rule.

The recorded reference runs in float64 for the truth t, and then with random rounding at every node. The spread of
those runs is the error that any honest order of evaluation could have:

    z = |y - t| / (spread + ulp(t) / 2)
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.core.cause import RANDOM_REFERENCE, Cause
from opwright.core.verdict import PASS, Verdict
from opwright.graph.nodes import Graph
from opwright.graph.replay import replay
from opwright.judge.arrays import C, distance, to_array, ulp
from opwright.judge.mismatch import WRONG_VALUES, wrong_elements
from opwright.judge.rounding import RoundingModel

INSENSITIVE = Cause("insensitive", "the reference's output does not depend on its inputs, so agreeing proves nothing")
#: Most right answers are accepted after a few runs. An answer is only rejected after all of them.
_RUNS = (3, 8, 24)
#: Runs with larger errors, which find the elements that a step such as a threshold could send either way.
_STEP_RUNS, _STEP_GAIN = 16, 3.0
#: The most that the root mean square of z may be, outright or as a multiple of eager's, over at least so many elements.
_RMS, _RMS_OVER_EAGER, _RMS_ELEMENTS = 1.5, 3.0, 32
#: JSON has no infinity.
_FARTHEST = 1e9


@dataclass(frozen=True)
class Effort:
    """How the runs with random rounding are made."""

    rng: np.random.Generator
    #: Called before each run.
    on_run: Callable[[], None] = lambda: None
    #: A plainly wrong answer is rejected after a few runs. That suits a reduction, whose result is checked again.
    is_hasty: bool = False


class _Output:
    """What the runs so far show of one output."""

    def __init__(self, truth: torch.Tensor, eager: torch.Tensor) -> None:
        self.truth, self.dtype, self.eager = to_array(truth), eager.dtype, [to_array(eager)]
        self._squares, self._runs = np.zeros(self.truth.shape), 0
        #: The furthest that each element went in the runs with larger errors.
        self._reach = np.zeros(self.truth.shape)

    def error(self, values: np.ndarray) -> np.ndarray:
        if is_inexact(self.dtype):
            return distance(values, self.truth, self.dtype)
        # An index that can change at all may take any value.
        return np.where(values == self.truth, 0.0, np.inf)

    def add(self, run: torch.Tensor | None, *, is_amplified: bool) -> None:
        error = (
            self.error(run.numpy(force=True))
            if run is not None and run.shape == self.truth.shape
            else np.full(self.truth.shape, np.inf)
        )
        if is_amplified:
            self._reach = np.maximum(self._reach, error)
        else:
            self._squares, self._runs = self._squares + error**2, self._runs + 1

    @property
    def unit(self) -> np.ndarray:
        """The denominator of z."""
        spread = np.maximum(np.sqrt(self._squares / self._runs), self._reach * 1.25 / C)
        return spread + (ulp(self.truth, self.dtype) / 2 if is_inexact(self.dtype) else 0.5)

    def z(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.nan_to_num(self.error(values) / self.unit, nan=0.0, posinf=np.inf))

    def limits(self) -> tuple[np.ndarray, float]:
        """The most that each z may be, and their root mean square. Eager's own error always passes."""
        largest, rms = np.full(self.truth.shape, float(C)), _RMS if self.truth.size >= _RMS_ELEMENTS else np.inf
        for eager in map(self.z, self.eager):
            finite = eager[np.isfinite(eager)]
            largest = np.maximum(largest, np.where(np.isfinite(eager), 2 * finite.max(initial=0), np.inf))
            rms = max(rms, _RMS_OVER_EAGER * _rms(finite))
        return largest, rms

    def nearness(self, answer: np.ndarray) -> float:
        """How much of the bound an answer uses up. Above 1 it is wrong."""
        z, (largest, rms) = self.z(answer), self.limits()
        z = np.where(np.isinf(largest), 0.0, z)
        return max(float((z / largest).max(initial=0)), _rms(z) / rms if np.isfinite(rms) else 0.0)

    def is_plainly_wrong(self, answer: np.ndarray) -> bool:
        """So much of it is past the bound that a poor estimate of the spread cannot be why."""
        return answer.size >= _RMS_ELEMENTS and bool((self.z(answer) > self.limits()[0]).mean() > 0.25)

    def failure(self, answer: np.ndarray, probe: str, label: str) -> Verdict:
        z, (largest, rms) = self.z(answer), self.limits()
        is_subtle = not (z > largest).any()
        limit = np.where(np.isinf(largest), np.inf, rms if is_subtle else largest)
        allowed = limit * self.unit if is_inexact(self.dtype) else 0.0
        verdict = wrong_elements(probe, answer, self.truth, z > limit, allowed, label=label, cause=WRONG_VALUES)
        note = f". No one element is far off, but their errors are {_rms(z) / rms:.1f} times too large on average"
        return replace(verdict, detail=verdict.detail + note * is_subtle)


def _rms(z: np.ndarray) -> float:
    return float(np.sqrt(np.mean(z**2))) if z.size else 0.0


class ChainOracle:
    """All that is known of the right answer to one recorded call. Making it raises if the graph has no float64 form."""

    def __init__(self, graph: Graph, eager: Sequence[torch.Tensor], judged: Sequence[int], effort: Effort) -> None:
        self._graph, self._rng, self._effort = graph, effort.rng, effort
        self._model = RoundingModel(graph, effort.rng)
        self._outputs = {k: _Output(self._model.truth[k], eager[k]) for k in judged}
        if any(each.truth.shape != each.eager[0].shape for each in self._outputs.values()):
            raise ValueError("its shapes depend on the precision")
        self._runs = 0

    def _run(self, gain: float) -> None:
        self._effort.on_run()
        try:
            run = self._model.run(gain)
        except (RuntimeError, IndexError):
            # Rounding changed a shape or an index that later calls rely on, so nothing is certain.
            run = None
        for k, output in self._outputs.items():
            output.add(run[k] if run else None, is_amplified=gain > 1)

    def admit(self, eager: Sequence[torch.Tensor]) -> None:
        """Take in eager's answer from other kernels than those that were recorded."""
        for k, output in self._outputs.items():
            if eager[k].shape == output.truth.shape:
                output.eager.append(to_array(eager[k]))

    def verdict(self, answers: Sequence[torch.Tensor], labels: Sequence[str], results: Sequence[int]) -> Verdict:
        """`answers` have eager's shapes and dtypes. `results` are the positions that must depend on the inputs."""
        arrays = {k: to_array(answers[k]) for k in self._outputs}
        with np.errstate(all="ignore"):
            for runs in _RUNS:
                for _ in range(self._runs, runs):
                    self._run(1.0)
                for _ in range(_STEP_RUNS * (runs == _RUNS[-1] > self._runs)):
                    self._run(_STEP_GAIN)
                self._runs = max(self._runs, runs)
                nearness = {k: output.nearness(arrays[k]) for k, output in self._outputs.items()}
                if max(nearness.values(), default=0) <= 1:
                    break
                if self._effort.is_hasty and any(each.is_plainly_wrong(arrays[k]) for k, each in self._outputs.items()):
                    break
            for k, near in nearness.items():
                if near > 1 and self._graph.is_random:
                    return Verdict("inconclusive", RANDOM_REFERENCE)
                if near > 1:
                    failure = self._outputs[k].failure(arrays[k], f"out[{k}]", labels[k])
                    return replace(failure, nearness=min(near, _FARTHEST))
            if any(arrays[k].size for k in results) and not self._is_sensitive(results):
                return Verdict("inconclusive", INSENSITIVE)
        return replace(PASS, nearness=max(nearness.values(), default=0.0))

    def _on_other_inputs(self, *, with_integers: bool) -> list[torch.Tensor] | None:
        """The truth with the inputs' elements shuffled and rescaled, which keeps their signs and any index in range."""
        others = {}
        for ref in (ref for ref in self._graph.inputs if with_integers or is_inexact(ref.dtype)):
            values = self._graph.leaves[ref]
            shuffled = values.flatten()[torch.from_numpy(self._rng.permutation(values.numel()))].view(values.shape)
            factors = torch.as_tensor(self._rng.uniform(0.25, 1.0, values.shape)) * self._rng.choice([1.0, 3.0])
            others[ref] = shuffled * factors if is_inexact(ref.dtype) else shuffled
        try:
            return replay(self._graph, leaves=others)
        except (RuntimeError, IndexError):
            return None

    def _is_sensitive(self, results: Sequence[int]) -> bool:
        """Whether the bound would reject the answer to other inputs. It may also just be too wide for that.

        Integers are moved only if need be, since pivots or offsets out of order can make a kernel corrupt memory.
        """
        kinds = {is_inexact(ref.dtype) for ref in self._graph.inputs}
        for with_integers in sorted(not kind for kind in kinds):
            if (other := self._on_other_inputs(with_integers=with_integers)) is None:
                return True
            for k in results:
                output = self._outputs[k]
                if other[k].shape != output.truth.shape or output.nearness(to_array(other[k])) > 1:
                    return True
        return False
