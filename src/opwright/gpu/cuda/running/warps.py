"""The instructions by which the threads of a warp or a block exchange values."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from opwright.gpu.checkers.threads import WARP_SIZE
from opwright.gpu.cuda.running.accessing import Run
from opwright.gpu.cuda.running.lanes import ALL, Doubt
from opwright.gpu.cuda.running.module import Statement
from opwright.gpu.cuda.running.operands import Operands, Read, dtype_of
from opwright.gpu.faults import UNDEFINED_VALUE, CannotSimulate
from opwright.gpu.ptx.types import TYPES, Name

if TYPE_CHECKING:
    from opwright.gpu.cuda.running.machine import Machine

LANE = np.arange(WARP_SIZE, dtype=np.int32).reshape(1, 1, WARP_SIZE)
_BIT = np.uint32(1) << LANE.astype(np.uint32)
_REDUCTIONS: dict[str, Any] = {"add": np.add, "min": np.minimum, "max": np.maximum}
_REDUCTIONS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def bits_by_warp(machine: "Machine", lanes: np.ndarray) -> np.ndarray:
    """As [blocks or 1, warps, 1]."""
    return np.bitwise_or.reduce(machine.by_warp(lanes) * _BIT, -1, keepdims=True)


def _in_warps(machine: "Machine", values: np.ndarray) -> np.ndarray:
    return values.reshape(1, 1, 1) if values.size == 1 else machine.by_warp(values)


def _from_lanes(machine: "Machine", values: np.ndarray, sources: np.ndarray) -> np.ndarray:
    own = machine.by_warp(values)
    if sources.shape[:2] == (1, 1):
        return machine.by_thread(own.take(sources[0, 0], -1))
    own, sources = np.broadcast_arrays(own, sources)
    return machine.by_thread(np.take_along_axis(own, sources, -1))


def _shuffle(statement: Statement, operands: Operands) -> Run:
    targets, source, *rest = statement.instruction.operands
    mode, writers = (
        Name.of(statement.instruction.name).choice("up", "down", "bfly", "idx"),
        list(map(operands.writer, targets.split("|"))),
    )
    read, (read_step, read_limits, read_members) = (
        operands.raw(source, "b32"),
        (operands.reader(each, np.int32) for each in rest),
    )
    absent = Doubt(ALL, UNDEFINED_VALUE, "a shuffle from a thread that takes no part", statement.place)

    def run(machine: "Machine") -> None:
        step, limits, members = (
            _in_warps(machine, each(machine.registers)) for each in (read_step, read_limits, read_members)
        )
        step, segment = step & 31, limits >> 8 & 31
        first, last = LANE & segment, LANE & segment | limits & 31 & ~segment
        wanted = {"up": LANE - step, "down": LANE + step, "bfly": LANE ^ step, "idx": first | step & ~segment}[mode]
        is_valid = wanted >= last if mode == "up" else wanted <= last
        sources, old = np.where(is_valid, wanted, LANE), machine.doubts.get(source)
        values, doubt = _from_lanes(machine, read(machine.registers), sources), None
        if machine.mask is not ALL or machine.threads % WARP_SIZE or (members != -1).any():
            is_named = machine.by_thread(members >> sources & 1 == 1)
            doubt = absent._replace(lanes=~(_from_lanes(machine, machine.mask, sources) & is_named))
        if old:
            doubt = old._replace(lanes=_from_lanes(machine, old.lanes, sources)).also(doubt)
        writers[0](machine, values)
        machine.doubt(targets.partition("|")[0], doubt)
        for write in writers[1:]:
            write(machine, machine.by_thread(is_valid))

    return run


def _members(machine: "Machine", read: Read) -> np.ndarray:
    """For each thread, the bits of the running threads that it names."""
    return _in_warps(machine, read(machine.registers)) & bits_by_warp(machine, machine.mask)


def _vote(statement: Statement, operands: Operands) -> Run:
    target, source, members = statement.instruction.operands
    mode = Name.of(statement.instruction.name).choice("all", "any", "uni", "ballot")
    write, read, read_members = (
        operands.writer(target),
        operands.reader(source, bool),
        operands.reader(members, np.uint32),
    )

    def run(machine: "Machine") -> None:
        machine.require_defined(source.lstrip("!"), statement.place)
        named = _members(machine, read_members)
        votes = named & bits_by_warp(machine, read(machine.registers))
        results = {"ballot": votes, "any": votes != 0, "all": votes == named, "uni": (votes == 0) | (votes == named)}
        write(machine, machine.by_thread(results[mode]))

    return run


def _across(statement: Statement, operands: Operands) -> Run:
    """`match` and `redux`, in which each thread looks at the values of all that it names."""
    name, (targets, source, members) = Name.of(statement.instruction.name), statement.instruction.operands
    writers, kind = list(map(operands.writer, targets.split("|"))), name.types[0]
    read, read_members = operands.reader(source, TYPES[kind].dtype), operands.reader(members, np.uint32)

    def run(machine: "Machine") -> None:
        machine.require_defined(source, statement.place)
        named, own = np.broadcast_arrays(_members(machine, read_members), machine.by_warp(read(machine.registers)))
        is_named, others = named[..., None] & _BIT != 0, own[..., None, :]
        if name.opcode == "redux":
            first = np.take_along_axis(own, is_named.argmax(-1), -1)[..., None]
            update = name.choice(*_REDUCTIONS)
            values = np.where(is_named, others, 0 * first if update in ("add", "xor") else first)
            results = [_REDUCTIONS[update].reduce(values, -1, dtype=own.dtype)]
        else:
            same = np.bitwise_or.reduce((is_named & (others == own[..., None])) * _BIT, -1)
            results = [same] if "any" in name.modifiers else [np.where(same == named, named, 0 * named), same == named]
        for write, each in zip(writers, results, strict=False):
            write(machine, machine.by_thread(each))

    return run


def _active_mask(statement: Statement, operands: Operands) -> Run:
    write = operands.writer(statement.instruction.operands[0])
    return lambda machine: write(machine, machine.by_thread(bits_by_warp(machine, machine.mask)))


def _elect(statement: Statement, operands: Operands) -> Run:
    targets, members = statement.instruction.operands
    writers, read = list(map(operands.writer, targets.split("|"))), operands.reader(members, np.uint32)

    def run(machine: "Machine") -> None:
        leader = (_members(machine, read)[..., None] & _BIT != 0).argmax(-1).astype(np.int32)
        for write, each in zip(writers, (leader, leader == LANE), strict=True):
            write(machine, machine.by_thread(each))

    return run


def _barrier(statement: Statement, operands: Operands) -> Run:
    name, words = Name.of(statement.instruction.name), statement.instruction.operands
    if "warp" in name.modifiers:
        return lambda machine: None
    is_counting = "red" in name.modifiers
    if not (is_counting or "sync" in name.modifiers) or "cluster" in name.modifiers:
        raise CannotSimulate(f"the PTX instruction {statement.instruction.name} is not simulated")
    count = words[2:-1] if is_counting else words[1:]
    read_count = operands.reader(count[0], np.int32) if count else None
    write, read = (operands.writer(words[0]), operands.reader(words[-1], bool)) if is_counting else (None, None)

    def run(machine: "Machine") -> None:
        if read_count and (read_count(machine.registers) < machine.threads).any():
            raise CannotSimulate(
                f"the barrier for only some of a block's threads at {statement.place} is not simulated"
            )
        machine.spaces.pass_barrier()
        if write and read:
            holds, running = (
                machine.whole(each & machine.mask).sum((1, 2, 3), keepdims=True)
                for each in (read(machine.registers), ALL)
            )
            results = {"popc": holds.astype(dtype_of("u32")), "and": holds == running, "or": holds > 0}
            write(machine, results[name.choice(*results)])

    return run


EXCHANGES: dict[str, Callable[[Statement, Operands], Run]] = {
    "shfl": _shuffle,
    "vote": _vote,
    **dict.fromkeys(("match", "redux"), _across),
    "activemask": _active_mask,
    "elect": _elect,
    **dict.fromkeys(("bar", "barrier"), _barrier),
}
