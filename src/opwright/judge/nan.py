"""Judging an operator on NaN where its declaration promises nothing else: a NaN must not turn into a number."""

from collections.abc import Sequence

import numpy as np
import torch

from opwright.core.verdict import PASS, Verdict, not_applicable
from opwright.judge.arrays import same, to_array
from opwright.judge.base import Judge
from opwright.judge.mismatch import EAGER_WRONG_TOO, wrong_elements
from opwright.judge.oracle import Arrays, Oracle


class KeepsNan(Judge):
    """Where the reference gives NaN, the answer is not finite. No other element is judged."""

    def __init__(self, declared: Judge) -> None:
        self.pointwise, self.random = declared.pointwise, declared.random
        # Where several answers are right, the reference's says nothing of where the NaN belongs.
        self._has_one_answer = not (declared.random or declared.self_sufficient)

    def verdict(self, oracle: Oracle, outputs: Sequence[torch.Tensor]) -> Verdict:
        if not self._has_one_answer:
            return not_applicable("several answers are right, so the place of a NaN is not defined")
        return super().verdict(oracle, outputs)

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        verdict = not_applicable("no NaN of the inputs has to reach the result")
        for k, (answer, required) in enumerate(zip(outputs, self._required(oracle), strict=False)):
            if answer.shape != required.shape or answer.dtype.kind not in "fc" or not required.any():
                continue
            lost = required & np.isfinite(answer)
            if not self.pointwise and (~np.isfinite(answer)).sum() >= required.sum():
                lost = lost & False  # It has only moved, as it may where elements are put in order.
            if lost.any() and not oracle.judging_eager:
                lost = lost & ~np.isfinite(to_array(oracle.eager[k]))
                if not lost.any():
                    return EAGER_WRONG_TOO
            if lost.any():
                expected, allowed = np.where(lost, np.nan, answer), np.where(lost, 0.0, np.inf)
                return wrong_elements(f"out[{k}]", answer, expected, lost, allowed, label=oracle.labels[k])
            verdict = PASS
        return verdict

    def _required(self, oracle: Oracle) -> Arrays:
        nans = [np.isnan(truth) for truth in oracle.truth]
        if self.pointwise:
            return nans
        # A reference may also spread NaN by multiplying it with zero, which a kernel need not do.
        low, high = (oracle.try_evaluate([_filled(array, pick) for array in oracle.arrays]) for pick in (0, -1))
        if low is None or high is None:
            return []
        return [nan & ~same(first, second) for nan, first, second in zip(nans, low, high, strict=True)]


def _filled(array: np.ndarray, pick: int) -> np.ndarray:
    """With its lowest or its highest number in the place of each NaN."""
    numbers = np.sort(array[~np.isnan(array)], axis=None)
    return np.where(np.isnan(array), numbers[pick], array) if 0 < numbers.size < array.size else array
