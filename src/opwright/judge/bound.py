"""The per-element error bound: |y - t| <= C * (ulp(t) + sqrt(n) * s + |e - t|). docs/judging.md explains it."""

import math
from dataclasses import dataclass

import numpy as np

from opwright._torch import is_inexact
from opwright.core.cause import Cause
from opwright.core.verdict import PASS, Verdict
from opwright.judge.arrays import C, distance, magnitude, precision, to_array, ulp
from opwright.judge.base import Judge, shapes_match_truth
from opwright.judge.exact import compare_exactly
from opwright.judge.mismatch import EAGER_WRONG_TOO, wrong_elements
from opwright.judge.oracle import Arrays, Oracle, smallest_normal

TOO_LOOSE = Verdict(
    "inconclusive",
    Cause("ill_conditioned", "the case is so ill-conditioned that half the right answer would also pass"),
)
UNATTAINABLE = Verdict(
    "inconclusive", Cause("reference_wrong_too", "the reference is wrong here too when it computes in float32")
)
RUNNING_SUM = Verdict(
    "inconclusive", Cause("running_sum", "a running sum of so many equal terms could be this far off")
)
CANCELLING_FORMULA = Verdict(
    "inconclusive", Cause("cancelling_formula", "rounding could take eager's own formula this far off")
)
_PROBES = (2, 16)
_SMALL_SHARE = 0.25
#: What an ordinary series or rational approximation of a special function loses.
_TAIL_ULPS = 64
_FLOAT64_EPS = 2.0**-52


@dataclass(frozen=True)
class Bound(Judge):
    pointwise: bool = False
    #: Whether an ill-conditioned input earns a wider bound.
    conditioned: bool = True
    #: Whether every element may carry the error of the largest.
    normwise: bool = False
    #: Whether a result that is far smaller than its input still owes its own digits, even where eager loses them.
    keeps_tails: bool = False

    def compare(self, oracle: Oracle, outputs: Arrays) -> Verdict:
        shapes = shapes_match_truth(oracle, outputs)
        if shapes is not PASS:
            return shapes
        verdicts = []
        for k, answer in enumerate(outputs):
            inexact = is_inexact(oracle.eager[k].dtype)
            verdict = _Output(self, oracle, k).judge(answer) if inexact else compare_exactly(oracle, k, answer)
            if verdict.failed:
                return verdict
            verdicts.append(verdict)
        doubts = [verdict for verdict in verdicts if verdict is not PASS and verdict is not TOO_LOOSE]
        # One tight output is enough to catch a zeroed or rescaled answer.
        tight = any(
            verdict is PASS and magnitude(truth).any() for verdict, truth in zip(verdicts, oracle.truth, strict=False)
        )
        return doubts[0] if doubts else TOO_LOOSE if TOO_LOOSE in verdicts and not tight else PASS


class _Output:
    """The bound for one inexact output. Each term costs more than the last, so it is added only when needed."""

    def __init__(self, rule: Bound, oracle: Oracle, k: int) -> None:
        self.rule, self.oracle, self.k = rule, oracle, k
        self.dtype = oracle.eager[k].dtype
        self.truth = oracle.truth[k]
        self.coarsest = oracle.coarsest(k)
        self.rounding = ulp(self.truth, self.coarsest)

    def error(self, answer: np.ndarray) -> np.ndarray:
        error = distance(answer, self.truth, self.dtype)
        return np.where(np.isfinite(self.truth), error, 0.0) if self.oracle.derivative else error

    def judge(self, answer: np.ndarray) -> Verdict:
        oracle, error = self.oracle, self.error(answer)
        if (error <= C * self.rounding).all():
            return self.accept(error, C * self.rounding)
        if oracle.flushed is not None:
            error = np.minimum(error, distance(answer, oracle.flushed[self.k], self.dtype))
            error = np.where((answer == 0) & (np.abs(self.truth) < smallest_normal(self.dtype)), 0.0, error)
        for probes in _PROBES:
            allowed = C * self.expected_error(probes)
            if (error <= allowed).all():
                return self.accept(error, allowed)
        plausible = self.plausible_for_eager()
        allowed = plausible if oracle.judging_eager else allowed + C * self.eager_error(plausible)
        if (error > allowed).any() and not oracle.judging_eager:
            between_steps = C * np.maximum.reduce([errors[self.k] for errors in oracle.intermediate_errors])
            allowed = allowed + (np.minimum(between_steps, plausible) if oracle.formulas else between_steps)
        if (error > allowed).any() and not oracle.judging_eager:
            allowed = allowed + C * oracle.fused_attention_error(self.k)
        wrong = error > allowed
        if not wrong.any():
            return self.accept(error, allowed)
        if oracle.judging_eager:
            single = oracle.in_single_precision
            if single is not None:
                wrong &= self.error(single[self.k]) <= plausible
            excuse = UNATTAINABLE
        else:
            eager_error = self.error(to_array(oracle.eager[self.k]))
            wrong &= ~((eager_error > plausible) & (error <= 2 * eager_error))
            excuse = EAGER_WRONG_TOO
        if not wrong.any():
            return excuse
        if self.is_within_running_sum(error):
            return RUNNING_SUM
        if self.is_within_eagers_formula(np.where(wrong, error, 0.0)):
            return CANCELLING_FORMULA
        return wrong_elements(f"out[{self.k}]", answer, self.truth, wrong, allowed, label=oracle.labels[self.k])

    def is_within_running_sum(self, error: np.ndarray) -> bool:
        """The rounding errors of equal terms add up, so they grow with the length and not with its root."""
        # A result that does not move with its inputs' scale, such as a cosine, still carries the error of its sums.
        each = np.maximum(self.movement(_PROBES[-1]), precision(self.dtype).working * magnitude(self.truth))
        return bool((error <= self.rounding + self.root_n**2 / 2 * each).all()) and self.oracle.repeats_terms(self.k)

    def is_within_eagers_formula(self, error: np.ndarray) -> bool:
        """A derivative's terms can be far larger than its inputs. Where those cancel, eager is right only by luck.

        Another order of the same terms moves the loss to other elements, but may not lose more than eager's worst.
        """
        if self.oracle.judging_eager or not self.oracle.formulas:
            return False
        formulas = self.oracle.intermediate_errors
        worst = max(float(errors.max(initial=0)) for errors in formulas[0])
        explained = np.maximum.reduce([errors[self.k] for errors in formulas])
        return bool((error <= C * np.minimum(explained, worst)).all())

    def movement(self, probes: int) -> np.ndarray | float:
        if not self.rule.conditioned:
            return 0.0
        return self.oracle.movement(self.k, probes, products=not self.rule.pointwise)

    @property
    def root_n(self) -> float:
        return 1.0 if self.rule.pointwise else math.sqrt(self.oracle.terms(self.k))

    def expected_error(self, probes: int) -> np.ndarray:
        """ulp(t) + sqrt(n) * s"""
        error = self.rounding + self.root_n * self.movement(probes)
        if self.rule.normwise:
            error = error + self.root_n * precision(self.dtype).working * magnitude(self.truth).max(initial=0)
        if not self.oracle.independent:
            # PyTorch in float64 cancels too: its gelu is 0 far in the tail, where a better kernel is not.
            error = error + _FLOAT64_EPS * self.oracle.scale
        return error

    def plausible_for_eager(self) -> np.ndarray:
        """The most that an ordinary formula loses. An eager error beyond it is a finding, and widens no bound.

        It may store intermediate results in the output's dtype, and cancel numbers of the inputs' size.
        """
        error = self.expected_error(_PROBES[-1])
        if self.rule.conditioned:
            stored = precision(self.coarsest).stored
            if self.rule.keeps_tails:
                # A half type's kernel computes in float32.
                error = error + _TAIL_ULPS * precision(self.coarsest).working * magnitude(self.truth)
            else:
                error = error + stored * self.oracle.scale
            # A sum rounds at the size of its result, even if that comes from a constant and not from the inputs.
            error = error + (self.root_n - 1) * precision(self.dtype).working * magnitude(self.truth)
            if stored > self.oracle.working_unit:
                error = error + self.oracle.stored_movement(self.k)
        return C * error

    def eager_error(self, plausible: np.ndarray) -> np.ndarray:
        """|e - t| where it is plausible, here and, beyond plain rounding, on inputs close by."""
        error = self.error(to_array(self.oracle.eager[self.k]))
        error = np.where(error <= plausible, error, 0.0)
        for eager, truth in self.oracle.nearby if self.rule.conditioned else ():
            if eager[self.k].shape == self.truth.shape:
                near = distance(eager[self.k], truth[self.k], self.dtype)
                counts = (near > 2 * ulp(truth[self.k], self.dtype)) & (near <= plausible)
                error = np.maximum(error, np.where(counts, near, 0.0))
        return error

    def share(self, error: np.ndarray, allowed: np.ndarray) -> float:
        """How much of the bound the error takes. A small share may be overstated, to spare the bound's costly terms."""

        def of(bound: np.ndarray) -> float:
            return float(np.where(error > 0, error / np.maximum(bound, allowed), 0).max(initial=0))

        if (share := of(allowed)) <= _SMALL_SHARE or (share := of(C * self.expected_error(_PROBES[0]))) <= _SMALL_SHARE:
            return share
        plausible = self.plausible_for_eager()
        return of(
            plausible
            if self.oracle.judging_eager
            else C * (self.expected_error(_PROBES[-1]) + self.eager_error(plausible))
        )

    def accept(self, error: np.ndarray, allowed: np.ndarray) -> Verdict:
        """An answer within the bound passes, unless the bound is too loose to tell it from half the truth."""
        size = magnitude(self.truth)
        if self.oracle.shares is not None:
            self.oracle.shares.append(self.share(error, allowed))
        if (allowed < size / 2).any() or (error <= ulp(self.truth, self.dtype)).all():
            return PASS
        # A truth of all zeros has no half. There, a bound far below the inputs' size is tight enough.
        return PASS if not size.any() and (allowed < self.oracle.scale / 2).all() else TOO_LOOSE


#: The default: within the error that rounding, summation order and the input's conditioning explain.
close: Judge = Bound()
#: `close` for an elementwise operator, where nothing is summed.
pointwise: Judge = Bound(pointwise=True)
#: `pointwise` for a special function, which exists to be accurate in its tails. Its reference has to be too.
relative: Judge = Bound(pointwise=True, keeps_tails=True)
#: Within a few ulps however ill-conditioned the input is, for results that can be computed exactly.
rounded: Judge = Bound(pointwise=True, conditioned=False)
#: `close`, and small elements may carry the rounding error of the largest, as in an FFT or a solver.
normwise: Judge = Bound(normwise=True)
