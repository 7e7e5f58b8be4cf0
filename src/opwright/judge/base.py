"""What every judge does: the number, shapes and dtypes of the outputs come first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opwright.core.cause import Cause
from opwright.core.verdict import PASS, Mismatch, Verdict, differs, first_problem
from opwright.judge.arrays import to_array
from opwright.judge.oracle import Arrays, Oracle

_WRONG_SHAPE = Cause("wrong_shape", "wrong shape")
_WRONG_STRUCTURE = Cause("wrong_structure", "its result has another structure")
_WRONG_DTYPE = Cause("wrong_dtype", "wrong dtype")


class Judge:
    """Decides whether an answer is right. The built-in judges are the only ones; combine them with `by_case`."""

    #: Each output element depends on the same element of the inputs alone.
    pointwise = False
    #: Two right answers differ at random.
    random = False
    #: Right answers may pick different ones of equal elements.
    breaks_ties = False
    #: It can fault eager's answer without a reference.
    self_sufficient = False
    #: Maps the outputs to ones that all right answers share. Gradients are taken of these.
    invariant: Callable[..., Any] | None = None

    def for_case(self, drawn: Mapping[str, Any]) -> "Judge":
        return self

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        raise NotImplementedError

    def verdict(self, oracle: Oracle, outputs: Sequence[torch.Tensor]) -> Verdict:
        form = same_form(outputs, oracle.eager, oracle.labels)
        if form.failed:
            return form
        with np.errstate(all="ignore"):
            return self.compare(oracle, [to_array(output) for output in outputs])


def same_form(outputs: Sequence[torch.Tensor], wanted: Sequence[torch.Tensor], labels: Sequence[str]) -> Verdict:
    if len(outputs) != len(wanted):
        return differs(Cause("wrong_output_count", "wrong number of outputs"), "len(out)", len(outputs), len(wanted))
    for k, (output, other, label) in enumerate(zip(outputs, wanted, labels, strict=True)):
        if output.shape != other.shape:
            return differs(
                _WRONG_SHAPE.in_output(label), f"list(out[{k}].shape)", list(output.shape), list(other.shape)
            )
        if output.dtype != other.dtype:
            return differs(_WRONG_DTYPE.in_output(label), f"out[{k}].dtype", output.dtype, other.dtype)
    return PASS


def same_structure(probe: str, actual: Mapping[str, str], expected: Mapping[str, str]) -> Verdict:
    """Each says what stands at each path of a result."""
    for path in dict.fromkeys([*expected, *actual]):
        if actual.get(path) != expected.get(path):
            detail = f"at result{path} expected {expected.get(path, 'nothing')}, got {actual.get(path, 'nothing')}"
            return Verdict("fail", _WRONG_STRUCTURE, detail, Mismatch(probe, dict(actual), dict(expected)))
    return PASS


def shapes_match_truth(oracle: Oracle, outputs: Arrays) -> Verdict:
    """A reference may cover only the leading outputs."""
    verdicts = (
        differs(_WRONG_SHAPE, f"list(out[{k}].shape)", list(output.shape), list(truth.shape))
        for k, (output, truth) in enumerate(zip(outputs, oracle.truth, strict=False))
        if output.shape != truth.shape
    )
    verdict = first_problem(verdicts)
    if verdict.failed and not oracle.judging_eager:
        return Verdict(
            "inconclusive", Cause("reference_shape_differs", "eager CPU and the reference disagree on the shape")
        )
    return verdict


class _Uninitialised(Judge):
    random = True

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        return shapes_match_truth(oracle, outputs)


#: Only the shape and the dtype are promised.
uninitialised: Judge = _Uninitialised()


class Both(Judge):
    """`leading` judges the first output, and `whole` all of them together."""

    self_sufficient = True

    def __init__(self, leading: Judge, whole: Judge) -> None:
        self.leading, self.whole, self.random = leading, whole, leading.random

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        return first_problem([self.leading.compare(oracle, outputs[:1]), self.whole.compare(oracle, outputs)])


class Leading(Judge):
    """Only the first output has a defined shape and values."""

    self_sufficient = True

    def __init__(self, judge: Judge) -> None:
        self.judge = judge

    def verdict(self, oracle: Oracle, outputs: Sequence[torch.Tensor]) -> Verdict:
        return self.judge.verdict(replace(oracle, eager=oracle.eager[:1], labels=oracle.labels[:1]), outputs[:1])


@dataclass(frozen=True)
class _ByCase(Judge):
    choose: Callable[[Mapping[str, Any]], Judge]

    def for_case(self, drawn: Mapping[str, Any]) -> Judge:
        return self.choose(drawn).for_case(drawn)


def by_case(choose: Callable[[Mapping[str, Any]], Judge]) -> Judge:
    """A judge that depends on the case. `choose` gets the draws by name, less those that were omitted."""
    return _ByCase(choose)
