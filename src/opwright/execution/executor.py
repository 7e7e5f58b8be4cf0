"""What a check needs of whatever runs its programs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from opwright.core.backend import Arithmetic, Backend
from opwright.core.opinfo import OpInfo
from opwright.execution.kernel_watch import KernelUse, KernelWatch
from opwright.execution.program import Program
from opwright.gpu.budget import DEFAULT_SECONDS
from opwright.inputs.sample import Sample

Tensors = Sequence[torch.Tensor]


@dataclass(frozen=True)
class Outcome:
    #: The outputs, on the CPU.
    outputs: tuple[torch.Tensor, ...]
    #: The inputs and outputs as the backend left them, on its device.
    placed: Tensors
    raw: Tensors


@dataclass
class Executor:
    backend: Backend
    #: The user's function in place of the operator, if there is one.
    impl: Callable[..., Any] | None
    #: Set if the truth had to be computed in the case's own dtype, for want of a float64 kernel.
    narrow_truth: bool = field(default=False, init=False)
    #: What is known of the kernels in the code under test, if they are to be watched.
    kernel_use: KernelUse | None = field(default=None, kw_only=True)
    #: The number of the configuration that autotuned kernels take.
    configuration: int = field(default=0, kw_only=True)
    #: The CPU time that simulating one run may take.
    seconds: float = field(default=DEFAULT_SECONDS, kw_only=True)
    #: What each run showed of them.
    watches: list[KernelWatch] = field(default_factory=list, init=False)

    @property
    def arithmetic(self) -> Arithmetic:
        """The backend's. A kernel that has multiplied in TF32 on a real GPU is judged as it ships."""
        has_tf32 = any(watch.session.used_tf32 for watch in self.watches)
        return replace(self.backend.arithmetic, tf32=True) if has_tf32 else self.backend.arithmetic

    @property
    def is_eager_cpu(self) -> bool:
        """Whether the code under test is the declared operator itself, in eager PyTorch on the CPU."""
        backend = self.backend
        return (
            self.impl is None and backend.device == "cpu" and not backend.compiles and "eager" in backend.capabilities
        )

    def run(self, sample: Sample, program: Program, tensors: Tensors) -> Outcome:
        """Run one of the sample's programs. Raises `EarlyVerdict` if the code under test raises."""
        raise NotImplementedError

    def running_oracle(self, op: OpInfo) -> AbstractContextManager[None]:
        """Surrounds calls to eager and the reference, so that a crash there is not blamed on the backend."""
        raise NotImplementedError

    def forget_compiled(self) -> None:
        """Drop what has been compiled, and with it the models that it holds."""

    def forget_evidence(self) -> None:
        """The runs so far have no bearing on the verdict."""

    def show_progress(self) -> None:
        """Starts the time limit anew, since judging a large model takes many runs of it."""
