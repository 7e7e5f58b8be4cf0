"""Running the programs of one launch: calls, branches and loops.

A group of programs runs in step, as the lanes of a warp do. Where they disagree at a branch both sides run, each with
a mask of the programs that took it. That makes a launch cost a few NumPy calls for each operation, whatever its grid.
"""

from collections.abc import Callable, Sequence
from functools import partial
from graphlib import TopologicalSorter
from typing import Any, Literal

import numpy as np

from opwright.gpu.atomics import Atomics
from opwright.gpu.budget import Budget
from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.faults import DEVICE_ASSERT, KernelFault
from opwright.gpu.loops import LoopWatch
from opwright.gpu.triton import reductions
from opwright.gpu.triton.accesses import MemoryOperations
from opwright.gpu.triton.arithmetic import function_for
from opwright.gpu.triton.assembly import Assembly
from opwright.gpu.triton.atomics import traits_of
from opwright.gpu.triton.descriptors import Window
from opwright.gpu.triton.hardware import Hardware
from opwright.gpu.triton.hints import held_to_hints
from opwright.gpu.triton.ir import BARRIERS, TERMINATORS, Block, Module, Operation
from opwright.gpu.triton.undefined import Doubtful, Uses, on_both, plain
from opwright.gpu.triton.values import Active, by_program, live_lanes
from opwright.gpu.waiting import Scheduler

Values = dict[str, Any]

#: A group has as many programs as keep its largest value within this many elements.
_GROUP_ELEMENTS = 1 << 17
#: A kernel starts only when the one before it has ended, so a dependent launch has nothing to wait for.
_IGNORED = BARRIERS | {"tt.print", "tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents"}


def _both(active: Active, test: Any) -> Active | Literal[False]:
    """The running programs for which `test` holds, or False if there are none."""
    taken = test if active is None else active & test
    if not (count := np.count_nonzero(taken)):
        return False
    return None if count == taken.size else taken


def _merged(taken: Any, new: Sequence[Any], old: Sequence[Any] | None) -> Sequence[Any]:
    if taken is None or old is None:
        return new
    return [_chosen(taken, a, b) for a, b in zip(new, old, strict=True)]


def _chosen(taken: Any, new: Any, old: Any) -> Any:
    if new is old:
        return new
    if isinstance(new, Window):
        return Window(*_merged(taken, new, old))
    return on_both(np.where, by_program(taken, plain(new).ndim - 1), new, old)


class Simulator:
    def __init__(self, module: Module, memory: CheckedMemory, budget: Budget, hardware: Hardware, uses: Uses) -> None:
        self._module, self._memory, self._budget, self._uses = module, memory, budget, uses
        self.reached_new_code = False
        #: For each operation, how many accesses had been recorded when it last began.
        self.ran: dict[Operation, int] = {}
        traits = traits_of(module)
        self._scheduler = Scheduler(memory.kernel, memory.order, hardware.capacity) if traits.communicates else None
        atomics = Atomics(memory, self._scheduler, traits)
        self._accesses = MemoryOperations(memory, atomics, uses, self._scheduler, hardware).handlers
        assembly = Assembly(memory, atomics, hardware, self._watch_loop)
        self._grid = memory.order.grid
        self._controls: dict[str, Callable[..., Any]] = {
            "tt.call": self._call,
            "scf.if": self._if,
            "scf.for": self._for,
            "scf.while": self._while,
            "tt.reduce": self._reduce,
            "tt.scan": partial(self._with_region, reductions.scan),
            "tt.map_elementwise": partial(self._with_region, reductions.map_elements),
            "tt.elementwise_inline_asm": lambda op, values, *rest: assembly.run(op, *rest),
            "tt.get_program_id": lambda op, *_: [memory.order.coordinates["xyz".index(op.words[0])]],
            "tt.get_num_programs": lambda op, *_: [np.array([self._grid["xyz".index(op.words[0])]], np.int32)],
            "llvm.intr.assume": self._assume,
            "tt.assert": self._assert,
            **dict.fromkeys(_IGNORED, lambda *_: []),
        }

    def launch(self, arguments: Sequence[Any]) -> None:
        count, started = self._memory.order.count, self._budget.spent
        size = 1 if self._scheduler else max(1, _GROUP_ELEMENTS // self._module.largest_block)

        def run_group(first: int) -> None:
            self._budget.require(started, first, count - first)
            self._memory.order.start(np.arange(first, min(count, first + size)))
            with np.errstate(all="ignore"):
                self._function(self._module.kernel, None, arguments)

        try:
            if self._scheduler:
                self._scheduler.run(partial(run_group, first) for first in range(count))
            else:
                for first in range(0, count, size):
                    run_group(first)
        finally:
            # These form cycles, which would keep the launch's tensors until the next collection.
            self._controls.clear()
            self._accesses.clear()

    def _block(self, block: Block, values: Values, active: Active) -> list[Any]:
        """Returns the operands of its terminator."""
        if not block.has_run:
            block.has_run = self.reached_new_code = True
        ran, steps = self.ran, self._memory.history.steps
        for op in block.needed:
            ran[op] = len(steps)
            # What a function is given and does not need has not been computed.
            operands: list[Any] = list(map(values.get, op.operands))
            if op.function:
                result = on_both(op.function, *operands) if Doubtful in map(type, operands) else op.function(*operands)
            elif op.name in TERMINATORS:
                return operands
            else:
                result = self._other(op, values, active, operands)
            if len(op.results) != 1:
                values.update(zip(op.results, result or (), strict=True))
            else:
                values[op.results[0]] = held_to_hints(op, result) if op.hints else result
        return []

    def _other(self, op: Operation, values: Values, active: Active, operands: list[Any]) -> Any:
        if op.name in self._controls:
            results = self._controls[op.name](op, values, active, *operands)
            return results[0] if len(op.results) == 1 else results
        if op.name in self._accesses:
            result = self._accesses[op.name](op, active, *operands)
            return result if op.results else None
        if op.name == "arith.select" and isinstance(operands[1], Window):
            return _chosen(self._uses.of(operands[0], active, op.place), *operands[1:])
        op.function = function_for(op)
        return on_both(op.function, *operands)

    def _enter(
        self, block: Block, names: Sequence[str], given: Sequence[Any], values: Values, active: Any
    ) -> list[Any]:
        values.update(zip(names, given, strict=True))
        return self._block(block, values, active)

    def _call(self, op: Operation, values: Values, active: Active, *operands: Any) -> Sequence[Any]:
        return self._function(self._module.functions[op.symbol], active, operands)

    def _function(self, function: Operation, active: Active, operands: Sequence[Any]) -> Sequence[Any]:
        """An early return gives a function several blocks. They form no cycle, since loops are operations."""
        entry = function.regions[0][0]
        values: Values = dict(zip(function.arguments, operands, strict=True))
        if entry.operations[-1].name == "tt.return":
            return self._block(entry, values, active)
        blocks = {block.label: block for block in function.regions[0]}
        successors = {label: [each for each, _ in block.operations[-1].targets] for label, block in blocks.items()}
        waiting: dict[str, tuple[Any, Sequence[Any]]] = {entry.label: (active, ())}
        results = None
        for label in reversed(list(TopologicalSorter(successors).static_order())):
            if label not in waiting:
                continue
            (running, given), block = waiting[label], blocks[label]
            last, operands = block.operations[-1], self._enter(block, block.arguments, given, values, running)
            if last.name == "tt.return":
                results = _merged(running, operands, results)
            condition = self._uses.of(operands[0], running, last.place) if last.name == "cf.cond_br" else np.True_
            for (target, names), test in zip(last.targets, (condition, ~condition), strict=False):
                if (taken := _both(running, test)) is not False:
                    earlier, old = waiting.get(target, (taken, None))
                    joined = taken if old is None else _both(None, np.logical_or(earlier, taken))  # type: ignore[arg-type]
                    waiting[target] = joined, _merged(taken, [values[name] for name in names], old)
        return results or []

    def _if(self, op: Operation, values: Values, active: Active, condition: Any) -> Sequence[Any]:
        results, test = None, self._uses.of(condition, active, op.place)
        for region, side in zip(op.regions, (test, ~test), strict=False):
            if (taken := _both(active, side)) is not False:
                results = _merged(taken, self._block(region[0], values, taken), results)
        return results or []

    def _for(self, op: Operation, values: Values, active: Active, *operands: Any) -> Sequence[Any]:
        index, end, step = self._uses.of_all(operands[:3], active, op.place)
        carried: Sequence[Any] = operands[3:]
        while (taken := _both(active, index < end)) is not False:
            self._budget.require()
            updated = self._enter(op.regions[0][0], op.arguments, [index, *carried], values, taken)
            carried, index = _merged(taken, updated, carried), index + step
        return carried

    def _watch_loop(self, op: Operation) -> LoopWatch:
        return LoopWatch(op.place, self._memory, self._budget, self._scheduler)

    def _while(self, op: Operation, values: Values, active: Any, *carried: Any) -> Sequence[Any]:
        (before,), (after,) = op.regions
        results, after_turn = None, self._watch_loop(op)
        while True:
            condition, *passed = self._enter(before, op.arguments, carried, values, active)
            results, active = (
                _merged(active, passed, results),
                _both(active, self._uses.of(condition, active, op.place)),
            )
            if active is False:
                return results
            carried = tuple(self._enter(after, after.arguments, passed, values, active))
            after_turn(list(map(plain, carried)))

    def _assume(self, op: Operation, values: Values, active: Active, test: Any) -> list[Any]:
        if _both(active, ~plain(test)) is not False:
            raise KernelFault(
                DEVICE_ASSERT, f"`{op.place.source}` is false", kernel=self._memory.kernel, place=op.place
            )
        return []

    def _assert(self, op: Operation, values: Values, active: Active, test: Any) -> list[Any]:
        """Triton emits these only when it is debugging."""
        failing = live_lanes(active, ~plain(test), plain(test).ndim - 1)
        if failing is None or failing.any():
            raise RuntimeError(f"CUDA error: device-side assert triggered at {op.place}: {op.first_string}")
        return []

    def _combine(self, op: Operation, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each element takes the place of a program."""
        block, flat = op.regions[0][0], [each.ravel() for each in operands]
        results = self._enter(block, block.arguments, flat, {}, None)
        return [np.broadcast_to(plain(each), flat[0].shape).reshape(operands[0].shape) for each in results]

    def _with_region(
        self, apply: Callable[..., Any], op: Operation, values: Values, active: Active, *operands: Any
    ) -> Any:
        return on_both(partial(apply, op, partial(self._combine, op)), *operands)

    def _reduce(self, op: Operation, values: Values, active: Active, *operands: Any) -> Any:
        block = op.regions[0][0]
        if function := reductions.lone_function(self._module, block, block.arguments):
            return on_both(partial(reductions.reduce_by_halves, op, function), *operands)
        return self._with_region(reductions.reduce, op, values, active, *operands)
