"""The tensor cores: `mma`, `wmma`, `ldmatrix` and `stmatrix`. Each matrix is spread over the registers of a warp."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from opwright.gpu.cuda.running.accessing import Run, space_of
from opwright.gpu.cuda.running.lanes import Doubt
from opwright.gpu.cuda.running.module import Statement
from opwright.gpu.cuda.running.operands import Operands, parts_of
from opwright.gpu.cuda.running.spaces import Reference
from opwright.gpu.cuda.running.warps import LANE
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx.types import TYPES, Name

if TYPE_CHECKING:
    from opwright.gpu.cuda.running.machine import Machine

_DTYPES = {name: TYPES[name].dtype for name in ("f16", "bf16", "tf32", "f32", "f64", "s8", "u8", "s32")}
_DTYPES |= {name: TYPES[f"{name}x2"].dtype for name in ("e4m3", "e5m2")}
_GROUP, _MEMBER = np.divmod(LANE.reshape(-1, 1), 4)


class Fragment(NamedTuple):
    """For each lane and each element that it holds, that element's row and column."""

    registers: list[str]
    kind: str
    rows: np.ndarray
    columns: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return _DTYPES[self.kind]


def _refuse(statement: Statement) -> CannotSimulate:
    return CannotSimulate(f"the PTX instruction {statement.instruction.name} is not simulated")


def _per_register(kind: str) -> int:
    return max(1, 4 // _DTYPES[kind].itemsize)


def _mma_fragment(role: str, operand: str, kind: str, rows: int) -> Fragment:
    """As PTX's manual lays them out. A lane's group picks the row, and its place in the group the columns."""
    registers, side = parts_of(operand), _per_register(kind)
    number, within = np.divmod(np.arange(len(registers) * side), side)
    if role == "a":
        across, down = np.divmod(number, rows // 8)
        return Fragment(registers, kind, _GROUP + 8 * down, (_MEMBER + 4 * across) * side + within)
    if role == "b":
        return Fragment(registers, kind, (_MEMBER + 4 * number) * side + within, _GROUP + 0 * number)
    element = number * side + within
    return Fragment(registers, kind, _GROUP + 8 * (element // 2 % 2), 2 * _MEMBER + element % 2 + 8 * (element // 4))


def _wmma_fragment(role: str, operand: str, kind: str, shape: tuple[int, ...]) -> Fragment:
    """The layout is not promised. That of a square accumulator is the one that GPUs are known to have."""
    (m, n, k), registers = shape, parts_of(operand)
    if role in "cd" and m == n == 16:
        return _mma_fragment("c", operand, kind, m)
    rows, columns = {"a": (m, k), "b": (k, n)}.get(role, (m, n))
    count = len(registers) * _per_register(kind)
    places = (LANE.reshape(-1, 1) * count + np.arange(count)) % (rows * columns)
    return Fragment(registers, kind, *np.divmod(places, columns))


def _elements(machine: "Machine", operands: Operands, fragment: Fragment) -> tuple[np.ndarray, Doubt | None]:
    """As [blocks, warps, 32, elements], and with a doubt whose lanes have that shape."""
    word, side = f"u{max(4, fragment.dtype.itemsize)}", _per_register(fragment.kind)
    words = [
        machine.by_warp(machine.whole(operands.reader(each, word)(machine.registers))) for each in fragment.registers
    ]
    stacked = np.stack(words, -1)
    doubts = list(map(machine.doubts.get, fragment.registers))
    if doubt := next(filter(None, doubts), None):
        lanes = [
            machine.by_warp(machine.whole(each.lanes)) if each else np.zeros(words[0].shape, bool) for each in doubts
        ]
        doubt = doubt._replace(lanes=np.stack(lanes, -1).repeat(side, -1))
    return stacked.view(fragment.dtype), doubt


def _write(
    machine: "Machine", operands: Operands, fragment: Fragment, elements: np.ndarray, doubt: Doubt | None
) -> None:
    words, side = np.ascontiguousarray(elements).view(f"i{max(4, elements.itemsize)}"), _per_register(fragment.kind)
    for k, register in enumerate(fragment.registers):
        operands.writer(register)(machine, machine.by_thread(words[..., k]))
        if doubt:
            lanes = np.asarray(doubt.lanes[..., k * side : (k + 1) * side].any(-1))
            machine.doubt(register, doubt._replace(lanes=machine.by_thread(lanes)))


def _matrix(fragment: Fragment, elements: np.ndarray) -> np.ndarray:
    rows, columns = np.broadcast_arrays(fragment.rows, fragment.columns)
    places = np.zeros((rows.max() + 1, columns.max() + 1), np.intp)
    places[rows, columns] = np.arange(rows.size).reshape(rows.shape)
    return elements.reshape(*elements.shape[:2], -1)[..., places]


def _multiplying(fragments: list[Fragment], operands: Operands) -> Run:
    """The products are exact, and their sum is rounded once."""
    result, *given = fragments

    def run(machine: "Machine") -> None:
        read = [_elements(machine, operands, each) for each in given]
        a, b, c = (
            _matrix(each, (values.view(np.uint32) & 0xFFFFE000).view(np.float32) if each.kind == "tf32" else values)
            for each, (values, _) in zip(given, read, strict=True)
        )
        total = a.astype(np.float64) @ b.astype(np.float64) + c.astype(np.float64)
        if doubt := next((each for _, each in read if each), None):
            bad = [
                _matrix(each, own.lanes if own else np.zeros(values.shape, bool))
                for each, (values, own) in zip(given, read, strict=True)
            ]
            spoilt = bad[0].any(-1, keepdims=True) | bad[1].any(-2, keepdims=True) | bad[2]
            doubt = doubt._replace(lanes=spoilt[..., result.rows, result.columns])
        _write(machine, operands, result, total[..., result.rows, result.columns].astype(result.dtype), doubt)

    return run


def _parts(statement: Statement, operands: Operands) -> tuple[list[str], tuple[int, ...], list[str]]:
    """The words of its name, its shape, and its types."""
    words = statement.instruction.name.split(".")
    shape = next(filter(None, (re.fullmatch(r"m(\d+)n(\d+)(?:k(\d+))?", each) for each in words)), None)
    is_unknown = any(re.fullmatch(r"sp(::.*)?|[su]4|b1|kind::.*|block_scale|e2m.|e3m2", each) for each in words)
    if shape is None or is_unknown or operands.is_wide:
        raise _refuse(statement)
    return words, tuple(int(each) for each in shape.groups() if each), [each for each in words if each in _DTYPES]


def _mma(statement: Statement, operands: Operands) -> Run:
    words, shape, kinds = _parts(statement, operands)
    if len(kinds) != 4 or ("m8n8k4" in words and kinds[0] != "f64"):
        raise _refuse(statement)
    given = zip("dabc", statement.instruction.operands, kinds, strict=True)
    return _multiplying([_mma_fragment(*each, shape[0]) for each in given], operands)


def _wmma(statement: Statement, operands: Operands) -> Run:
    (words, shape, kinds), given = _parts(statement, operands), statement.instruction.operands
    if words[1] == "mma":
        kinds = kinds if len(kinds) == 4 else [kinds[0], "f16", "f16", kinds[1]]
        return _multiplying([_wmma_fragment(*each, shape) for each in zip("dabc", given, kinds, strict=True)], operands)
    is_load = words[1] == "load"
    fragment, address = (
        _wmma_fragment(words[2], given[0 if is_load else 1], kinds[0], shape),
        operands.address(given[is_load]),
    )
    outer, inner = np.broadcast_arrays(
        *((fragment.rows, fragment.columns) if "row" in words else (fragment.columns, fragment.rows))
    )
    read_stride = operands.reader(given[2] if given[2:] else str(inner.max() + 1), np.int32)
    reference = Reference(
        statement.place, space_of(Name.of(statement.instruction.name)), np.dtype(f"i{fragment.dtype.itemsize}"), 1
    )
    size = fragment.dtype.itemsize

    def run(machine: "Machine") -> None:
        base, stride = address.read(machine.registers) + address.offset, read_stride(machine.registers)
        machine.require_aligned(statement.place, base | stride * size, 16)
        by_lane = [machine.by_thread(each.T[:, None, :]) for each in (outer, inner)]
        addresses = [
            base + (by_lane[0][k : k + 1] * stride + by_lane[1][k : k + 1]) * size for k in range(outer.shape[1])
        ]
        if is_load:
            loaded = [machine.spaces.load(reference, each, 0)[0] for each in addresses]
            elements = np.stack([machine.by_warp(machine.whole(values)) for values, _ in loaded], -1)
            _write(machine, operands, fragment, elements, _stacked_doubt(machine, [each for _, each in loaded]))
        else:
            elements, doubt = _elements(machine, operands, fragment)
            for k, each in enumerate(addresses):
                own = doubt and doubt._replace(lanes=machine.by_thread(doubt.lanes[..., k]))
                machine.spaces.store(reference, each, 0, [machine.by_thread(elements[..., k])], [own])
        machine.clocks.meet_in_warps()

    return run


def _stacked_doubt(machine: "Machine", doubts: list[Doubt | None]) -> Doubt | None:
    if (first := next(filter(None, doubts), None)) is None:
        return None
    lanes = [
        machine.by_warp(machine.whole(each.lanes if each else ~machine.whole(first.lanes | True))) for each in doubts
    ]
    return first._replace(lanes=np.stack(lanes, -1))


def _moving_matrices(statement: Statement, operands: Operands) -> Run:
    """Each of the first lanes names one row of 8 by 8 halves, and every lane holds two halves of each matrix."""
    (words, shape, _), given = _parts(statement, operands), statement.instruction.operands
    if shape != (8, 8) or "b16" not in words:
        raise _refuse(statement)
    is_load = words[0] == "ldmatrix"
    registers, address = parts_of(given[0 if is_load else 1]), operands.address(given[is_load])
    space, is_transposed = space_of(Name.of(statement.instruction.name)), "trans" in words
    reference = Reference(statement.place, space, np.dtype(np.int16 if is_transposed else np.int32), 1)

    def run(machine: "Machine") -> None:
        base = address.read(machine.registers) + address.offset
        with machine.only(machine.by_thread(8 * len(registers) > LANE)):
            machine.require_aligned(statement.place, base, 16)
        rows, (group, member) = machine.by_warp(base), np.divmod(LANE, 4)
        # For each part of a register: the lane that names its row, and its byte in that row.
        parts = [(2 * member + half, 2 * group) for half in range(2)] if is_transposed else [(group, 4 * member)]
        for k, register in enumerate(registers):
            addresses = [machine.by_thread(rows.take(8 * k + row[0, 0], -1) + byte) for row, byte in parts]
            (_load_register if is_load else _store_register)(machine, operands, reference, register, addresses)
        machine.clocks.meet_in_warps()

    return run


def _load_register(
    machine: "Machine", operands: Operands, reference: Reference, register: str, addresses: list[np.ndarray]
) -> None:
    loaded = [machine.spaces.load(reference, each, 0)[0] for each in addresses]
    operands.writer(register)(machine, np.stack([values for values, _ in loaded], -1).view(np.int32)[..., 0])
    for _, doubt in loaded:
        machine.doubt(register, doubt)


def _store_register(
    machine: "Machine", operands: Operands, reference: Reference, register: str, addresses: list[np.ndarray]
) -> None:
    parts = np.ascontiguousarray(operands.reader(register, np.int32)(machine.registers))[..., None].view(
        reference.dtype
    )
    for k, each in enumerate(addresses):
        machine.spaces.store(reference, each, 0, [parts[..., k]], [machine.doubts.get(register)])


MATRICES: dict[str, Callable[[Statement, Operands], Run]] = {
    "mma": _mma,
    "wmma": _wmma,
    **dict.fromkeys(("ldmatrix", "stmatrix"), _moving_matrices),
}
