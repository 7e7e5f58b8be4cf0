"""Comparing two ways to make one call, such as with and without `out=`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.verdict import PASS, Verdict, first_problem
from opwright.execution.executor import Tensors
from opwright.judge.arrays import distance, identical, magnitude, precision, to_array
from opwright.judge.base import Leading, same_form
from opwright.judge.mismatch import wrong_elements

_DIFFERENT_ANSWER = Cause("different_answer", "a different answer")


def agree(
    trial: Trial, plain: Tensors, other: Tensors, how: str, *, judge: Callable[[Tensors], Verdict] | None = None
) -> Verdict:
    """Whether `other` is as right as `plain`. An error that they share is for `values` to report."""
    labels = trial.baseline.labels if len(trial.baseline.labels) == len(plain) else [""] * len(plain)
    if judge is None and isinstance(trial.judge, Leading):
        plain, other, labels = plain[:1], other[:1], labels[:1]
    judge = judge or trial.verdict
    form = same_form(other, plain, labels)
    if form.failed:
        return explained(form, how)
    if all(map(identical, plain, other)):
        return PASS
    first, second = judge(plain), judge(other)
    if first.status == "pass":
        return explained(second, how)
    if not (first.failed or second.failed):
        return first_problem([first, second])
    pairs = enumerate(zip(plain, other, strict=True))
    return explained(first_problem(_roughly_equal(k, *pair) for k, pair in pairs), how)


def explained(verdict: Verdict, how: str) -> Verdict:
    """A failure with the circumstances added to its cause."""
    return replace(verdict, cause=verdict.cause.under(how)) if verdict.failed else verdict


def against_plain_run(verdict: Verdict) -> Verdict:
    """A failure whose script compares the last run with the one before it, and quotes the answer of neither."""
    if (mismatch := verdict.mismatch) is None:
        return verdict
    expected = mismatch.probe.replace("out", "plain")
    return replace(verdict, mismatch=replace(mismatch, expected_probe=expected, uses_plain_run=True))


def _roughly_equal(k: int, plain: torch.Tensor, other: torch.Tensor) -> Verdict:
    """One of the two answers is wrong, so no bound applies. They must still share half of their digits."""
    expected, actual = to_array(plain), to_array(other)
    with np.errstate(all="ignore"):
        if is_inexact(plain.dtype):
            size = magnitude(expected) + magnitude(expected).mean() if expected.size else 0.0
            allowed = precision(plain.dtype).stored ** 0.5 * size
            wrong = distance(actual, expected, plain.dtype) > allowed
        else:
            allowed, wrong = 0.0, actual != expected
        if not wrong.any():
            return PASS
        return against_plain_run(wrong_elements(f"out[{k}]", actual, expected, wrong, allowed, cause=_DIFFERENT_ANSWER))
