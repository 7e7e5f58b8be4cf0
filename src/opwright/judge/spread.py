"""The bound of one output of a chain, from its runs with random rounding."""

from dataclasses import replace

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.core.verdict import Verdict
from opwright.judge.arrays import C, distance, magnitude, to_array, ulp
from opwright.judge.mismatch import WRONG_VALUES, wrong_elements

#: The most that the root mean square of z may be, outright or as a multiple of eager's, over at least so many elements.
_RMS, _RMS_OVER_EAGER, _RMS_ELEMENTS = 1.5, 3.0, 32
#: The unit of an integer that no run has changed.
_EXACT = 1e-3
#: A few runs estimate the spread poorly, so only this many bounds are surely more than rounding.
_FAR = 4


class Spread:
    """What the runs so far show of one output."""

    def __init__(
        self, truth: torch.Tensor, eager: torch.Tensor, ignored: np.ndarray | None = None, *, is_index: bool = False
    ) -> None:
        """The `ignored` elements may hold anything. So may an output that `is_index`, wherever it can change at all."""
        self.truth, self.dtype, self.eager = to_array(truth), eager.dtype, [to_array(eager)]
        self._ignored, self._is_index = ignored, is_index
        self._squares, self._runs = np.zeros(self.truth.shape), 0
        #: The furthest that each element went in the runs with larger errors.
        self._reach = np.zeros(self.truth.shape)

    def error(self, values: np.ndarray) -> np.ndarray:
        if is_inexact(self.dtype):
            error = distance(values, self.truth, self.dtype)
            return error if self._ignored is None else np.where(self._ignored, 0.0, error)
        gap = np.inf if self._is_index else np.maximum(np.abs(values * 1.0 - self.truth), 1.0)
        return np.where(values == self.truth, 0.0, gap)

    def add(self, run: torch.Tensor | None, *, is_amplified: bool) -> None:
        if run is None or run.shape != self.truth.shape:
            error = np.full(self.truth.shape, np.inf)
        else:
            error = self.error(run.numpy(force=True))
        if is_amplified or not is_inexact(self.dtype):
            self._reach = np.maximum(self._reach, error)
        if not is_amplified:
            self._squares, self._runs = self._squares + error**2, self._runs + 1

    @property
    def unit(self) -> np.ndarray:
        """The denominator of z."""
        spread = np.maximum(np.sqrt(self._squares / self._runs), self._reach * 1.25 / C)
        return spread + (ulp(self.truth, self.dtype) / 2 if is_inexact(self.dtype) else _EXACT)

    @property
    def size(self) -> np.ndarray:
        """Of the truth, where that is judged."""
        size = magnitude(self.truth * 1.0)
        return size if self._ignored is None else np.where(self._ignored, 0.0, size)

    @property
    def is_exact(self) -> bool:
        """No run has moved it."""
        return not self._squares.any()

    def z(self, values: np.ndarray) -> np.ndarray:
        z = np.asarray(np.nan_to_num(self.error(values) / self.unit, nan=0.0, posinf=np.inf))
        # An integer that eager gets otherwise frees that element, and widens the bound of no other.
        return z if is_inexact(self.dtype) else np.where(z <= C, 0.0, np.inf)

    def limits(self) -> tuple[np.ndarray, float]:
        """The most that each z may be, and their root mean square. Eager's own error always passes."""
        largest, rms = np.full(self.truth.shape, float(C)), _RMS if self.truth.size >= _RMS_ELEMENTS else np.inf
        for eager in map(self.z, self.eager):
            finite = eager[np.isfinite(eager)]
            largest = np.maximum(largest, np.where(np.isfinite(eager), 2 * finite.max(initial=0), np.inf))
            rms = max(rms, _RMS_OVER_EAGER * _rms(finite))
        return largest, rms

    def is_further_off(self, first: np.ndarray, second: np.ndarray | None = None) -> bool:
        """Whether some element of one answer is far past both the bound and what another answer loses."""
        other = np.zeros(()) if second is None else self.z(second)
        most = max(C, other[np.isfinite(other)].max(initial=0))
        return bool(((self.z(first) > _FAR * most) & np.isfinite(other)).any())

    def nearness(self, answer: np.ndarray) -> float:
        """How much of the bound an answer uses up. Above 1 it is wrong."""
        z, (largest, rms) = self.z(answer), self.limits()
        z = np.where(np.isinf(largest), 0.0, z)
        return max(float((z / largest).max(initial=0)), _rms(z) / rms if np.isfinite(rms) else 0.0)

    def past_the_bound(self, answer: np.ndarray) -> np.ndarray:
        """Where no one element is far off, those that are above the limit for their average."""
        z, (largest, rms) = self.z(answer), self.limits()
        return z > largest if (z > largest).any() else (z > rms) & np.isfinite(largest)

    def is_plainly_wrong(self, answer: np.ndarray) -> bool:
        """So much of it is past the bound that a poor estimate of the spread cannot be why."""
        return answer.size >= _RMS_ELEMENTS and bool((self.z(answer) > self.limits()[0]).mean() > 0.25)

    def failure(self, answer: np.ndarray, probe: str, label: str) -> Verdict:
        z, (largest, rms) = self.z(answer), self.limits()
        is_subtle = not (z > largest).any()
        limit = np.where(np.isinf(largest), np.inf, rms if is_subtle else largest)
        if is_inexact(self.dtype):
            allowed = limit * self.unit if self._ignored is None else np.where(self._ignored, np.inf, limit * self.unit)
        else:
            allowed = np.zeros(())
        verdict = wrong_elements(probe, answer, self.truth, z > limit, allowed, label=label, cause=WRONG_VALUES)
        if not is_subtle:
            return verdict
        note = f"No one element is far off, but their errors are {_rms(z) / rms:.1f} times too large on average"
        return replace(verdict, detail=f"{verdict.detail}. {note}")


def _rms(z: np.ndarray) -> float:
    return float(np.sqrt(np.mean(z**2))) if z.size else 0.0
