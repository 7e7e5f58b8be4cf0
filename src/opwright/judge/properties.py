"""Judges for answers that are not unique: they check what every right answer has in common."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opwright._torch import is_inexact
from opwright.core.cause import Cause
from opwright.core.errors import DeclarationError, describe
from opwright.core.quoting import quoted
from opwright.core.verdict import PASS, Verdict, first_problem
from opwright.judge.arrays import C, distance, magnitude, precision, same, to_array, to_tensor
from opwright.judge.base import Judge
from opwright.judge.mismatch import EAGER_WRONG_TOO, WRONG_VALUES, wrong_elements
from opwright.judge.oracle import Arrays, Oracle

_WRONG_SELECTION = Cause("wrong_selection", "wrong values selected")
_FALSE_CLAIM = Cause("false_claim", "it is not true that {claim}")


class _PropertyJudge(Judge):
    self_sufficient = True

    def faults(self, oracle: Oracle, outputs: Arrays) -> Iterator[Verdict]:
        raise NotImplementedError

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        verdict = first_problem(self.faults(oracle, outputs))
        if verdict.failed and not oracle.judging_eager:
            eager = first_problem(self.faults(oracle, [to_array(out) for out in oracle.eager]))
            return EAGER_WRONG_TOO if eager.failed else verdict
        return verdict


def _equal(
    cause: Cause, probe: str, actual: np.ndarray, expected: np.ndarray, expected_probe: str | None = None
) -> Verdict:
    wrong = ~same(actual, expected)
    return (
        wrong_elements(probe, actual, expected, wrong, cause=cause, expected_probe=expected_probe)
        if wrong.any()
        else PASS
    )


def sorted_values(out: Sequence[torch.Tensor]) -> tuple[torch.Tensor]:
    return (out[0].flatten().sort().values,)


@dataclass(frozen=True)
class _Selection(_PropertyJudge):
    of: str
    along: str
    default: int | None
    ordered: bool
    distinct: bool
    breaks_ties = True

    @property
    def invariant(self) -> Callable[..., Any] | None:  # type: ignore[override]
        return None if self.ordered else sorted_values

    def faults(self, oracle: Oracle, outputs: Arrays) -> Iterator[Verdict]:
        source, dim = np.atleast_1d(oracle.named(self.of)), oracle.named(self.along, self.default)
        source_text = f"{self.of}.reshape({list(source.shape)})"
        if dim is None:
            source, source_text, dim = source.ravel(), f"{self.of}.flatten()", 0
        if not outputs[-1].size:
            return
        lined_up = list(source.shape)
        lined_up[dim] = outputs[-1].size * source.shape[dim] // source.size
        index, index_text = outputs[-1].reshape(lined_up), f"out[-1].reshape({lined_up})"

        inside = (index >= 0) & (index < source.shape[dim])
        in_range_text = f"({index_text} >= 0) & ({index_text} < {source.shape[dim]})"
        yield _equal(
            Cause("index_out_of_range", "an index is out of range"), in_range_text, inside, np.ones_like(inside)
        )
        picked, picked_text = np.take_along_axis(source, index, dim), f"{source_text}.gather({dim}, {index_text})"

        first = oracle.truth[0].reshape(lined_up)
        truth = first if len(outputs) > 1 else np.take_along_axis(source, first, dim)
        found, found_text = (
            (outputs[0].reshape(lined_up), f"out[0].reshape({lined_up})") if len(outputs) > 1 else (picked, picked_text)
        )
        if oracle.arithmetic.flush_to_zero and found.dtype.kind == "f":
            tiny = torch.finfo(oracle.inputs[self.of].dtype).smallest_normal
            found, truth, picked = (np.where(np.abs(part) < tiny, 0.0, part) for part in (found, truth, picked))
        if self.ordered:
            yield _equal(_WRONG_SELECTION, found_text, found, truth)
        else:
            yield _equal(_WRONG_SELECTION, f"{found_text}.sort({dim}).values", np.sort(found, dim), np.sort(truth, dim))
        yield _equal(
            Cause("index_value_mismatch", "an index does not point at its value"),
            picked_text,
            picked,
            found,
            found_text,
        )
        if self.distinct:
            apart = np.diff(np.sort(index, dim), axis=dim) > 0
            yield _equal(
                Cause("index_repeated", "an index is repeated"),
                f"{index_text}.sort({dim}).values.diff(dim={dim}) > 0",
                apart,
                np.ones_like(apart),
            )


def selection(*, of: str, along: str, default: int | None = -1, ordered: bool = True, distinct: bool = True) -> Judge:
    """For operators that return (values, indices), or indices alone, and may break ties either way.

    Args:
        of, along: The names of the drawn tensor and dimension.
        default: The dimension when that draw is omitted. None means the flattened tensor.
        ordered: False if the selected elements may come in any order.
        distinct: False if an element may be selected twice.
    """
    return _Selection(of, along, default, ordered, distinct)


@dataclass(frozen=True)
class _Properties(_PropertyJudge):
    claims: Callable[..., dict[str, tuple[torch.Tensor, torch.Tensor]]]
    unique: tuple[int, ...]
    invariant: Callable[..., Any] | None

    def faults(self, oracle: Oracle, outputs: Arrays) -> Iterator[Verdict]:
        for k in self.unique:
            label = oracle.labels[k] or "the output"
            yield self._near(oracle, WRONG_VALUES.in_output(label), f"out[{k}]", outputs[k], oracle.truth[k])
        parameters = list(inspect.signature(self.claims).parameters.values())[1:]
        drawn = {each.name: oracle.named(each.name, each.default) for each in parameters}
        arguments = {name: to_tensor(value) if name in oracle.inputs else value for name, value in drawn.items()}
        try:
            claims = self.claims([to_tensor(output) for output in outputs], **arguments)
        except Exception as error:
            if all(same(output, to_array(eager)).all() for output, eager in zip(outputs, oracle.eager, strict=True)):
                raise DeclarationError(f"the judge's {self.claims.__name__} raised {describe(error)}") from error
            yield Verdict("fail", Cause("malformed_answer", "the answer is malformed"), describe(error))
            return
        spelt = ", ".join(
            f"{name}=wide({name})" if name in oracle.inputs else f"{name}={value!r}" for name, value in drawn.items()
        )
        for claim, pair in claims.items():
            actual, expected = (to_array(side) for side in torch.broadcast_tensors(*map(torch.as_tensor, pair)))
            pair_source = f"{self.claims.__name__}([wide(part) for part in out], {spelt})[{claim!r}]"
            probe = f"torch.broadcast_tensors(*map(torch.as_tensor, {pair_source}))"
            yield self._near(oracle, _FALSE_CLAIM.of(claim=claim), f"{probe}[0]", actual, expected, f"{probe}[1]")

    def _near(
        self,
        oracle: Oracle,
        cause: Cause,
        probe: str,
        actual: np.ndarray,
        expected: np.ndarray,
        expected_probe: str | None = None,
    ) -> Verdict:
        """Exact for integers. Otherwise normwise, which is all that a factorisation promises."""
        dtypes = [out.dtype for out in oracle.eager if is_inexact(out.dtype)]
        if not dtypes or actual.dtype.kind in "ib":
            wrong, allowed = ~same(actual, expected), 0.0
        else:
            allowed = (
                C * precision(dtypes[0]).stored * 2 * _norm(expected, oracle.terms(0)) + precision(dtypes[0]).floor
            )
            wrong = (
                distance(actual, expected, torch.complex128 if actual.dtype.kind == "c" else torch.float64) > allowed
            )
        if not wrong.any():
            return PASS
        helpers = _WIDE + quoted(self.claims) if expected_probe else ""
        return wrong_elements(
            probe, actual, expected, wrong, allowed, cause=cause, expected_probe=expected_probe, helpers=helpers
        )


def _norm(values: np.ndarray, terms: int) -> float:
    """About the 2-norm: that of a random matrix with such elements, or more where they share a large mean."""
    means = (
        np.abs(values.mean((-2, -1))) * math.sqrt(math.prod(values.shape[-2:]))
        if values.ndim > 1 and values.size
        else 0
    )
    return float(max(math.sqrt(terms) * magnitude(values).max(initial=0), magnitude(np.asarray(means)).max()))


_WIDE = "def wide(t):\n    return t.cdouble() if t.is_complex() else t.double() if t.is_floating_point() else t\n"


def properties(
    claims: Callable[..., dict[str, tuple[torch.Tensor, torch.Tensor]]],
    *,
    unique: Sequence[int] = (),
    invariant: Callable[..., Any] | None = None,
) -> Judge:
    """For answers, such as factorisations, that are right if some equations hold.

    Repro scripts quote `claims` and `invariant`, so each should be a `def` that needs only torch.

    Args:
        claims: Takes the list of outputs in float64, then any draws by name. Returns a dict from each claim, in
            words, to two tensors that must be equal: exactly for integers, else relative to the second's size.
        unique: The positions of outputs that all right answers share. They are compared with the truth.
        invariant: Maps the outputs to a tuple that all right answers share. Gradients are taken of it.
    """
    return _Properties(claims, tuple(unique), invariant)
