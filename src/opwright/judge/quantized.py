"""The judge of operators that round a real number to a byte."""

import numpy as np

from opwright.core.cause import Cause
from opwright.core.verdict import PASS, Verdict
from opwright.judge.base import Judge, shapes_match_truth
from opwright.judge.mismatch import wrong_elements
from opwright.judge.oracle import Arrays, Oracle

#: Half a step, and float32's rounding of terms as large as 2**15 steps.
_ALLOWED = 0.5 + 2.0**-8


class _NearestByte(Judge):
    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        shapes = shapes_match_truth(oracle, outputs)
        if shapes is not PASS:
            return shapes
        answer, truth = outputs[0], np.clip(oracle.truth[0], 0, 255)
        wrong = ~(np.abs(answer - truth) <= _ALLOWED)
        if wrong.any():
            return wrong_elements("out[0]", answer.astype(np.float64), truth, wrong, _ALLOWED)
        if truth.size and truth.max() <= _ALLOWED:
            return Verdict("inconclusive", Cause("all_zeros", "the right answer is all zeros"))
        return PASS


#: The reference gives the unrounded value, and the answer is the nearest of 0 to 255. A near tie may go either way.
nearest_byte: Judge = _NearestByte()
