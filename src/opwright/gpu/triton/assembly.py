"""Inline PTX. Each lane takes `pack` elements of every operand, with narrow ones side by side in a register."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.gpu.atomics import Atomics
from opwright.gpu.checked_memory import CheckedMemory, Mask
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.memory import unsigned
from opwright.gpu.ptx.machine import MEMORY_OPCODES, Lanes, Machine
from opwright.gpu.ptx.parsing import parse
from opwright.gpu.ptx.types import Name
from opwright.gpu.triton.hardware import Hardware
from opwright.gpu.triton.ir import Operation, Type
from opwright.gpu.triton.undefined import on_both, plain
from opwright.gpu.triton.values import Active, dtype_of, whole

_ORDERING = frozenset({"acquire", "release", "relaxed", "volatile"})
_UPDATES = ("add", "and", "or", "xor", "min", "max", "exch", "cas", "inc", "dec")


@dataclass(frozen=True)
class Assembly:
    """What the assembly of one launch can reach."""

    memory: CheckedMemory
    atomics: Atomics
    hardware: Hardware
    #: Makes what is to be told of each turn of a loop, with the values that it carries.
    watch_loop: Callable[[Operation], Callable[[list[np.ndarray]], None]]

    def run(self, op: Operation, active: Active, *operands: Any) -> list[Any]:
        if op.widening and any(
            each.is_float and (each.is_pointer or each.element != "f32") for each in op.stated_types
        ):
            raise CannotSimulate(f"the inline PTX at {op.place} has no form in float64")
        try:
            if any(each.opcode in MEMORY_OPCODES for each in parse(op.first_string).instructions):
                return _Call(self, op, active).run(*map(plain, operands))
            return on_both(_Call(self, op, active).run, *operands)
        except CannotSimulate as error:
            raise CannotSimulate(f"{error.fields['reason']}, in the inline assembly at {op.place}") from None


def _layout(kind: Type, pack: int) -> tuple[int, int]:
    """The registers that a lane has for one operand, and the elements in each."""
    side_by_side = min(pack, max(4 // dtype_of(kind).itemsize, 1))
    return pack // side_by_side, side_by_side


class _Call:
    def __init__(self, assembly: Assembly, op: Operation, active: Active) -> None:
        self._assembly, self._op, self._memory, self._hardware = assembly, op, assembly.memory, assembly.hardware
        self._pack, self._block = int(op.attribute("packed_element")), op.types[-1].shape
        self._shape = len(self._memory.order.segments), math.ceil(math.prod(self._block) / self._pack)
        self._live = None if active is None else np.broadcast_to(active[:, None], self._shape).ravel()
        self.looping = assembly.watch_loop(op)

    def _registers(self, x: np.ndarray, kind: Type) -> Iterator[np.ndarray]:
        elements = whole(x.astype(dtype_of(kind)), self._block, self._shape[0]).reshape(self._shape[0], -1)
        padded = np.zeros((self._shape[0], self._shape[1] * self._pack), elements.dtype)
        padded[:, : elements.shape[1]] = elements
        count, side_by_side = _layout(kind, self._pack)
        yield from unsigned(padded).view(f"u{side_by_side * padded.itemsize}").reshape(-1, count).T.astype(np.uint64)

    def _result(self, registers: list[np.ndarray], kind: Type) -> np.ndarray:
        dtype, lanes = dtype_of(kind), math.prod(self._shape)
        words = np.stack([np.broadcast_to(each, lanes) for each in registers], -1)
        elements = words.astype(f"u{_layout(kind, self._pack)[1] * dtype.itemsize}").view(dtype)
        return elements.reshape(self._shape[0], -1)[:, : math.prod(self._block)].reshape(-1, *self._block)

    def run(self, *operands: np.ndarray) -> list[np.ndarray]:
        op = self._op
        kinds = op.stated_types[len(operands) :]
        counts = [_layout(kind, self._pack)[0] for kind in kinds]
        registers = {f"${k}": np.zeros(1, np.uint64) for k in range(sum(counts))}
        given = (each for pair in zip(operands, op.stated_types, strict=False) for each in self._registers(*pair))
        constraints = op.attribute("constraints").split(",")[sum(counts) :]
        for number, (constraint, bits) in enumerate(zip(constraints, given, strict=False), sum(counts)):
            registers[f"${number}"] = bits
            # A number ties it to that result.
            if constraint.strip().isdigit():
                registers[f"${int(constraint)}"] = bits
        Machine(registers, self).run(parse(op.first_string), math.prod(self._shape), self._live)
        outputs = (registers[f"${k}"] for k in range(sum(counts)))
        results = [
            self._result([next(outputs) for _ in range(count)], kind) for count, kind in zip(counts, kinds, strict=True)
        ]
        return [each.astype(dtype_of(op.run_as(kind)), copy=False) for each, kind in zip(results, kinds, strict=True)]

    def special(self, name: str) -> np.ndarray | None:
        if name == "%smid":
            return np.repeat(self._memory.order.segments % self._hardware.multiprocessors, self._shape[1])
        constants = {"%nsmid": self._hardware.multiprocessors, "%ntid.x": self._hardware.threads}
        constants |= dict.fromkeys(("%clock", "%clock64", "%globaltimer"), time.monotonic_ns())
        return np.array([constants[name]]) if name in constants else None

    def _by_program(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, math.prod(self._shape)).reshape(self._shape)

    def _lanes(self, addresses: np.ndarray, lanes: Lanes) -> tuple[np.ndarray, Mask]:
        return self._by_program(addresses), None if lanes is None else self._by_program(lanes)

    def load(self, name: Name, addresses: np.ndarray, lanes: Lanes, dtype: np.dtype) -> np.ndarray:
        where, zero = self._lanes(addresses, lanes), np.zeros(1, dtype)
        return self._assembly.atomics.make(self._op.place, "read", name.modifiers, *where, zero).ravel()

    def store(self, name: Name, addresses: np.ndarray, lanes: Lanes, values: np.ndarray) -> None:
        where, values = self._lanes(addresses, lanes), self._by_program(values)
        if _ORDERING.isdisjoint(name.modifiers):
            self._memory.store(self._op.place, *where, values)
        else:
            self._assembly.atomics.make(self._op.place, "write", name.modifiers, *where, values)

    def update(self, name: Name, addresses: np.ndarray, lanes: Lanes, operands: list[np.ndarray]) -> np.ndarray:
        if self._shape[1] < self._hardware.threads:
            raise CannotSimulate(f"several threads would repeat the PTX instruction {name.opcode} for one element")
        where, given = self._lanes(addresses, lanes), map(self._by_program, operands)
        return self._assembly.atomics.make(
            self._op.place, name.choice(*_UPDATES), name.modifiers, *where, *given
        ).ravel()
