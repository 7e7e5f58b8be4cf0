"""Learning which programs a check will ask for, so that they can be compiled together beforehand."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from opwright.core.opinfo import OpInfo
from opwright.execution.batching import Member, signature
from opwright.execution.executor import Executor, Outcome, Tensors
from opwright.execution.program import Program
from opwright.inputs.sample import Sample


@dataclass
class DryRun(Executor):
    """Answers each program with eager CPU in place of the backend, and collects it as a member for a batch."""

    #: Gives the function that eager CPU runs in place of the code under test.
    baseline_of: Callable[[Sample], Callable[..., Any]]
    members: dict[Hashable, Member] = field(default_factory=dict)

    def running_oracle(self, op: OpInfo) -> AbstractContextManager[None]:
        return nullcontext()

    def run(self, sample: Sample, program: Program, tensors: Tensors) -> Outcome:
        baseline = (program.with_op(self.baseline_of(sample)) if "op" in program.names else program).inner()

        def f(*inputs: torch.Tensor) -> Any:
            # The inputs are copied first, because the call may write to them.
            member = Member.of(program, inputs, 0)
            outputs = baseline(*inputs)
            if not (program.dynamic or program.is_reused) and program.threads == 1:
                self.members.setdefault(signature(program, inputs), replace(member, output_count=len(outputs)))
            return outputs

        for name, tensor in zip(program.inputs, tensors, strict=True):
            tensor.requires_grad_(name in program.requires_grad)
        raw = tuple(program.around(f)(*tensors))
        return Outcome(tuple(out.detach() for out in raw), tensors, raw)
