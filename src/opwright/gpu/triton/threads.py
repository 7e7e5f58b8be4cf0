"""The threads inside a launch's programs. The kernel is compiled for this only once an element is touched twice."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache

import numpy as np

from opwright.gpu.history import Step
from opwright.gpu.triton.barriers import Barriers
from opwright.gpu.triton.frontend import Specialization
from opwright.gpu.triton.ir import BARRIERS, Module, Operation
from opwright.gpu.triton.layouts import Layouts


@lru_cache(256)
def _written_barriers(module: Module) -> list[Operation]:
    return [op for op in module.operations if op.name in BARRIERS]


@lru_cache(64)
def _owners(text: str) -> Callable[..., list[np.ndarray]]:
    return cache(Layouts(text).owners)


class _CompiledBarriers:
    def __init__(self, module: Module, llvm: str, within_warp: bool) -> None:
        barriers = Barriers(llvm, within_warp=within_warp)
        self.can_be_passed = cache(barriers.can_be_passed)
        #: The operations with a barrier, and whether it follows their own access.
        sites = {op: op.place[1:] for op in module.operations}
        self.operations = [(op, site in barriers.trailing) for op, site in sites.items() if site in barriers.sites]


_compiled_barriers = lru_cache(64)(_CompiledBarriers)


class CompiledThreads:
    advice = "`tl.debug_barrier()` makes one"

    def __init__(self, kernel: Specialization) -> None:
        self._kernel = kernel
        #: The simulator's note of when each operation last ran.
        self.ran: Mapping[Operation, int] = {}

    def has_written_barrier_since(self, step: Step) -> bool:
        return any(self.ran.get(op, 0) > step.number for op in _written_barriers(self._kernel.module))

    def owners(self, step: Step) -> Sequence[np.ndarray]:
        return _owners(self._kernel.laid_out().text)(step.place[1:], step.block)

    def are_ordered(self, earlier: Step, later: Step, *, within_warp: bool) -> bool:
        """They are if the compiled code has no way around a barrier, or if the way that was taken has met one."""
        barriers = _compiled_barriers(self._kernel.module, self._kernel.binary().asm.get("llir", ""), within_warp)
        if not barriers.can_be_passed(earlier.place[1:], later.place[1:]):
            return True
        return any(self.ran.get(op, 0) + follows > earlier.number for op, follows in barriers.operations)
