"""The instructions that touch memory: loads, stores, atomics and asynchronous copies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from opwright.gpu.access import Place
from opwright.gpu.checkers.unwritten import UNWRITTEN_READ
from opwright.gpu.cuda.running.lanes import ALL, Doubt
from opwright.gpu.cuda.running.module import Statement
from opwright.gpu.cuda.running.operands import Operands, dtype_of, parts_of
from opwright.gpu.cuda.running.spaces import GENERIC, Reference
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx.types import TYPES, Name

if TYPE_CHECKING:
    from opwright.gpu.cuda.running.machine import Machine

Run = Callable[["Machine"], None]

_UPDATES = ("add", "and", "or", "xor", "min", "max", "exch", "cas", "inc", "dec")
_WORD = np.dtype(np.int32)


def space_of(name: Name) -> str:
    for word in name.modifiers:
        if word in ("shared", "shared::cta", "local"):
            return word.partition("::")[0]
        if word in ("global", "const") or word.startswith("param"):
            return "global"
        if word == "shared::cluster" or word.startswith(("async", "mbarrier")):
            raise CannotSimulate(f"the PTX instruction {'.'.join((name.opcode, *name.modifiers))} is not simulated")
    return ""


def _reference(statement: Statement, count: int, dtype: np.dtype | None = None) -> Reference:
    name = Name.of(statement.instruction.name)
    if not name.types:
        raise CannotSimulate(f"the PTX instruction {statement.instruction.name} is not simulated")
    return Reference(
        statement.place, space_of(name), dtype or dtype_of(name.types[0]), count, frozenset(name.modifiers)
    )


def _load(statement: Statement, operands: Operands) -> Run:
    targets, address = parts_of(statement.instruction.operands[0]), operands.address(statement.instruction.operands[1])
    reference, writers = _reference(statement, len(targets)), list(map(operands.writer, targets))
    if "const" in reference.words or "param" in reference.words:
        reference = reference._replace(words=reference.words | {"nc"})

    def run(machine: "Machine") -> None:
        if machine.doubts:
            machine.require_defined(address.base, statement.place)
        loaded = machine.spaces.load(reference, address.read(machine.registers), address.offset)
        for target, write, (values, doubt) in zip(targets, writers, loaded, strict=True):
            write(machine, values)
            if doubt:
                machine.doubt(target, doubt)

    def from_parameter(machine: "Machine") -> None:
        values = np.frombuffer(machine.parameters[address.base], reference.dtype, len(targets), address.offset)
        for write, each in zip(writers, values.reshape(-1, *ALL.shape), strict=True):
            write(machine, each)

    return from_parameter if "param" in reference.words and address.base not in operands.widths else run


def _store(statement: Statement, operands: Operands) -> Run:
    address, given = operands.address(statement.instruction.operands[0]), parts_of(statement.instruction.operands[1])
    reference, kind = _reference(statement, len(given)), Name.of(statement.instruction.name).types[0]
    readers = [operands.raw("0" if each == "_" else each, kind) for each in given]

    def run(machine: "Machine") -> None:
        machine.require_defined(address.base, statement.place)
        values, doubts = [read(machine.registers) for read in readers], list(map(machine.doubts.get, given))
        machine.spaces.store(reference, address.read(machine.registers), address.offset, values, doubts)

    return run


def _atomic(statement: Statement, operands: Operands) -> Run:
    name, words = Name.of(statement.instruction.name), statement.instruction.operands
    targets, (where, *given) = (parts_of(words[0]), words[1:]) if name.opcode == "atom" else ([], words)
    kind, update, address = TYPES[name.types[0]], name.choice(*_UPDATES), operands.address(where)
    reference = _reference(statement, 1, kind.dtype)
    dtype = np.dtype(np.float64) if operands.is_wide and kind.dtype == np.float32 else kind.dtype
    given = given[: 2 if update == "cas" else 1]
    # A vector's elements, and the halves of a pair, are updated one by one.
    columns = [
        [operands.reader(part, dtype_of(name.types[0]) if kind.count > 1 else dtype) for part in parts_of(each)]
        for each in given
    ]
    writers = list(map(operands.writer, targets))

    def run(machine: "Machine") -> None:
        for each in (address.base, *(part for operand in given for part in parts_of(operand))):
            machine.require_defined(each, statement.place)
        base, needs_old = address.read(machine.registers), not machine.unread.issuperset(targets)
        for k, readers in enumerate(zip(*columns, strict=True)):
            values = [read(machine.registers) for read in readers]
            halves = (
                [[kind.read(each.astype(np.uint64))[..., h] for each in values] for h in range(2)]
                if kind.count > 1
                else [values]
            )
            offsets = (address.offset + (k * kind.count + h) * kind.dtype.itemsize for h in range(kind.count))
            olds = [
                machine.spaces.update(reference, update, base, *each, needs_old=needs_old)
                for each in zip(offsets, halves, strict=True)
            ]
            if writers:
                old = (
                    kind.written(np.stack([each for each, _ in olds], -1)).astype(np.uint32)
                    if kind.count > 1
                    else olds[0][0]
                )
                writers[k](machine, old)
                machine.doubt(targets[k], olds[0][1])

    return run


def _converting_address(statement: Statement, operands: Operands) -> Run:
    name, (target, source) = Name.of(statement.instruction.name), statement.instruction.operands
    shift, write = GENERIC.get(space_of(name), 0), operands.writer(target)
    read, dtype = operands.reader(source, np.int64), np.int64 if name.opcode == "isspacep" else dtype_of(name.types[0])

    def run(machine: "Machine") -> None:
        addresses = read(machine.registers)
        if name.opcode == "isspacep":
            write(machine, addresses >> 60 == shift >> 60)
        else:
            write(
                machine,
                ((addresses - shift if "to" in name.modifiers else addresses + shift) if shift else addresses).astype(
                    dtype, copy=False
                ),
            )

    return run


@dataclass
class Copy:
    """One that has been started. Its bytes arrive when its threads wait for it."""

    reference: Reference
    addresses: np.ndarray
    values: list[np.ndarray]
    mask: np.ndarray
    #: For each thread, how many groups of copies it had committed before.
    group: np.ndarray


def _start_copy(statement: Statement, operands: Operands) -> Run:
    target, source, size, *rest = statement.instruction.operands
    to, origin, count = operands.address(target), operands.address(source), int(size) // 4
    reading, writing = (Reference(statement.place, space, _WORD, count) for space in ("global", "shared"))
    has_size = bool(rest) and operands.widths.get(rest[0], 32) != 64
    is_predicate = has_size and operands.widths.get(rest[0]) == 1
    read_size = operands.reader(rest[0] if has_size else size, bool if is_predicate else _WORD)
    in_flight = Doubt(ALL, UNWRITTEN_READ, "shared memory that a copy has yet to fill", statement.place)

    def run(machine: "Machine") -> None:
        sizes, base = read_size(machine.registers), origin.read(machine.registers)
        sizes = np.where(sizes, 0, 4 * count) if is_predicate else sizes
        values = [np.zeros(ALL.shape, _WORD)] * count
        for own in np.unique(machine.whole(sizes)[machine.whole(machine.mask)]).tolist():
            with machine.only(sizes == own):
                loaded = _load_bytes(machine, reading, base, origin.offset, own)
                values = [np.where(machine.mask, new, old) for new, old in zip(loaded, values, strict=True)]
        addresses = to.read(machine.registers) + to.offset
        machine.spaces.store(writing, addresses, 0, values, [in_flight] * count)
        machine.copies.append(Copy(writing, addresses, values, machine.mask, machine.committed))

    return run


def _load_bytes(machine: "Machine", reading: Reference, base: np.ndarray, offset: int, size: int) -> list[np.ndarray]:
    """As words, with zeros after them."""
    if size == reading.size:
        return [each for each, _ in machine.spaces.load(reading, base, offset)]
    words = [np.zeros(ALL.shape, _WORD)] * reading.count
    byte = reading._replace(dtype=np.dtype(np.uint8), count=1)
    for k in range(size):
        words[k // 4] = words[k // 4] | machine.spaces.load(byte, base, offset + k)[0][0].astype(_WORD) << 8 * (k % 4)
    return words


def _commit(machine: "Machine") -> None:
    machine.committed = machine.committed + machine.mask


def _waiting(place: Place, left: int | None) -> Run:
    """For all but so many of the latest groups, or for every copy."""

    def run(machine: "Machine") -> None:
        for copy in machine.copies:
            is_due = copy.mask & (ALL if left is None else copy.group < machine.committed - left)
            if (arriving := is_due & machine.mask).any():
                with machine.only(arriving):
                    machine.spaces.complete(copy.reference._replace(place=place), copy.addresses, copy.values)
                copy.mask = copy.mask & ~arriving
        machine.copies = [each for each in machine.copies if each.mask.any()]

    return run


def _copying(statement: Statement, operands: Operands) -> Run:
    text = statement.instruction.name
    if text.startswith(("cp.async.ca.shared", "cp.async.cg.shared")):
        return _start_copy(statement, operands)
    if text == "cp.async.commit_group":
        return _commit
    if text in ("cp.async.wait_group", "cp.async.wait_all"):
        return _waiting(statement.place, int(statement.instruction.operands[0]) if text.endswith("group") else None)
    raise CannotSimulate(f"the PTX instruction {text} is not simulated")


ACCESSES: dict[str, Callable[[Statement, Operands], Run]] = {
    **dict.fromkeys(("ld", "ldu"), _load),
    "st": _store,
    **dict.fromkeys(("atom", "red"), _atomic),
    **dict.fromkeys(("cvta", "isspacep"), _converting_address),
    "cp": _copying,
}
