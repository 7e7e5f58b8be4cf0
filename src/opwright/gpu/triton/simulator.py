"""Running the programs of one launch: calls, branches, loops, reductions and scans.

A group of programs runs in step, as the lanes of a warp do. Where they disagree at a branch both sides run, each with
a mask of the programs that took it. That makes a launch cost a few NumPy calls for each operation, whatever its grid.
"""

import math
import time
from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from opwright.gpu.budget import Budget
from opwright.gpu.checked_memory import CheckedMemory
from opwright.gpu.faults import CannotSimulate, KernelFault, Kind, TooMuchWork, Unjudged
from opwright.gpu.triton.accesses import Active, Descriptor, MemoryOperations, programs_communicate
from opwright.gpu.triton.arithmetic import function_for, same_programs
from opwright.gpu.triton.block_pointers import BlockPointer
from opwright.gpu.triton.ir import TERMINATORS, Block, Module, Operation

Values = dict[str, Any]

DEVICE_ASSERT = Kind("device_assert", "{kernel} breaks its own assumption at {place}")
NEVER_ENDS = Kind("never_ends", "{kernel} never leaves its loop at {place}")
MAY_NEVER_END = Kind("may_never_end", "{kernel} had not left its loop at {place} when the simulation ran out of time")

#: A group has as many programs as keep its largest value within this many elements.
_GROUP_ELEMENTS = 1 << 17
#: An operation costs as much as this many elements by itself, and one that touches memory so many times more.
_OPERATION_WORK, _MEMORY_FACTOR = 3000, 12
#: A loop that goes on for this long, in a kernel whose programs communicate, waits for one that has yet to run.
_LONGEST_WAIT = 5000
#: A loop that uses up the work after the first number of turns may be endless. After the second it is taken to be,
#: if that is also more turns than its tensors have elements.
_SUSPECT_TURNS, _ENDLESS_TURNS = 500, 10_000
#: After so long, a launch that would not end in time is given up at once.
_SECONDS_TO_SEE_PACE = 0.5
_IGNORED = frozenset({"tt.print", "gpu.barrier", "ttg.barrier", "ttg.local_barrier", "tt.grid_dependency_wait"})


def _both(active: Active, test: np.ndarray) -> Active | bool:
    """The running programs for which `test` holds, or False if there are none."""
    taken = test if active is None else active & test
    return False if not taken.any() else None if taken.all() else taken


def _merged(taken: Any, new: Sequence[Any], old: Sequence[Any] | None) -> Sequence[Any]:
    if taken is None or old is None:
        return new
    return [_chosen(taken, a, b) for a, b in zip(new, old, strict=True)]


def _chosen(taken: np.ndarray, new: Any, old: Any) -> Any:
    if new is old:
        return new
    if isinstance(new, Descriptor):
        raise CannotSimulate("programs that choose between tensor descriptors are not simulated")
    if isinstance(new, BlockPointer):
        return BlockPointer(*_merged(taken, new, old))
    return np.where(taken.reshape(-1, *[1] * (new.ndim - 1)), new, old)


class Simulator:
    def __init__(self, module: Module, memory: CheckedMemory, budget: Budget) -> None:
        self._name, self._module, self._memory, self._budget = memory.kernel, module, memory, budget
        self.reached_new_code = False
        self._in_order = programs_communicate(module)
        self._accesses = MemoryOperations(memory, in_order=self._in_order).handlers
        self._grid = memory.order.grid
        self._ids: tuple[np.ndarray, ...] = ()
        self._controls: dict[str, Callable[..., Any]] = {
            "tt.call": self._call,
            "scf.if": self._if,
            "scf.for": self._for,
            "scf.while": self._while,
            "tt.reduce": self._reduce,
            "tt.scan": self._scan,
            "tt.map_elementwise": lambda op, values, active, *operands: self._elementwise(op, operands),
            "tt.get_program_id": lambda op, *_: [self._ids["xyz".index(op.words[0])]],
            "tt.get_num_programs": lambda op, *_: [np.array([self._grid["xyz".index(op.words[0])]], np.int32)],
            "llvm.intr.assume": self._assume,
            "tt.assert": self._assert,
            **dict.fromkeys(_IGNORED, lambda *_: []),
        }

    def launch(self, arguments: Sequence[np.ndarray]) -> None:
        grid, count = self._grid, math.prod(self._grid)
        size = 1 if self._in_order else max(1, _GROUP_ELEMENTS // self._module.largest_block)
        started = time.process_time()
        with np.errstate(all="ignore"):
            for first in range(0, count, size):
                spent = time.process_time() - started
                if first and spent > _SECONDS_TO_SEE_PACE and not self._budget.allows(spent * (count - first) / first):
                    raise TooMuchWork
                programs = np.arange(first, min(count, first + size))
                self._ids = tuple(each.astype(np.int32) for each in np.unravel_index(programs, grid, order="F"))
                self._memory.order.start(programs)
                self._function(self._module.kernel, None, arguments)

    def _block(self, block: Block, values: Values, active: Active) -> list[Any]:
        """Returns the operands of its terminator."""
        if not block.has_run:
            block.has_run = self.reached_new_code = True
        for op in block.operations:
            operands = [values[name] for name in op.operands]
            if op.function:
                result = op.function(*operands)
            elif op.name in TERMINATORS:
                return operands
            elif op.name in self._controls:
                values.update(zip(op.results, self._controls[op.name](op, values, active, *operands), strict=True))
                continue
            elif op.name in self._accesses:
                result = self._accesses[op.name](op, active, *operands)
                self._budget.spent += _MEMORY_FACTOR * (_OPERATION_WORK + getattr(operands[0], "size", 0))
            else:
                op.function = function_for(op)
                result = op.function(*operands)
            self._budget.spent += _OPERATION_WORK + getattr(result, "size", 0)
            values.update(zip(op.results, result if len(op.results) > 1 else [result], strict=False))
        return []

    def _enter(
        self, block: Block, names: Sequence[str], given: Sequence[Any], values: Values, active: Any
    ) -> list[Any]:
        if self._budget.is_exhausted:
            raise TooMuchWork
        values.update(zip(names, given, strict=True))
        return self._block(block, values, active)

    def _call(self, op: Operation, values: Values, active: Active, *operands: Any) -> Sequence[Any]:
        return self._function(self._module.functions[op.symbol], active, operands)

    def _function(self, function: Operation, active: Active, operands: Sequence[Any]) -> Sequence[Any]:
        """An early return gives a function several blocks. They form no cycle, since loops are operations."""
        blocks = {block.label: block for block in function.regions[0]}
        entry = function.regions[0][0]
        values: Values = dict(zip(function.arguments, operands, strict=True))
        if entry.operations[-1].name == "tt.return":
            return self._enter(entry, (), (), values, active)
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
            tests: list[Any] = [operands[0], ~operands[0]] if last.name == "cf.cond_br" else [np.True_]
            for (target, names), test in zip(last.targets, tests, strict=False):
                if (taken := _both(running, test)) is not False:
                    earlier, old = waiting.get(target, (taken, None))
                    joined = taken if old is None else _both(None, np.logical_or(earlier, taken))  # type: ignore[arg-type]
                    waiting[target] = joined, _merged(taken, [values[name] for name in names], old)
        return results or []

    def _if(self, op: Operation, values: Values, active: Active, test: np.ndarray) -> Sequence[Any]:
        results = None
        for region, side in zip(op.regions, (test, ~test), strict=False):
            if (taken := _both(active, side)) is not False:
                results = _merged(taken, self._enter(region[0], (), (), values, taken), results)
        return results or []

    def _for(self, op: Operation, values: Values, active: Active, *operands: Any) -> Sequence[Any]:
        index, end, step = operands[:3]
        carried: Sequence[Any] = operands[3:]
        while (taken := _both(active, index < end)) is not False:
            updated = self._enter(op.regions[0][0], op.arguments, [index, *carried], values, taken)
            carried, index = _merged(taken, updated, carried), index + step
        return carried

    def _while(self, op: Operation, values: Values, active: Any, *carried: Any) -> Sequence[Any]:
        (before,), (after,) = op.regions
        results, turns = None, 0
        try:
            while True:
                test, *passed = self._enter(before, op.arguments, carried, values, active)
                results, active, turns = _merged(active, passed, results), _both(active, test), turns + 1
                if active is False:
                    return results
                if self._in_order and turns > _LONGEST_WAIT:
                    raise CannotSimulate(
                        "a program waits for one that comes later, and they run one after another here"
                    )
                carried = tuple(self._enter(after, after.arguments, passed, values, active))
        except TooMuchWork:
            if turns < _SUSPECT_TURNS:
                raise
        # The loop itself has no line, but its condition has.
        place = next((each.place for each in before.operations if each.place.line), op.place)
        if turns > max(_ENDLESS_TURNS, *(region.tensor.numel() for region in self._memory.space.regions), 0):
            raise KernelFault(NEVER_ENDS, f"it was stopped after {turns:,} turns", kernel=self._name, place=place)
        raise Unjudged(MAY_NEVER_END, kernel=self._name, place=place)

    def _assume(self, op: Operation, values: Values, active: Active, test: np.ndarray) -> list[Any]:
        if _both(active, ~test) is not False:
            raise KernelFault(DEVICE_ASSERT, f"`{op.place.source}` is false", kernel=self._name, place=op.place)
        return []

    def _assert(self, op: Operation, values: Values, active: Active, test: np.ndarray) -> list[Any]:
        """Triton emits these only when it is debugging."""
        if _both(active, np.asarray(~test.reshape(len(test), -1).all(1))) is not False:
            raise RuntimeError(f"CUDA error: device-side assert triggered at {op.place}: {op.first_string}")
        return []

    def _elementwise(self, op: Operation, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Apply an operation's region of scalars to whole blocks, with each element in the place of a program."""
        operands, block = same_programs(*operands), op.regions[0][0]
        if len(operands) != len(block.arguments):
            raise CannotSimulate("packed elementwise functions are not simulated")
        flat = [each.ravel() for each in operands]
        results = self._enter(block, block.arguments, flat, {}, None)
        return [np.broadcast_to(each, flat[0].shape).reshape(operands[0].shape) for each in results]

    def _reduce(self, op: Operation, values: Values, active: Active, *operands: np.ndarray) -> list[np.ndarray]:
        """A tree over neighbours. Every extent of a block is a power of two."""
        parts = [np.moveaxis(each, int(op.attribute("axis")) + 1, -1) for each in operands]
        while parts[0].shape[-1] > 1:
            parts = self._elementwise(op, [*(each[..., ::2] for each in parts), *(each[..., 1::2] for each in parts)])
        return [each[..., 0] for each in parts]

    def _scan(self, op: Operation, values: Values, active: Active, *operands: np.ndarray) -> list[np.ndarray]:
        axis, direction = int(op.attribute("axis")) + 1, -1 if op.attribute("reverse") == "true" else 1
        parts, shift = [np.moveaxis(each, axis, -1)[..., ::direction] for each in same_programs(*operands)], 1
        while shift < parts[0].shape[-1]:
            ends = self._elementwise(
                op, [*(each[..., :-shift] for each in parts), *(each[..., shift:] for each in parts)]
            )
            parts = [np.concatenate([each[..., :shift], end], -1) for each, end in zip(parts, ends, strict=True)]
            shift *= 2
        return [np.moveaxis(each[..., ::direction], -1, axis) for each in parts]
