"""Simulating one launch: as it is, with every check, or with its float32 arithmetic widened to float64."""

import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch

from opwright._torch import without_modes
from opwright.gpu.access import Place
from opwright.gpu.atomics import Atomics
from opwright.gpu.budget import Budget
from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.cuda.building.extension import demangled
from opwright.gpu.cuda.running.clocks import Clocks
from opwright.gpu.cuda.running.lanes import Lanes, uniform
from opwright.gpu.cuda.running.machine import Machine
from opwright.gpu.cuda.running.program import Kernel
from opwright.gpu.cuda.running.scratch import Scratch
from opwright.gpu.cuda.running.spaces import CheckedGlobal, Global, Spaces, window_of
from opwright.gpu.cuda.running.wide import WideGlobal
from opwright.gpu.faults import CannotSimulate, Stopped
from opwright.gpu.guards import GuardedHeap
from opwright.gpu.loops import LoopWatch
from opwright.gpu.memory import FIRST_RANGE, AddressSpace, whole_of
from opwright.gpu.session import RecordedLaunch, Session, Written
from opwright.gpu.waiting import Scheduler

#: A group has as many blocks as keep its threads, and the bytes of its shared and local memory, within these.
_GROUP_THREADS, _GROUP_BYTES = 1 << 16, 1 << 24
#: The relative error that a GPU's approximate instructions may have.
_APPROXIMATIONS = {r"tanh\.approx": 2.0**-11, r"(sin|cos)\.approx": 2.0**-20}


class Pointer(NamedTuple):
    """An address among a launch's arguments."""

    parameter: int
    #: Where it lies in that argument, and where it points in its storage.
    position: int
    offset: int
    region: int


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_bytes: int
    arguments: Sequence[bytes]
    pointers: Sequence[Pointer]
    #: What each region is called, and all of its storage. The kernel's own variables come after the arguments'.
    regions: Sequence[tuple[str, torch.Tensor]]
    variables: Mapping[str, int]
    #: For each region, whether the kernel may write to it.
    writes: Sequence[bool]
    #: How many blocks are under way at once, on how many multiprocessors.
    capacity: int
    multiprocessors: int

    @cached_property
    def _parameters(self) -> dict[str, bytes]:
        """With each address moved into the range of its region."""
        arguments = list(map(bytearray, self.arguments))
        for parameter, position, offset, region in self.pointers:
            moved = AddressSpace.origin(FIRST_RANGE + region) + offset
            arguments[parameter][position : position + 8] = moved.to_bytes(8, "little")
        return dict(zip(self.kernel.function.parameters, map(bytes, arguments), strict=True))

    @cached_property
    def _windows(self) -> dict[str, int]:
        """For each variable in shared or local memory, its number. Those of dynamic size are all one."""
        variables = self.kernel.scratch_variables
        dynamic = next((k for k, each in enumerate(variables.values()) if not each.size), 0)
        return {name: k if each.size else dynamic for k, (name, each) in enumerate(variables.items())}

    def _scratches(self, lanes: Lanes) -> list[Callable[[], Scratch]]:
        makers: list[Callable[[], Scratch]] = []
        for name, variable in self.kernel.scratch_variables.items():
            is_shared, own_name = variable.space == "shared", demangled(name.partition("$")[0]).rpartition("::")[2]
            label = f"the shared array {own_name}" if is_shared else "a thread's local arrays"
            makers.append(partial(Scratch, label, variable.size or self.dynamic_bytes, lanes, is_shared=is_shared))
        return makers

    def _look_up(
        self, memory: CheckedMemory, addresses: Mapping[str, int], coordinates: Sequence[np.ndarray], name: str
    ) -> np.ndarray:
        """The value of a special register, or a variable's address."""
        if name in self._windows:
            return uniform(window_of(self._windows[name]), np.int64)
        if name in addresses:
            return uniform(addresses[name], np.int64)
        threads = np.arange(math.prod(self.block), dtype=np.int32).reshape(1, *self.block[::-1])
        if found := re.fullmatch(r"%(n?)(tid|ctaid)\.([xyz])", name):
            axis = "xyz".index(found[3])
            if found[1]:
                return uniform((self.block if found[2] == "tid" else self.grid)[axis], np.int32)
            if found[2] == "ctaid":
                own = coordinates[axis]
                return (own[:1] if own.min() == own.max() else own).reshape(-1, 1, 1, 1)
            return np.arange(self.block[axis], dtype=np.int32).reshape([-1 if k == 3 - axis else 1 for k in range(4)])
        own_bit = np.uint32(1) << (threads % 32).astype(np.uint32)
        below, up_to = own_bit - 1, (own_bit << 1) - 1
        special = {"%laneid": threads % 32, "%warpid": threads // 32, "%lanemask_eq": own_bit, "%lanemask_lt": below}
        special |= {"%lanemask_le": up_to, "%lanemask_ge": ~below, "%lanemask_gt": ~up_to}
        numbers = {"WARP_SZ": 32, "%nsmid": self.multiprocessors, "%smid": 0, "%dynamic_smem_size": self.dynamic_bytes}
        numbers |= dict.fromkeys(("%clock", "%clock64", "%globaltimer"), time.monotonic_ns())
        if name in ("%envreg1", "%envreg2"):
            # Cooperative groups keep the grid's barrier at this address.
            numbers[name] = addresses.get("%envreg", 0) >> (32 if name == "%envreg1" else 0) & 0xFFFFFFFF
        if name not in special and name not in numbers:
            raise CannotSimulate(f"the PTX operand {name} is not simulated")
        return special[name] if name in special else uniform(numbers[name], np.int64)

    def _group_size(self) -> int:
        threads, variables = math.prod(self.block), self.kernel.scratch_variables.values()
        size = self.dynamic_bytes + sum(each.size * (threads if each.space == "local" else 1) for each in variables)
        return max(1, min(_GROUP_THREADS // threads, _GROUP_BYTES // max(size, 1)))

    def _run(
        self,
        memory: CheckedMemory,
        clocks: Clocks,
        budget: Budget,
        make_global: Callable[[Lanes, Atomics], Global],
        addresses: Mapping[str, int],
        widening: tuple[int | None] | None = None,
    ) -> set[int]:
        """Gives the positions of the blocks of code that ran."""
        kernel, order, started, ran = self.kernel, memory.order, budget.spent, set[int]()
        scheduler = Scheduler(kernel.name, order, self.capacity) if kernel.traits.communicates else None
        atomics, size = Atomics(memory, scheduler, kernel.traits), 1 if scheduler else self._group_size()

        def watch_loop(place: Place) -> LoopWatch:
            return LoopWatch(place, memory, budget, scheduler)

        def run_group(first: int) -> None:
            budget.require(started, first, order.count - first)
            order.start(np.arange(first, min(order.count, first + size)))
            look_up = partial(self._look_up, memory, addresses, order.coordinates)
            machine = Machine(kernel, order, look_up, self._parameters, clocks, widening)
            checked = None if widening else memory
            machine.spaces = Spaces(machine, checked, make_global(machine, atomics), clocks, self._scratches(machine))
            machine.spaces.retries_atomics = kernel.has(r"atom.*\.cas")
            try:
                with np.errstate(all="ignore"):
                    machine.run(watch_loop)
            finally:
                ran.update(machine.ran)
                machine.spaces.forget()
                # They form a cycle, which would keep every register until the next collection.
                del machine.spaces

        if scheduler:
            scheduler.run(partial(run_group, first) for first in range(order.count))
        else:
            for first in range(0, order.count, size):
                run_group(first)
        return ran

    def _addresses(self) -> dict[str, int]:
        return {name: AddressSpace.origin(FIRST_RANGE + region) for name, region in self.variables.items()}

    def _with_parameters(self, add: Callable[[str, torch.Tensor], int]) -> dict[str, int]:
        """The addresses of the variables, and of any argument whose own address is taken."""
        taken = {name: data for name, data in self._parameters.items() if name in self.kernel.addressed}
        tensors = {name: torch.frombuffer(bytearray(data), dtype=torch.uint8) for name, data in taken.items()}
        return self._addresses() | {name: add("an argument", tensor) for name, tensor in tensors.items()}

    def simulate(self, session: Session) -> Written:
        clocks = Clocks(math.prod(self.block), session.limits)
        memory = CheckedMemory(
            self.kernel.name, self.grid, session.heap, clocks, sampling=session.sampling, block=self.block
        )
        clocks.steps = memory.history.steps
        with without_modes(), session.budget.spending(), memory.launching():
            for name, tensor in self.regions:
                memory.space.pointer_to(name, tensor)
            for region, may_write in zip(memory.space.regions, self.writes, strict=True):
                region.allocation.may_be_written = may_write
            addresses = self._with_parameters(memory.space.pointer_to)
            ran = self._run(
                memory,
                clocks,
                session.budget,
                lambda lanes, atomics: CheckedGlobal(lanes, memory, atomics, clocks),
                addresses,
            )
        if session.coverage:
            session.coverage.launch(self.kernel.name)
            for file, (every, own) in self.kernel.lines(ran).items():
                session.coverage.lines(file, self.kernel.name, every, own)
        return memory.written

    def recorded(self, budget: Budget) -> RecordedLaunch:
        count = len(self.regions) - len(self.variables)

        def run_wide(tensors: Sequence[torch.Tensor], seed: int | None) -> None:
            try:
                self._simulate_wide(
                    [*tensors, *(each.clone() for _, each in self.regions[count:])], seed, replace(budget)
                )
            except Stopped as stopped:
                raise RuntimeError(str(stopped)) from None

        tensors = [tensor for _, tensor in self.regions[:count]]
        error = max((error for pattern, error in _APPROXIMATIONS.items() if self.kernel.has(pattern)), default=0.0)
        return RecordedLaunch(
            self.kernel.name, tensors, list(self.writes[:count]), frozenset(), error, run_wide, is_untyped=True
        )

    @cached_property
    def _sizes(self) -> list[int]:
        return [tensor.untyped_storage().nbytes() for _, tensor in self.regions]

    def _simulate_wide(self, tensors: Sequence[torch.Tensor], seed: int | None, budget: Budget) -> None:
        arrays = []
        for tensor, size in zip(tensors, self._sizes, strict=True):
            data = whole_of(tensor.untyped_storage()).numpy()
            if len(data) not in (size, 2 * size):
                raise CannotSimulate("a kernel on half types has no form in float64")
            arrays.append((data, len(data) > size))

        def add(name: str, tensor: torch.Tensor) -> int:
            arrays.append((tensor.numpy(), False))
            return AddressSpace.origin(FIRST_RANGE + len(arrays) - 1)

        memory = CheckedMemory(self.kernel.name, self.grid, GuardedHeap(), block=self.block)
        clocks, addresses = Clocks(math.prod(self.block), None), self._with_parameters(add)
        with budget.spending():
            self._run(memory, clocks, budget, lambda lanes, _: WideGlobal(lanes, arrays), addresses, (seed,))
