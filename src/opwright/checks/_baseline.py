"""The baseline: what eager PyTorch on the CPU answers for a case, in the case's own dtype."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from opwright._torch import is_builtin
from opwright.checks._reference import WIDER, by_numpy, is_known_valid, reference_failure
from opwright.core.cause import Cause
from opwright.core.errors import DeclarationError, describe
from opwright.core.verdict import EarlyVerdict, Verdict, not_applicable
from opwright.execution.executor import Executor, Tensors
from opwright.execution.program import Program, flatten
from opwright.execution.program_builder import ProgramBuilder
from opwright.inputs.sample import Sample
from opwright.judge.arrays import to_array

_EAGER_REJECTS = Cause("eager_rejects", "eager CPU rejects this call")
_NEEDS_REFERENCE = Cause(
    "needs_reference",
    "eager CPU rejects this call. An operator with no CPU kernel needs `reference=`, a function that runs on the CPU",
)
_EAGER_CANNOT = Cause("eager_cannot", "eager CPU cannot {what}")
_RAISED_ONCE = Cause("raised_once", "it raised once and not again")


class _Answer(NamedTuple):
    function: Callable[..., Any]
    result: Any
    #: The inputs as the call left them.
    inputs: Tensors


class Baseline:
    """The call is made on first use. If eager raises, that use raises `EarlyVerdict`."""

    def __init__(self, sample: Sample, executor: Executor) -> None:
        self._sample, self._recipe, self._executor = sample, sample.recipe, executor

    def _call(self, function: Callable[..., Any]) -> _Answer:
        inputs = self._sample.fresh(contiguous=True)
        with self._executor.running_oracle(self._recipe.op):
            return _Answer(function, self._recipe.bind(inputs).apply(function), inputs)

    def _by_reference(self) -> _Answer | None:
        """A PyTorch reference is trusted over the declared function, unless it answers in some other type."""
        op = self._recipe.op
        if op.reference is None or op.unmet_requirement:
            return None
        try:
            answer = self._call(op.reference)
        except Exception as error:
            if self._executor.backend.refuses(error):
                return None
            raise reference_failure(self._recipe, error) from error
        leaves = answer.result if isinstance(answer.result, (tuple, list)) else [answer.result]
        widened = self._recipe.dtype in WIDER and any(getattr(leaf, "dtype", None) in WIDER.values() for leaf in leaves)
        return None if widened or any(isinstance(leaf, (np.ndarray, np.generic)) for leaf in leaves) else answer

    def _by_declared_function(self) -> _Answer:
        sample, recipe = self._sample, self._recipe
        try:
            return self._call(recipe.op.fn)
        except Exception as error:
            if recipe.is_undeclared:
                raise EarlyVerdict(
                    not_applicable("the case goes beyond the declaration, and eager CPU rejects it")
                ) from error
            if not self._executor.is_eager_cpu:
                may_be_device_only = self._executor.backend.device != "cpu" and not is_builtin(recipe.op.fn)
                cause = _NEEDS_REFERENCE if may_be_device_only and recipe.op.reference is None else _EAGER_REJECTS
                raise EarlyVerdict(Verdict("skipped", cause, describe(error), error=error)) from error
            # Eager is under test, so its error is a finding, unless the reference rejects this call too.
            if recipe.op.numpy is not None and not is_known_valid(recipe):
                by_numpy(recipe, self._executor, [to_array(tensor) for tensor in sample.fresh()])
            program = ProgramBuilder(recipe, recipe.op.fn).discarded_call()
            self._executor.run(sample, program, sample.fresh(contiguous=True))
            raise EarlyVerdict(Verdict("flaky", _RAISED_ONCE, describe(error))) from error

    @cached_property
    def _answer(self) -> _Answer:
        return self._by_reference() or self._by_declared_function()

    @property
    def function(self) -> Callable[..., Any]:
        return self._answer.function

    @property
    def result(self) -> Any:
        """What the function returned, as it returned it."""
        return self._answer.result

    @property
    def is_under_test(self) -> bool:
        """Whether the code under test is the baseline itself, so that agreeing with it proves nothing."""
        return self._executor.is_eager_cpu and self.function is self._recipe.op.fn

    @property
    def returns_number(self) -> bool:
        """Whether it answers with a Python number, which transforms and graphs cannot carry."""
        return isinstance(self.result, (int, float, complex))

    @cached_property
    def outputs(self) -> tuple[torch.Tensor, ...]:
        """The result's tensors, and then the inputs that the operator writes to."""
        try:
            return flatten(self.result) + self._recipe.written(self._answer.inputs)
        except (TypeError, RuntimeError, ValueError) as error:
            raise DeclarationError(
                f"{self._recipe.op.name} returns something other than tensors and numbers"
            ) from error

    @cached_property
    def labels(self) -> list[str]:
        """What messages call each of `outputs`. A single output needs no name."""
        count = len(self.outputs) - len(self._recipe.mutated)
        fields = [name for name in getattr(type(self.result), "__match_args__", ()) if isinstance(name, str)]
        outputs = [""] if count == 1 else fields if len(fields) == count else [f"output {k}" for k in range(count)]
        return outputs + [f"the updated {name}" for name in self._recipe.mutated]

    def run(self, program: Program, tensors: Tensors) -> tuple[torch.Tensor, ...]:
        """Run a program with the baseline in place of the code under test, on copies of `tensors`."""
        program = program.with_op(self.function)
        copies = [tensor.detach().clone() for tensor in tensors]
        for name, tensor in zip(program.inputs, copies, strict=True):
            tensor.requires_grad_(name in program.requires_grad)
        with self._executor.running_oracle(self._recipe.op):
            return tuple(program.around(program.inner())(*copies))


@contextmanager
def needing_eager(what: str) -> Iterator[None]:
    """If eager CPU raises inside, the check has nothing to compare with, and the case is skipped."""
    try:
        yield
    except (EarlyVerdict, DeclarationError):
        raise
    except Exception as error:
        raise EarlyVerdict(Verdict("skipped", _EAGER_CANNOT.of(what=what), describe(error), error=error)) from error
