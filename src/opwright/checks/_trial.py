"""One case in the hands of one check: its programs, its oracle, and a way to run things on the backend."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import torch

from opwright._torch import is_custom_op, is_inexact, public_path
from opwright.checks._program import Program, arguments, flatten, returning
from opwright.core.backend import Backend
from opwright.core.call import OMIT, Call
from opwright.core.errors import DeclarationError, describe
from opwright.core.verdict import PASS, Verdict, first_problem
from opwright.inputs.examples import EXAMPLE, is_as_given
from opwright.inputs.sample import Sample
from opwright.inputs.spec import TensorSpec
from opwright.judge.arrays import distance, identical, magnitude, precision, to_array, to_tensor
from opwright.judge.base import Judge, Leading, same_form
from opwright.judge.bound import close
from opwright.judge.mismatch import wrong_elements
from opwright.judge.oracle import Arrays, Oracle

Tensors = Sequence[torch.Tensor]
_WIDER = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64) | {
    torch.complex64: torch.complex128
}


class Settled(Exception):
    """Ends a check early with a verdict, such as when the code under test raises."""

    def __init__(self, verdict: Verdict, error: BaseException | None = None) -> None:
        super().__init__(verdict.message)
        self.verdict, self.error = verdict, error


@dataclass(frozen=True)
class Outcome:
    #: The outputs, on the CPU.
    outputs: tuple[torch.Tensor, ...]
    #: The inputs and outputs as the backend left them, on its device.
    placed: Tensors
    raw: Tensors


class Executor(Protocol):
    backend: Backend
    #: The user's function in place of the operator, if there is one.
    impl: Callable[..., Any] | None

    def run(self, trial: "Trial", program: Program, tensors: Tensors) -> Outcome:
        """Run on the backend. Raises `Settled` if the code under test raises."""

    def consulting_oracle(self, trial: "Trial") -> AbstractContextManager[None]:
        """Surrounds calls to eager and the reference, so that a crash there is not blamed on the backend."""


class Trial:
    def __init__(self, sample: Sample, executor: Executor) -> None:
        self.sample, self.recipe, self.op = sample, sample.recipe, sample.recipe.op
        self.executor, self.backend = executor, executor.backend
        self.names = tuple(spec.name for spec in self.recipe.tensors)
        self.subject = executor.impl or self.op.fn

    @cached_property
    def drawn(self) -> dict[str, Any]:
        return {name: choice.value for name, choice in self.recipe.choices.items() if choice.value is not OMIT}

    @cached_property
    def judge(self) -> Judge:
        return (self.op.judge or close).for_case(self.drawn)

    @property
    def mutated(self) -> list[str]:
        return list(self.recipe.mutated)

    # The baseline: what eager PyTorch on the CPU does

    def bind(self, tensors: Sequence[Any], *, wide: bool = False) -> Call:
        """The case's call on these tensors or arrays. With `wide`, a `dtype=` argument is widened as they were."""
        by_name = dict(zip(self.names, tensors, strict=False))

        def fill(leaf: Any) -> Any:
            if isinstance(leaf, TensorSpec):
                return by_name[leaf.name]
            return _WIDER.get(leaf, leaf) if wide and isinstance(leaf, torch.dtype) else leaf

        return self.recipe.call.map(fill)

    @cached_property
    def _baseline(self) -> tuple[Callable[..., Any], Any, Tensors]:
        """The function that stands for eager, its answer, and its inputs afterwards.

        A PyTorch reference is trusted over the declared function, unless it answers in some other type.
        """
        reference = None if self.op.unmet_requirement else self.op.reference
        if reference is not None:
            tensors = self.sample.fresh(contiguous=True)
            try:
                with self.executor.consulting_oracle(self):
                    result = self.bind(tensors).apply(reference)
            except Exception as error:
                if not self.backend.refuses(error):
                    raise self._reference_failed(error) from error
            else:
                leaves = result if isinstance(result, (tuple, list)) else [result]
                widened = self.recipe.dtype in _WIDER and any(
                    getattr(leaf, "dtype", None) in _WIDER.values() for leaf in leaves
                )
                if not widened and not any(isinstance(leaf, (np.ndarray, np.generic)) for leaf in leaves):
                    return reference, result, tensors
        tensors = self.sample.fresh(contiguous=True)
        try:
            with self.executor.consulting_oracle(self):
                return self.op.fn, self.bind(tensors).apply(self.op.fn), tensors
        except Exception as error:
            if not self.on_eager_cpu:
                raise Settled(Verdict("skipped", "eager CPU rejects this call", describe(error))) from error
            self.check_reference_accepts()
            self.run(self.raw_program, self.sample.fresh(contiguous=True))
            raise Settled(Verdict("flaky", "it raised once and not again", describe(error))) from error

    def check_reference_accepts(self) -> None:
        if self.op.numpy is not None and not self._known_valid:
            self._by_numpy([to_array(tensor) for tensor in self.sample.fresh()])

    @property
    def _known_valid(self) -> bool:
        return self.op.inputs is not None or EXAMPLE not in self.recipe.choices or is_as_given(self.recipe.case.params)

    def _reference_failed(self, error: Exception) -> Exception:
        if not self._known_valid:
            return Settled(Verdict("skipped", "the reference rejects this variation of the example", describe(error)))
        hint = " If it is written for NumPy arrays, pass it as `numpy=`." if self.op.reference else ""
        return DeclarationError(f"{self.op.name}: the reference raised {describe(error)}.{hint}")

    @property
    def on_eager_cpu(self) -> bool:
        return (
            self.executor.impl is None
            and self.backend.device == "cpu"
            and not self.backend.compiles
            and "eager" in self.backend.capabilities
        )

    @property
    def baseline(self) -> Callable[..., Any]:
        return self._baseline[0]

    @property
    def judging_eager(self) -> bool:
        """Whether the code under test is the baseline itself."""
        return self.on_eager_cpu and self.baseline is self.op.fn

    @property
    def result(self) -> Any:
        """What the baseline returned."""
        return self._baseline[1]

    @property
    def returns_number(self) -> bool:
        """Whether it answers with a Python number, which transforms and graphs cannot carry."""
        return isinstance(self.result, (int, float, complex))

    @cached_property
    def eager(self) -> tuple[torch.Tensor, ...]:
        """The baseline's outputs, then the inputs that the operator writes to."""
        try:
            return flatten(self.result) + self._written(self._baseline[2])
        except (TypeError, RuntimeError, ValueError) as error:
            raise DeclarationError(f"{self.op.name} returns something other than tensors and numbers") from error

    def _written(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(tensor for name, tensor in zip(self.names, tensors, strict=False) if name in self.recipe.mutated)

    @cached_property
    def labels(self) -> list[str]:
        count = len(self.eager) - len(self.mutated)
        fields = [name for name in getattr(type(self.result), "__match_args__", ()) if isinstance(name, str)]
        outputs = [""] if count == 1 else fields if len(fields) == count else [f"output {k}" for k in range(count)]
        return outputs + [f"the updated {name}" for name in self.mutated]

    # Programs

    @cached_property
    def _spelling(self) -> tuple[list[str], dict[str, Any]]:
        constants: dict[str, Any] = {}
        return arguments(self.recipe.call, constants), constants

    @property
    def arguments(self) -> list[str]:
        """Source for each argument of the call."""
        return self._spelling[0]

    def expression(self, *more: str) -> str:
        return f"op({', '.join([*self.arguments, *more])})"

    def program_of(self, body: Sequence[str], *, more: Sequence[str] = (), **names: Any) -> Program:
        """A program over the case's tensors and `more`."""
        return Program((*self.names, *more), tuple(body), {"op": self.subject, **self._spelling[1], **names})

    @property
    def raw_program(self) -> Program:
        """The call alone, for when there is no answer to tell how its outputs are arranged."""
        return self.program_of([self.expression(), "return ()"])

    @cached_property
    def program(self) -> Program:
        """The plain call. Its outputs line up with `eager`."""
        return self.program_of(returning(self.expression(), self.result, self.mutated))

    def run(self, program: Program, tensors: Tensors) -> Outcome:
        if self.judge.random:
            torch.manual_seed(int(self.sample.rng("random operator").integers(2**62)))
        return self.executor.run(self, program, tensors)

    def run_plain(self, *, contiguous: bool = False) -> tuple[torch.Tensor, ...]:
        """The plain call's outputs, to compare others with. If it raises, that is for `values` to report."""
        program = self.program
        try:
            return self.run(program, self.sample.fresh(contiguous=contiguous)).outputs
        except Settled as raised:
            raise Settled(Verdict("skipped", "the plain call does not run", raised.verdict.message)) from raised

    @property
    def users_own(self) -> bool:
        """Whether the code under test is a user's plain function, which promises less than an operator does."""
        return public_path(self.subject) is None

    @property
    def is_builtin(self) -> bool:
        return not self.users_own and not is_custom_op(self.subject)

    def run_eagerly(self, program: Program, tensors: Tensors) -> tuple[torch.Tensor, ...]:
        """Run a program with the baseline in place of the code under test, on copies of `tensors`."""
        program = program.with_op(self.baseline)
        copies = [tensor.detach().clone() for tensor in tensors]
        for name, tensor in zip(program.inputs, copies, strict=True):
            tensor.requires_grad_(name in program.requires_grad)
        with self.executor.consulting_oracle(self):
            return tuple(program.around(program.inner())(*copies))

    @contextmanager
    def needing_eager(self, what: str) -> Iterator[None]:
        """If eager CPU raises inside, the check has nothing to compare with."""
        try:
            yield
        except (Settled, DeclarationError):
            raise
        except Exception as error:
            raise Settled(Verdict("skipped", f"eager CPU cannot {what}", describe(error)), error) from error

    # Truth

    def _by_numpy(self, arrays: Arrays) -> Arrays:
        assert self.op.numpy is not None
        copies = [array.copy() for array in arrays]
        extra = {"test_dtype": self.recipe.dtype} if _takes_test_dtype(self.op.numpy) else {}
        try:
            with np.errstate(all="ignore"), self.executor.consulting_oracle(self):
                result = self.bind(copies).apply(self.op.numpy, **extra)
        except Exception as error:
            raise self._reference_failed(error) from error
        parts = [part for part in result if part is not None] if isinstance(result, (tuple, list)) else [result]
        return [_as_wide_array(part) for part in (*parts, *self._written(copies))]

    def _by_torch(self, arrays: Arrays) -> Arrays:
        fn = self.op.reference if self.op.reference and not self.op.unmet_requirement else self.op.fn
        with self.executor.consulting_oracle(self):
            try:
                tensors = [
                    self._like_input(name, array, wide=True) for name, array in zip(self.names, arrays, strict=True)
                ]
                result = self.bind(tensors, wide=True).apply(fn)
            except Exception:
                # Without a float64 kernel, the test dtype is the best there is.
                tensors = [
                    self._like_input(name, array, wide=False) for name, array in zip(self.names, arrays, strict=True)
                ]
                result = self.bind(tensors).apply(self.baseline)
        return [to_array(part) for part in flatten(result) + self._written(tensors)]

    def _like_input(self, name: str, array: np.ndarray, *, wide: bool) -> torch.Tensor:
        keep_wide = wide and array.dtype.kind in "fc"
        return to_tensor(array, None if keep_wide else self.sample.values[name].dtype)

    def _checked_count(self, truth: Arrays) -> Arrays:
        if len(truth) != len(self.eager) and not self.judge.self_sufficient:
            raise DeclarationError(f"{self.op.name} returns {len(self.eager)} tensors, and its reference {len(truth)}")
        return truth

    @cached_property
    def oracle(self) -> Oracle:
        independent = self.op.numpy is not None and not self.op.unmet_requirement
        evaluate = self._by_numpy if independent else self._by_torch
        return Oracle(
            inputs={name: self.sample.values[name] for name in self.names},
            data=[spec.name for spec in self.recipe.tensors if not spec.steers],
            eager=self.eager,
            run_eager=partial(self.run_eagerly, self.program),
            evaluate=lambda arrays: self._checked_count(evaluate(arrays)),
            labels=self.labels,
            rng=partial(self.sample.rng, "oracle"),
            drawn=self.drawn,
            arithmetic=self.backend.arithmetic,
            independent=independent,
            judging_eager=self.judging_eager,
        )

    def verdict(self, outputs: Tensors) -> Verdict:
        """Judge the plain call's outputs."""
        return self.judge.verdict(self.oracle, outputs)

    def agree(
        self, plain: Tensors, other: Tensors, how: str, *, judge: Callable[[Tensors], Verdict] | None = None
    ) -> Verdict:
        """Whether two ways to make one call give the same answer. An error that they share is for `values`."""
        labels = self.labels if len(self.labels) == len(plain) else [""] * len(plain)
        if judge is None and isinstance(self.judge, Leading):
            plain, other, labels = plain[:1], other[:1], labels[:1]
        judge = judge or self.verdict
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
        return explained(
            first_problem(_roughly_equal(k, a, b) for k, (a, b) in enumerate(zip(plain, other, strict=True))), how
        )


def explained(verdict: Verdict, how: str) -> Verdict:
    """A failure with the circumstances added to its cause."""
    return replace(verdict, cause=f"{verdict.cause} {how}") if verdict.failed else verdict


def _roughly_equal(k: int, plain: torch.Tensor, other: torch.Tensor) -> Verdict:
    """For two answers of which one is wrong, so that no bound applies: they must share half of their digits."""
    expected, actual = to_array(plain), to_array(other)
    with np.errstate(all="ignore"):
        if is_inexact(plain.dtype):
            allowed = precision(plain.dtype).stored ** 0.5 * (
                magnitude(expected) + magnitude(expected).mean() if expected.size else 0.0
            )
            wrong = distance(actual, expected, plain.dtype) > allowed
        else:
            allowed, wrong = 0.0, actual != expected
        if not wrong.any():
            return PASS
        return wrong_elements(
            f"out[{k}]", actual, expected, wrong, allowed, cause="a different answer", expected_probe=f"plain[{k}]"
        )


def _as_wide_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(
        {"f": np.float64, "c": np.complex128, "b": np.bool_}.get(array.dtype.kind, np.int64), copy=False
    )


def _takes_test_dtype(reference: Callable[..., Any]) -> bool:
    code = getattr(inspect.unwrap(getattr(reference, "func", reference)), "__code__", None)
    return code is not None and "test_dtype" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
