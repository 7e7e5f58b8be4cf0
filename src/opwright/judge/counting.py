"""Judging a call on more equal elements than float32 can count. It takes one run of the reference, and no bound."""

import numpy as np

from opwright._torch import is_inexact
from opwright.core.cause import Cause
from opwright.core.verdict import PASS, Verdict, first_problem
from opwright.judge.arrays import distance, magnitude, to_array
from opwright.judge.base import Judge, shapes_match_truth
from opwright.judge.exact import compare_exactly
from opwright.judge.mismatch import EAGER_WRONG_TOO, wrong_elements
from opwright.judge.oracle import Arrays, Oracle

#: A count that stalls at 2**24 is short by a fifth. Sums in lanes or blocks are off by far less than this share.
_SHARE = 0.05
#: Ones have no variance, but they get one of 0.04 around a mean that has stalled.
_INSTEAD_OF_ZERO = 0.005
_MISCOUNTED = Cause("wrong_values", "wrong values above 2**24 elements")


class _Counting(Judge):
    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        shapes = shapes_match_truth(oracle, outputs)
        if shapes is not PASS:
            return shapes
        return first_problem(_compare(oracle, k, answer) for k, answer in enumerate(outputs))


def _compare(oracle: Oracle, k: int, answer: np.ndarray) -> Verdict:
    truth, dtype = oracle.truth[k], oracle.eager[k].dtype
    if not is_inexact(dtype):
        return compare_exactly(oracle, k, answer)
    allowed = _SHARE * magnitude(truth).max(initial=0) or _INSTEAD_OF_ZERO
    wrong = distance(answer, truth, dtype) > allowed
    if not wrong.any():
        return PASS
    if not oracle.judging_eager:
        wrong &= distance(to_array(oracle.eager[k]), truth, dtype) <= allowed
        if not wrong.any():
            return EAGER_WRONG_TOO
    return wrong_elements(f"out[{k}]", answer, truth, wrong, allowed, label=oracle.labels[k], cause=_MISCOUNTED)


counting: Judge = _Counting()
