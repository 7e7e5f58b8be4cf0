"""Turning an instruction's operands into functions that read and write them. That is done once for each kernel."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opwright.gpu.cuda.running.lanes import ALL, Lanes, Registers, widened
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx.machine import literal
from opwright.gpu.ptx.types import TYPES

Read = Callable[[Registers], np.ndarray]
Write = Callable[[Lanes, np.ndarray], None]

_NUMBER = re.compile(r"[-+]?[\d.]")
_ADDRESS = re.compile(r"\[([\w$%]+)(?:\+?(-?\w+))?\]")
_FLOAT64 = np.dtype(np.float64)


class Address(NamedTuple):
    base: str
    read: Read
    offset: int


def parts_of(operand: str) -> list[str]:
    return operand.strip("{}").split(",")


def dtype_of(kind: str) -> np.dtype:
    """Plain bits are held signed, as most integers are, which spares conversions."""
    own = TYPES[kind]
    return (
        np.dtype(f"i{own.bits * own.count // 8}")
        if (kind.startswith("b") and kind[1] != "f") or own.count > 1
        else own.dtype
    )


@dataclass(frozen=True)
class Operands:
    widths: Mapping[str, int]
    #: Whether float32 is computed in float64, and the seed by which its constants are then moved.
    is_wide: bool = False
    seed: int | None = None

    def _constant(self, operand: str, dtype: np.dtype) -> np.ndarray:
        if dtype.kind == "b":
            return ALL if int(operand) else ~ALL
        is_single = operand[:2] in ("0f", "0F")
        kind = "f32" if is_single else f"{'f' if dtype.kind == 'f' else 'b'}{8 * dtype.itemsize}"
        bits = literal(operand, TYPES[kind]).astype(f"u{TYPES[kind].bits // 8}").reshape(ALL.shape)
        return widened(bits, self.seed) if is_single and dtype == _FLOAT64 else bits.view(dtype)

    def _converted(self, values: np.ndarray, bits: int | None, dtype: np.dtype) -> np.ndarray:
        if bits == 32 and values.dtype == _FLOAT64:
            values = values.astype(np.float32)
        elif bits == 32 and dtype == _FLOAT64:
            return widened(values, self.seed)
        if values.itemsize != dtype.itemsize:
            values = values.view(f"u{values.itemsize}").astype(f"u{dtype.itemsize}")
        return values.view(dtype)

    def reader(self, operand: str, dtype: Any) -> Read:
        dtype = np.dtype(dtype)
        if _NUMBER.match(operand):
            constant = self._constant(operand, dtype)
            return lambda registers: constant
        if operand.startswith("!"):
            return lambda registers: ~registers[operand[1:]]
        if operand.startswith("{"):
            return self._packed(parts_of(operand), dtype)
        bits, converted = self.widths.get(operand), self._converted

        def read(registers: Registers) -> np.ndarray:
            values = registers[operand]
            return values if values.dtype is dtype else converted(values, bits, dtype)

        return read

    def raw(self, operand: str, kind: str) -> Read:
        """For an instruction that only moves bits, and so keeps a widened float as it is."""
        if self.is_wide and self.widths.get(operand) == TYPES[kind].bits == 32:
            return lambda registers: registers[operand]
        return self.reader(operand, dtype_of(kind))

    def _packed(self, parts: list[str], dtype: np.dtype) -> Read:
        size = dtype.itemsize // len(parts)
        readers = [self.reader(each, f"u{size}") for each in parts]
        return lambda registers: np.stack(np.broadcast_arrays(*(each(registers) for each in readers)), -1).view(dtype)[
            ..., 0
        ]

    def writer(self, operand: str) -> Write:
        if operand == "_":
            return lambda lanes, values: None
        if operand.startswith("{"):
            return self._unpacking([self.writer(each) for each in parts_of(operand)])
        if (size := self.widths[operand] // 8) > 8:
            raise CannotSimulate("a register of 128 bits is not simulated")

        def write(lanes: Lanes, values: np.ndarray) -> None:
            if values.itemsize < size:
                # A narrower integer is extended by its own sign.
                values = (values if values.dtype.kind in "iu" else values.view(f"u{values.itemsize}")).astype(
                    f"i{size}"
                )
            lanes.write(operand, values)

        return write

    def _unpacking(self, writers: list[Write]) -> Write:
        def write(lanes: Lanes, values: np.ndarray) -> None:
            parts = np.ascontiguousarray(values)[..., None].view(f"u{values.itemsize // len(writers)}")
            for k, each in enumerate(writers):
                each(lanes, parts[..., k])

        return write

    def address(self, operand: str) -> Address:
        if (found := _ADDRESS.fullmatch(operand)) is None:
            raise CannotSimulate(f"the address {operand} is not simulated")
        # One in shared memory has only 32 bits, and its offset may bring it back from below zero.
        is_short = self.widths.get(found[1]) == 32
        return Address(found[1], self.reader(found[1], np.int32 if is_short else np.int64), int(found[2] or "0", 0))
