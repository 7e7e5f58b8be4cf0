"""Simulating one launch: as it is, with every check, or with all of its floats widened to float64."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from opwright._torch import without_modes
from opwright.gpu.budget import Budget
from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.faults import CannotSimulate, Stopped
from opwright.gpu.guards import GuardedHeap
from opwright.gpu.memory import whole_of
from opwright.gpu.session import RecordedLaunch, Session, Written
from opwright.gpu.triton.descriptors import make_descriptor, padding_of
from opwright.gpu.triton.frontend import CompiledLaunch
from opwright.gpu.triton.hardware import Hardware
from opwright.gpu.triton.ir import Module, Type, Widening, parse
from opwright.gpu.triton.lines import report_lines
from opwright.gpu.triton.liveness import mark_unused
from opwright.gpu.triton.precision import approximations
from opwright.gpu.triton.provenance import written_parameters
from opwright.gpu.triton.simulator import Simulator
from opwright.gpu.triton.threads import CompiledThreads
from opwright.gpu.triton.undefined import Uses
from opwright.gpu.triton.values import dtype_of

_NARROW = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
_NARROW |= {"f8E4M3FN": torch.float8_e4m3fn, "f8E5M2": torch.float8_e5m2}


def tensor_of(value: Any) -> Any:
    """A descriptor, and a tensor that has been reinterpreted, each wrap their `base`."""
    return value if isinstance(value, torch.Tensor) or not hasattr(value, "base") else tensor_of(value.base)


def tensors_of(compiled: CompiledLaunch) -> dict[int, torch.Tensor]:
    """By their positions among the parameters."""
    values = enumerate(tensor_of(value) for _, value in compiled.parameters)
    return {position: value for position, value in values if isinstance(value, torch.Tensor)}


@lru_cache(64)
def _widened(module: Module, widening: Widening) -> Module:
    mark_unused(wide := parse(module.text, widening))
    return wide


@dataclass(frozen=True)
class Launch:
    compiled: CompiledLaunch
    grid: tuple[int, ...]
    hardware: Hardware
    #: Inductor has written the kernel. Each argument then stands for all of its storage, and it may read what `empty`
    #: gave and discard that. If it does not, the poison shows in its answer.
    is_generated: bool = False

    @property
    def name(self) -> str:
        return str(self.compiled.kernel.kernel.__name__)

    def _argument(self, memory: CheckedMemory, name: str, value: Any, tensor: torch.Tensor | None, kind: Type) -> Any:
        if tensor is None and hasattr(value, "data_ptr"):
            dtype = value.dtype if isinstance(value.dtype, torch.dtype) else torch.uint8
            return np.array([memory.space.pointer_at(name, value.data_ptr(), dtype)])
        if tensor is None:
            return np.array([value]).astype(dtype_of(kind))
        if self.is_generated:
            start = memory.space.pointer_to(name, whole_of(tensor.untyped_storage(), tensor.dtype))
            return np.array([start + tensor.storage_offset() * tensor.itemsize])
        pointer = np.array([memory.space.pointer_to(name, tensor)])
        if not hasattr(value, "block_shape"):
            return pointer
        extents = [np.array([each]) for each in (*value.shape, *value.strides)]
        return make_descriptor(pointer, extents, padding_of(getattr(value, "padding", ""), kind))

    def _arguments(self, memory: CheckedMemory, module: Module, tensors: dict[int, torch.Tensor]) -> list[Any]:
        kinds, writes = map(module.kernel.run_as, module.kernel.argument_types), written_parameters(module)
        arguments = [
            self._argument(memory, name, value, tensors.get(position), kind)
            for position, ((name, value), kind) in enumerate(zip(self.compiled.parameters, kinds, strict=True))
        ]
        if len(memory.space.regions) == len(tensors):
            regions = zip(memory.space.regions, tensors, strict=True)
            written = {region.allocation for region, position in regions if writes[position]}
            for allocation in memory.space.allocations.values():
                allocation.may_be_written = allocation in written
        return arguments

    def simulate(self, session: Session) -> Written:
        kernel, threads = self.compiled.kernel, CompiledThreads(self.compiled.kernel)
        memory = CheckedMemory(
            self.name, self.grid, session.heap, threads, may_read_unwritten=self.is_generated, sampling=session.sampling
        )
        uses = Uses(self.name, memory.order, session.limits, is_strict=True)
        simulator = Simulator(kernel.module, memory, session.budget, self.hardware, uses)
        threads.ran = simulator.ran
        try:
            with without_modes(), session.budget.spending(), memory.launching():
                simulator.launch(self._arguments(memory, kernel.module, tensors_of(self.compiled)))
        finally:
            if session.coverage:
                session.coverage.launch(self.name)
            if session.coverage and simulator.reached_new_code and not self.is_generated:
                report_lines(session.coverage, kernel.module, kernel.sources)
        return memory.written

    def recorded(self, budget: Budget) -> RecordedLaunch:
        module, tensors = self.compiled.kernel.module, tensors_of(self.compiled)
        casts = (op for op in module.operations if op.name in ("arith.truncf", "tt.fp_to_fp") and op.is_needed)
        rounds_to = frozenset(_NARROW[op.types[-1].element] for op in casts if op.types[-1].element in _NARROW)

        def run_wide(wide: Sequence[torch.Tensor], seed: int | None) -> None:
            try:
                self._simulate_wide(dict(zip(tensors, wide, strict=True)), Widening(seed), replace(budget))
            except Stopped as stopped:
                raise RuntimeError(str(stopped)) from None

        writes = [written_parameters(module)[position] for position in tensors]
        error = max((2.0**-bits for *_, bits in approximations(module)), default=0.0)
        return RecordedLaunch(self.name, list(tensors.values()), writes, rounds_to, error, run_wide)

    def _simulate_wide(self, tensors: dict[int, torch.Tensor], widening: Widening, budget: Budget) -> None:
        module = _widened(self.compiled.kernel.module, widening)
        kinds = module.kernel.argument_types
        if any(kinds[position].is_float != tensor.is_floating_point() for position, tensor in tensors.items()):
            raise CannotSimulate("a tensor is given as another type")
        memory = CheckedMemory(self.name, self.grid, GuardedHeap())
        simulator = Simulator(
            module, memory, budget, self.hardware, Uses(self.name, memory.order, None, is_strict=False)
        )
        with budget.spending():
            simulator.launch(self._arguments(memory, module, tensors))
