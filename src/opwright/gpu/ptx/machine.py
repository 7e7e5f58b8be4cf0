"""Running PTX on many lanes at once. Where they disagree at a branch, those that are furthest behind run first."""

import re
from collections.abc import Callable
from typing import Protocol

import numpy as np

from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx.instructions import semantics
from opwright.gpu.ptx.parsing import Code, Instruction
from opwright.gpu.ptx.types import TYPES, Name, PtxType

#: The lanes that run an instruction, or None if all do.
Lanes = np.ndarray | None

MEMORY_OPCODES = frozenset({"ld", "ldu", "st", "atom", "red"})
#: Every access takes effect at once here, and a kernel starts only when the one before it has ended.
WITHOUT_EFFECT = frozenset({"griddepcontrol", "nanosleep", "membar", "fence", "prefetch", "prefetchu", "pmevent"})
_BARRIER = re.compile(r"(bar|barrier)(\.cta|\.warp)?\.sync(\.aligned)?")
_FLOAT_BITS = re.compile(r"0[fFdD]([0-9a-fA-F]{8}|[0-9a-fA-F]{16})")
_NUMBER = re.compile(r"[-+]?[\d.]")
_ADDRESS = re.compile(r"\[([\w$%]+)(?:\+?(-?\w+))?\]")


class Outside(Protocol):
    """All that is not a register. Each array has one element for each lane."""

    def special(self, name: str) -> np.ndarray | None:
        """Such as `%smid`."""

    def load(self, name: Name, addresses: np.ndarray, lanes: Lanes, dtype: np.dtype) -> np.ndarray: ...

    def store(self, name: Name, addresses: np.ndarray, lanes: Lanes, values: np.ndarray) -> None: ...

    def update(self, name: Name, addresses: np.ndarray, lanes: Lanes, operands: list[np.ndarray]) -> np.ndarray:
        """An atomic, which gives the old values."""

    def looping(self, registers: list[np.ndarray]) -> None:
        """A branch goes back."""


def _integer(text: str) -> int:
    text = text.rstrip("uU")
    return int(text, 8) if re.fullmatch(r"[-+]?0\d+", text) else int(text, 0)


def literal(text: str, kind: PtxType) -> np.ndarray:
    if found := _FLOAT_BITS.fullmatch(text):
        bits = np.array([int(found[1], 16)], np.uint64)
        return kind.written(TYPES[f"f{4 * len(found[1])}"].read(bits)) if kind.is_float else bits
    if re.fullmatch(r"[-+]?(\d*\.\d*|\d+(?=[eE]))([eE][-+]?\d+)?", text):
        return (kind if kind.is_float else TYPES[f"f{kind.bits}"]).written(np.array([float(text)]))
    try:
        return np.array([_integer(text) % 2**64], np.uint64)
    except ValueError:
        raise CannotSimulate(f"the PTX operand {text} is not simulated") from None


class Machine:
    def __init__(self, registers: dict[str, np.ndarray], outside: Outside) -> None:
        self.registers, self._outside = registers, outside

    def run(self, code: Code, count: int, live: Lanes = None) -> None:
        if not code.labels:
            for instruction in code.instructions:
                self._execute(instruction, self._guarded(instruction, live))
            return
        end = len(code.instructions)
        positions = np.zeros(count, np.int32) if live is None else np.where(live, 0, end)
        while (position := int(positions.min())) < end:
            instruction, here = code.instructions[position], positions == position
            lanes = self._guarded(instruction, here)
            positions[here] += 1
            if instruction.opcode != "bra":
                self._execute(instruction, lanes)
                continue
            positions[lanes] = target = code.labels[instruction.operands[0]]
            if target <= position and np.any(lanes):
                self._outside.looping(list(self.registers.values()))

    def _guarded(self, instruction: Instruction, lanes: Lanes) -> Lanes:
        if not instruction.guard:
            return lanes
        holds = self._read(instruction.guard, TYPES["pred"])
        return holds if lanes is None else lanes & holds

    def _bits(self, operand: str, kind: PtxType) -> np.ndarray:
        if operand in self.registers:
            return self.registers[operand]
        if operand.startswith("!"):
            return (self._bits(operand[1:], kind) == 0).astype(np.uint64)
        if operand.startswith("{"):
            parts = operand[1:-1].split(",")
            part = TYPES[f"b{kind.bits * kind.count // len(parts)}"]
            shifted = (part.written(self._read(each, part)) << k * part.bits for k, each in enumerate(parts))
            return sum(shifted, np.zeros(1, np.uint64))
        if _NUMBER.match(operand):
            return literal(operand, kind)
        special = self._outside.special(operand) if operand.startswith("%") else None
        if special is None:
            raise CannotSimulate(f"the PTX operand {operand} is not simulated")
        return special.astype(np.uint64)

    def _read(self, operand: str, kind: PtxType) -> np.ndarray:
        return kind.read(self._bits(operand, kind))

    def _write(self, operand: str, kind: PtxType, values: np.ndarray, lanes: Lanes) -> None:
        bits = kind.written(values)
        if operand.startswith("{"):
            parts = operand[1:-1].split(",")
            part = TYPES[f"b{kind.bits * kind.count // len(parts)}"]
            for k, each in enumerate(parts):
                self._write(each, part, bits >> k * part.bits, lanes)
        elif lanes is None or operand not in self.registers:
            self.registers[operand] = bits
        else:
            self.registers[operand] = np.where(lanes, bits, self.registers[operand])

    def _execute(self, instruction: Instruction, lanes: Lanes) -> None:
        if instruction.opcode in WITHOUT_EFFECT or _BARRIER.fullmatch(instruction.name):
            return
        if instruction.opcode in MEMORY_OPCODES:
            self._access(instruction, lanes)
        elif instruction.opcode == "trap":
            if lanes is None or lanes.any():
                raise RuntimeError("CUDA error: unspecified launch failure, since the kernel has run `trap`")
        else:
            self._compute(instruction, lanes)

    def _compute(self, instruction: Instruction, lanes: Lanes) -> None:
        function, result, sources, _ = semantics(instruction.name)
        targets, *given = instruction.operands
        values = function(*(self._read(each, TYPES[sources[min(k, len(sources) - 1)]]) for k, each in enumerate(given)))
        results = [values]
        if "|" in targets and instruction.opcode == "setp" and TYPES[sources[0]].count > 1:
            results = [values[..., 0], values[..., 1]]
        elif "|" in targets and instruction.opcode == "setp" and len(given) == 2:
            results = [values, ~values]
        elif "|" in targets:
            raise CannotSimulate(f"the second result of the PTX instruction {instruction.name} is not simulated")
        for target, each in zip(targets.split("|"), results, strict=True):
            self._write(target, TYPES[result], each, lanes)

    def _access(self, instruction: Instruction, lanes: Lanes) -> None:
        name, operands = Name.of(instruction.name), instruction.operands
        position = 0 if name.opcode in ("st", "red") else 1
        found = _ADDRESS.fullmatch(operands[position])
        is_global = not any(each.startswith(("shared", "local", "const", "param", "async")) for each in name.modifiers)
        if not (found and is_global and name.types):
            raise CannotSimulate(f"the PTX instruction {instruction.name} is not simulated")
        kind = TYPES[name.types[0]]
        start = self._read(found[1], TYPES["s64"]) + _integer(found[2] or "0")
        data = [each.strip("{}").split(",") for each in operands[position + 1 :][: 2 if "cas" in name.modifiers else 1]]
        targets = operands[0].strip("{}").split(",") if position else []
        for k in range(len(targets or data[0])):
            given = [] if name.opcode in ("ld", "ldu") else [self._read(each[k], kind) for each in data]
            old = self._element(name, kind, start + k * kind.bits * kind.count // 8, lanes, given)
            if targets and old is not None:
                self._write(targets[k], kind, old, lanes)

    def _element(
        self, name: Name, kind: PtxType, addresses: np.ndarray, lanes: Lanes, given: list[np.ndarray]
    ) -> np.ndarray | None:
        def access(addresses: np.ndarray, pick: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
            if name.opcode == "st":
                self._outside.store(name, addresses, lanes, pick(given[0]))
                return None
            if given:
                return self._outside.update(name, addresses, lanes, list(map(pick, given)))
            return self._outside.load(name, addresses, lanes, kind.dtype)

        if kind.count == 1:
            return access(addresses, np.asarray)
        low, high = access(addresses, lambda x: x[..., 0]), access(addresses + kind.bits // 8, lambda x: x[..., 1])
        return None if low is None or high is None else np.stack([low, high], -1)
