"""What a check is given for one case."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import torch

from opwright.checks._baseline import Baseline
from opwright.checks._reference import by_numpy, by_torch
from opwright.core.cause import Cause
from opwright.core.errors import DeclarationError
from opwright.core.verdict import EarlyVerdict, Verdict
from opwright.execution.executor import Executor, Outcome, Tensors
from opwright.execution.program import Program
from opwright.execution.program_builder import ProgramBuilder
from opwright.inputs.choices import Replay, Scope
from opwright.inputs.recipe import draw_recipe
from opwright.inputs.sample import Sample, make_sample
from opwright.judge.base import Judge
from opwright.judge.bound import close
from opwright.judge.counting import counting
from opwright.judge.nan import KeepsNan
from opwright.judge.oracle import Arrays, Oracle

_PLAIN_CALL_FAILS = Cause("plain_call_fails", "the plain call does not run")


class Trial:
    """Joins a case's data (`sample`), the building of its programs (`programs`) and what is known of its right
    answer (`baseline` and `oracle`) to the executor that runs the code under test.
    """

    def __init__(self, sample: Sample, executor: Executor) -> None:
        self.sample, self.recipe, self.op = sample, sample.recipe, sample.recipe.op
        self.executor, self.backend = executor, executor.backend
        #: The code under test.
        self.subject: Callable[..., Any] = executor.impl or self.op.fn
        self.programs = ProgramBuilder(self.recipe, self.subject)
        self.baseline = Baseline(sample, executor)

    @cached_property
    def judge(self) -> Judge:
        declared = (self.op.judge or close).for_case(self.recipe.drawn)
        if self.recipe.edge == "constant" and not (declared.random or declared.self_sufficient):
            return counting
        return KeepsNan(declared) if self.recipe.edge == "nan" else declared

    @cached_property
    def program(self) -> Program:
        """The plain call. Its outputs line up with the baseline's."""
        return self.programs.plain_call(self.baseline.result)

    @cached_property
    def oracle(self) -> Oracle:
        return _oracle_of(self)

    def of_case(self, params: Mapping[str, str]) -> "Trial":
        """Another case of the same operator, with the same seed."""
        return Trial(make_sample(draw_recipe(self.op, Replay(params), Scope()), self.sample.seed), self.executor)

    def run(self, program: Program, tensors: Tensors) -> Outcome:
        """Run a program on the backend. Raises `EarlyVerdict` if the code under test raises."""
        if self.judge.random:
            torch.manual_seed(int(self.sample.rng("random operator").integers(2**62)))
        return self.executor.run(self.sample, program, tensors)

    def run_plain(self, *, contiguous: bool = False) -> tuple[torch.Tensor, ...]:
        """The plain call's outputs, to compare others with. If it raises, that is for `values` to report."""
        program = self.program
        try:
            return self.run(program, self.sample.fresh(contiguous=contiguous)).outputs
        except EarlyVerdict as raised:
            verdict = raised.verdict
            raise EarlyVerdict(Verdict("skipped", _PLAIN_CALL_FAILS, verdict.message, error=verdict.error)) from raised

    def verdict(self, outputs: Tensors) -> Verdict:
        """Judge the plain call's outputs."""
        return self.judge.verdict(self.oracle, outputs)


def _oracle_of(trial: Trial) -> Oracle:
    sample, recipe, op, baseline = trial.sample, trial.recipe, trial.op, trial.baseline
    independent = op.numpy is not None and not op.unmet_requirement
    executor, self_sufficient = trial.executor, trial.judge.self_sufficient

    def evaluate(arrays: Arrays) -> Arrays:
        truth = (
            by_numpy(recipe, executor, arrays) if independent else by_torch(sample, executor, baseline.function, arrays)
        )
        if len(truth) != len(baseline.outputs) and not self_sufficient:
            raise DeclarationError(f"{op.name} returns {len(baseline.outputs)} tensors, and its reference {len(truth)}")
        return truth

    return Oracle(
        inputs={name: sample.values[name] for name in recipe.names},
        data=[spec.name for spec in recipe.tensors if not spec.is_index_or_mask],
        eager=baseline.outputs,
        run_eager=partial(baseline.run, trial.program),
        evaluate=evaluate,
        labels=baseline.labels,
        rng=partial(sample.rng, "oracle"),
        drawn=recipe.drawn,
        arithmetic=executor.arithmetic,
        independent=independent,
        judging_eager=baseline.is_under_test,
        passes_through=recipe.narrower_dtype,
    )
