"""Judging a derivative: in float64 by finite differences, and in narrower dtypes against the float64 one."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from opwright._torch import is_builtin, is_inexact
from opwright.checks._baseline import needing_eager
from opwright.checks._derivatives import Differentiable
from opwright.checks._torch_errors import lacks_derivative
from opwright.core.cause import Cause
from opwright.core.verdict import PASS, EarlyVerdict, Verdict
from opwright.execution.executor import Tensors
from opwright.graph.nodes import Graph
from opwright.graph.recording import record
from opwright.graph.replay import wide
from opwright.inputs.layouts import lay_out
from opwright.inputs.sample import widen
from opwright.judge.arrays import C, magnitude, precision, to_array, to_tensor
from opwright.judge.base import Judge, same_form
from opwright.judge.bound import close, normwise
from opwright.judge.differences import AT_A_KINK, Differences
from opwright.judge.extrapolation import relative_error
from opwright.judge.mismatch import EAGER_WRONG_TOO
from opwright.judge.oracle import Arrays, Oracle

_WIDE = (torch.float64, torch.complex128)
_NO_FINITE_OUTPUT = Verdict(
    "inconclusive", Cause("no_finite_output", "every output is NaN or infinite, so there is no derivative")
)


def check_derivative(build: Callable[[], Differentiable]) -> Verdict:
    """Build a derivative, run it on the backend and judge it. Code that has no such derivative is `unsupported`."""
    try:
        derivative = build()
        judge = DerivativeJudge(derivative)
        try:
            outcome = derivative.trial.run(derivative.program, derivative.fresh())
        except EarlyVerdict:
            if not derivative.trial.baseline.is_under_test:
                _ = judge.eager  # This skips the case if eager CPU raises too.
            raise
        return judge.verdict(outcome.outputs)
    except EarlyVerdict as raised:
        return lacking_derivative(raised.verdict)


def lacking_derivative(verdict: Verdict) -> Verdict:
    if verdict.status == "error" and lacks_derivative(verdict.error):
        return replace(verdict, status="unsupported")
    return verdict


def _evaluate(function: Differentiable, arrays: Arrays) -> Arrays:
    """The baseline's program in float64."""
    dtypes = [None if is_inexact(value.dtype) else value.dtype for value in function.values]
    tensors = list(map(to_tensor, arrays, dtypes))
    return [to_array(out) for out in function.trial.baseline.run(function.program, tensors)]


class DerivativeJudge:
    def __init__(self, derivative: Differentiable) -> None:
        assert derivative.lower is not None
        self.derivative, self.lower, self.trial = derivative, derivative.lower, derivative.trial
        self.point = [to_array(value) for value in derivative.values]

    @cached_property
    def eager(self) -> Tensors:
        with needing_eager("take this derivative"):
            return self.trial.baseline.run(self.derivative.program, self.derivative.values)

    @cached_property
    def oracle(self) -> Oracle:
        derivative, trial = self.derivative, self.trial
        inputs = dict(zip(derivative.program.inputs, derivative.values, strict=True))
        return Oracle(
            inputs=inputs,
            data=[name for name, value in inputs.items() if is_inexact(value.dtype)],
            eager=self.eager,
            run_eager=partial(trial.baseline.run, derivative.program),
            evaluate=partial(_evaluate, derivative),
            labels=derivative.labels,
            rng=partial(trial.sample.rng, "derivative oracle"),
            arithmetic=trial.backend.arithmetic,
            judging_eager=trial.baseline.is_under_test,
            derivative=True,
            passes_through=trial.recipe.narrower_dtype,
            formulas=self._formulas(),
        )

    def _formulas(self) -> list[Callable[[], Graph]]:
        """Eager's derivative, and that of an `--impl` which is written in PyTorch."""
        trial, program = self.trial, self.derivative.program

        def by_eager(*tensors: torch.Tensor) -> Tensors:
            return trial.baseline.run(program, tensors)

        def by_impl(*tensors: torch.Tensor) -> Tensors:
            pairs = zip(program.inputs, tensors, strict=True)
            copies = [tensor.clone().requires_grad_(name in program.requires_grad) for name, tensor in pairs]
            return program.around(program.inner())(*copies)

        def recorded(function: Callable[..., Tensors]) -> Graph:
            return record(function, self.derivative.values)[0]

        functions = [by_eager]
        if trial.executor.impl is not None and trial.backend.device == "cpu":
            functions.append(by_impl)
        return [partial(recorded, function) for function in functions]

    @cached_property
    def truth(self) -> Arrays | None:
        """The baseline's derivative in float64, if it has one."""
        oracle = self.oracle
        try:
            return oracle.truth
        except Exception:
            return None

    @cached_property
    def _tolerates_nan(self) -> bool:
        """Beside an output that is NaN or infinite, 0 * NaN reaches derivatives that no formula can protect.

        A first gradient is held to more where outputs are independent, as when one row is fully masked.
        """
        lower: Differentiable | None = self.lower
        undefined = False
        while lower is not None:
            undefined |= not all(out.isfinite().all() for out in lower.eager)
            lower = lower.lower
        if not undefined:
            return False
        only_overflow = self.differences is None or all(np.isfinite(part).all() for part in self.differences.centre)
        first_gradient = self.derivative.order == 1 and self.derivative.mode == "reverse"
        return only_overflow or self.trial.judge.pointwise or not first_gradient

    @cached_property
    def differences(self) -> Differences | None:
        """Finite differences of the function one order down, in the baseline or else in the NumPy reference."""
        lower, trial = self.lower, self.trial
        point = self.point[: len(lower.values)]
        candidates: list[Callable[[Arrays], Arrays]] = [partial(_evaluate, lower)]
        if trial.op.numpy and not lower.program.wrappers:
            candidates.append(trial.oracle.evaluate)
        for evaluate in map(self._by_definition, candidates):
            centre = _attempt(evaluate, None, point)
            if centre is not None:
                return Differences(partial(_attempt, evaluate, centre), point, centre, trial.sample.rng("differences"))
        return None

    def _by_definition(self, evaluate: Callable[[Arrays], Arrays]) -> Callable[[Arrays], Arrays]:
        """Where an option scales a gradient by design, each step away from the point is scaled alike."""
        specs, values = self.trial.recipe.tensors, self.trial.sample.values
        scales = {k: to_array(spec.gradient_scale(values)) for k, spec in enumerate(specs) if spec.gradient_scale}

        def scaled(arrays: Arrays) -> Arrays:
            steps = enumerate(zip(arrays, self.point, strict=False))
            return evaluate([at + (moved - at) * scales[k] if k in scales else moved for k, (moved, at) in steps])

        return scaled if scales else evaluate

    def _by_differences(self, answers: Arrays, slack: float = 0.0) -> Verdict:
        lower, derivative = self.lower, self.derivative
        if self.differences is None:
            return Verdict(
                "inconclusive",
                Cause("no_float64", "finite differences need float64, which neither it nor a reference takes"),
            )
        differences = replace(self.differences, slack=slack, tolerates_nan=self._tolerates_nan)
        wrt = [lower.program.inputs.index(name) for name in lower.wrt]
        seeds = self.point[len(lower.values) :]
        if derivative.mode == "reverse":
            return differences.judge_gradients(
                dict(zip(lower.varying, seeds, strict=True)), answers, wrt, derivative.labels
            )
        return differences.judge_tangents(dict(zip(wrt, seeds, strict=True)), answers, lower.varying, derivative.labels)

    @cached_property
    def _oracle_verdict(self) -> Verdict:
        """Whether the baseline's own float64 derivative is right."""
        assert self.truth is not None
        # A call that narrows its result has steps at the scale of finite differences.
        narrows = any(isinstance(leaf, torch.dtype) and leaf not in _WIDE for leaf in self.trial.recipe.call.leaves())
        verdict = PASS if narrows else self._by_differences(self.truth)
        is_undefined = verdict.failed and not all(np.isfinite(part).all() for part in self.truth)
        return AT_A_KINK if is_undefined and self._is_at_a_jump else verdict

    @property
    def _is_at_a_jump(self) -> bool:
        """A gradient may be defined as 0 where its function jumps. It then looks smooth, but has no derivative."""
        if self.lower.lower is None or (differences := DerivativeJudge(self.lower).differences) is None:
            return False
        function = self.lower.lower
        return differences.jumps([function.program.inputs.index(name) for name in function.wrt])

    @property
    def _eager_is_wrong(self) -> bool:
        """A second derivative can fit the finite differences of a first one that is itself wrong."""
        if self.truth is not None and self._oracle_verdict.failed:
            return True
        return self.lower.lower is not None and DerivativeJudge(self.lower)._eager_is_wrong

    def _error_of_eagers_slope(self) -> float:
        """The relative error of an elementwise operator's first derivative in float64, as far as it can be measured."""
        function = self.lower.lower or self.lower
        point = self.point[: len(function.values)]
        moving = [function.program.inputs.index(name) for name in function.wrt]

        def at(output: int, step: float) -> np.ndarray:
            return _evaluate(function, [x + step if i in moving else x for i, x in enumerate(point)])[output]

        try:
            slopes = _evaluate(function.derivative("dual"), [*point, *(np.ones_like(point[i]) for i in moving)])
            return max(relative_error(slope, partial(at, k)) for k, slope in zip(function.varying, slopes, strict=True))
        except Exception:
            return 0.0

    def _in_eagers_dtypes(self, outputs: Tensors) -> Tensors:
        """PyTorch's forward mode makes a 0-d tangent float64 wherever a Python float multiplies it."""
        if self.derivative.mode == "reverse" or len(outputs) != len(self.eager):
            return outputs
        return [
            out.to(eager.dtype) if not out.ndim and wide(out.dtype) == wide(eager.dtype) else out
            for out, eager in zip(outputs, self.eager, strict=True)
        ]

    def verdict(self, outputs: Tensors) -> Verdict:
        outputs = self._in_eagers_dtypes(outputs)
        form = same_form(outputs, self.eager, self.derivative.labels)
        if form.failed:
            return form
        with np.errstate(all="ignore"):
            answers = [to_array(output) for output in outputs]
            verdict = self._judge(answers)
        if verdict.failed and self._is_silently_absent(answers):
            return Verdict(
                "unsupported", Cause("zero_derivative", "it has no such derivative: autograd gives all zeros")
            )
        return verdict

    def _is_silently_absent(self, answers: Arrays) -> bool:
        """Without a forward or second derivative of its own, a user's kernel yields zeros and no error."""
        optional = self.derivative.order > 1 or self.derivative.mode != "reverse"
        return optional and not is_builtin(self.trial.subject) and not any(answer.any() for answer in answers)

    def _only_loses_digits(self, answers: Arrays) -> bool:
        """Whether half of the digits of the largest element are right everywhere."""
        assert self.truth is not None
        allowed = (precision(self.oracle.coarsest(k)).stored ** 0.5 * self.oracle.scale for k in range(len(answers)))
        errors = (
            np.where(np.isfinite(truth), np.abs(answer - truth), 0)
            for answer, truth in zip(answers, self.truth, strict=True)
        )
        return all((error <= limit).all() for error, limit in zip(errors, allowed, strict=True))

    def _is_at_a_tie(self, verdict: Verdict) -> bool:
        """Whether the gradient differs at one of several equal elements, of which the operator may pick any."""
        mismatch, lower = verdict.mismatch, self.lower
        if not (self.trial.judge.breaks_ties and self.derivative.mode == "reverse" and mismatch):
            return False
        sources = (self.point[lower.program.inputs.index(name)] for name in lower.wrt)
        shaped_alike = (x for x in sources if x.shape == np.shape(mismatch.actual))
        return any((x == x[mismatch.index]).sum() > 1 for x in shaped_alike)

    def _doubt(self, rule: Judge, answers: Arrays, is_wide: bool) -> Verdict | None:
        """Why an answer may be right although it is far from eager's in float64."""
        assert self.truth is not None
        pairs = list(zip(answers, self.truth, strict=True))

        def is_right_but_for(excused: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> bool:
            rest = [np.where(excused(answer, truth), truth, answer) for answer, truth in pairs]
            return not rule.compare(self.oracle, rest).failed

        if self.trial.baseline.is_under_test:
            return None
        if self._eager_is_wrong:
            return EAGER_WRONG_TOO
        if is_wide and self.trial.judge.pointwise:
            share = C * self._error_of_eagers_slope()
            if share and is_right_but_for(lambda answer, truth: np.abs(answer - truth) <= share * magnitude(truth)):
                return EAGER_WRONG_TOO
        is_undefined = all(out.numel() and not out.isfinite().any() for out in self.lower.eager)
        if is_undefined and is_right_but_for(lambda answer, _: ~np.isfinite(answer)):
            return _NO_FINITE_OUTPUT
        return None

    def _judge(self, answers: Arrays) -> Verdict:
        derivative, trial = self.derivative, self.trial
        is_wide = all(value.dtype in _WIDE for value in (*derivative.values, *self.eager) if is_inexact(value.dtype))
        if self.truth is None:
            unit = max(precision(out.dtype).stored for out in self.eager)
            size = max(float(magnitude(answer).max(initial=0)) for answer in answers) + 1
            return self._by_differences(answers, slack=C * unit * size)
        if self._tolerates_nan:
            answers = [
                np.where(np.isfinite(answer), answer, truth) for answer, truth in zip(answers, self.truth, strict=True)
            ]
        if trial.baseline.is_under_test and self._oracle_verdict.failed:
            if not is_wide or any(layout != "contiguous" for layout in derivative.layouts):
                # The fault is shown in float64, so that call must be the last one made.
                trial.run(derivative.program, [lay_out(widen(value), "contiguous") for value in derivative.values])
            return self._oracle_verdict
        # A factorisation or a solver promises no more of its derivatives than of its values.
        rule = normwise if trial.judge is normwise or trial.judge.invariant else close
        verdict = rule.compare(self.oracle, answers)
        if (
            verdict.failed
            and trial.baseline.is_under_test
            and is_builtin(trial.subject)
            and not is_wide
            and self._only_loses_digits(answers)
        ):
            return Verdict(
                "inconclusive",
                Cause("loses_digits", "eager's formula is right in float64, but loses digits in this dtype"),
            )
        if verdict.failed and self._is_at_a_tie(verdict):
            return AT_A_KINK
        if verdict.failed:
            return self._doubt(rule, answers, is_wide) or verdict
        if trial.baseline.is_under_test and is_wide:
            return self._oracle_verdict  # Agreeing with itself proves nothing.
        return verdict


def _attempt(evaluate: Callable[[Arrays], Arrays], like: Arrays | None, arrays: Arrays) -> Arrays | None:
    try:
        outputs = evaluate(arrays)
    except Exception:
        return None
    return outputs if like is None or [out.shape for out in outputs] == [out.shape for out in like] else None
