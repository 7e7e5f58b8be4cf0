"""Judges for answers with one right value: data movement, integers, comparisons and rounding."""

from dataclasses import dataclass

import numpy as np

from opwright._torch import is_inexact
from opwright.core.cause import Cause
from opwright.core.verdict import PASS, Verdict, first_problem
from opwright.judge.arrays import round_to, same, to_array
from opwright.judge.base import Judge, shapes_match_truth
from opwright.judge.mismatch import EAGER_WRONG_TOO, wrong_elements
from opwright.judge.oracle import Arrays, Oracle, smallest_normal


def _unequal(oracle: Oracle, k: int, answer: np.ndarray, truth: np.ndarray) -> np.ndarray:
    wrong = ~same(answer, truth)
    if wrong.any() and oracle.flushed is not None:
        dtype = oracle.eager[k].dtype
        for right in (truth, round_to(oracle.flushed[k], dtype)):
            wrong &= ~same(answer, right)
            if is_inexact(dtype):
                wrong &= ~((answer == 0) & (np.abs(right) < smallest_normal(dtype)))
    return wrong


def compare_exactly(oracle: Oracle, k: int, answer: np.ndarray, *, signs: bool = False) -> Verdict:
    """Output `k` against the truth, rounded to its dtype."""
    truth = oracle.rounded_truth(k)
    wrong = _unequal(oracle, k, answer, truth)
    if wrong.any():
        if not oracle.judging_eager:
            wrong &= same(to_array(oracle.eager[k]), truth)
        if not wrong.any():
            return EAGER_WRONG_TOO
        return wrong_elements(f"out[{k}]", answer, truth, wrong, label=oracle.labels[k])
    if signs and oracle.arithmetic.signed_zeros and answer.dtype.kind == "f":
        right = np.signbit(truth)
        wrong = (truth == 0) & (np.signbit(answer) != right)
        if wrong.any() and not oracle.judging_eager:
            wrong &= np.signbit(to_array(oracle.eager[k])) == right
        if wrong.any():
            negative, wanted = (
                np.signbit(answer) & (answer == 0),
                np.where(wrong, right, np.signbit(answer)) & (answer == 0),
            )
            # PyTorch has no signbit for float8.
            values = f"out[{k}].float()" if oracle.eager[k].itemsize == 1 else f"out[{k}]"
            probe = f"{values}.signbit() & ({values} == 0)"
            return wrong_elements(
                probe,
                negative,
                wanted,
                wrong,
                label=oracle.labels[k],
                cause=Cause("wrong_zero_sign", "wrong sign of zero"),
            )
    return PASS


@dataclass(frozen=True)
class _Exact(Judge):
    signs: bool

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        shapes = shapes_match_truth(oracle, outputs)
        if shapes is not PASS:
            return shapes
        return first_problem(compare_exactly(oracle, k, answer, signs=self.signs) for k, answer in enumerate(outputs))


#: Equal to the truth rounded to the output's dtype. Zeros of either sign are equal.
exact: Judge = _Exact(signs=False)
#: `exact`, and a zero has the right sign.
bitwise: Judge = _Exact(signs=True)
