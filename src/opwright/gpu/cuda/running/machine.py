"""Running the threads of some blocks. Where they part at a branch, those that are furthest behind run first."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np

from opwright.gpu.access import Place
from opwright.gpu.checkers.bounds import MISALIGNED
from opwright.gpu.cuda.running.clocks import Clocks
from opwright.gpu.cuda.running.flow import EXIT, Block
from opwright.gpu.cuda.running.lanes import ALL, EVERYTHING, Lanes, Registers, by_block, uniform
from opwright.gpu.cuda.running.module import Statement
from opwright.gpu.cuda.running.operands import Operands
from opwright.gpu.cuda.running.program import Kernel, meeting_of
from opwright.gpu.cuda.running.spaces import Spaces
from opwright.gpu.cuda.running.warps import bits_by_warp
from opwright.gpu.faults import KernelFault, Kind
from opwright.gpu.order import Order

if TYPE_CHECKING:
    from opwright.gpu.cuda.running.accessing import Copy

DIVERGENCE = Kind("divergence", "{kernel} has a {what} that not all of its threads reach at {place}")
#: A loop may be waiting for another thread of its block, so the others get a turn this often.
_TURNS_BETWEEN_YIELDS = 256
_WHOLE_WARP = ("mma", "wmma", "ldmatrix", "stmatrix")

LoopWatch = Callable[[list[np.ndarray | None]], None]


def _is_for_block(meeting: Statement) -> bool:
    return meeting.instruction.opcode in ("bar", "barrier") and ".warp" not in meeting.instruction.name


def _normal(mask: np.ndarray) -> np.ndarray | None:
    count = np.count_nonzero(mask)
    return None if not count else ALL if count == mask.size else mask


class Machine(Lanes):
    spaces: Spaces

    def __init__(
        self,
        program: Kernel,
        order: Order,
        look_up: Callable[[str], np.ndarray],
        parameters: Mapping[str, bytes],
        clocks: Clocks,
        widening: tuple[int | None] | None,
    ) -> None:
        super().__init__(program.name, order, Registers(program.widths, look_up))
        self.parameters, self.clocks, self.unread = parameters, clocks, program.unread
        self._program, self._blocks, self._widening = program, program.blocks, widening
        #: By position: the threads that are to go on there, and those that are held there until others come.
        self._waiting: dict[int, np.ndarray] = {0: ALL}
        self._held: dict[int, np.ndarray] = {}
        self._needs: dict[tuple[int, ...], frozenset[str]] = {}
        self.copies: list[Copy] = []
        self.committed = uniform(0, np.int32)
        self.ran: set[int] = set()

    @contextmanager
    def only(self, test: np.ndarray) -> Iterator[None]:
        """Those of the running threads for which it holds."""
        before = self.mask, self.protected
        if (mask := self.mask & test).all():
            mask = ALL
        self.mask, self.protected = mask, before[1] if mask is ALL else EVERYTHING
        yield
        self.mask, self.protected = before

    def require_aligned(self, place: Place, addresses: np.ndarray, size: int) -> None:
        if (bad := (addresses % size != 0) & self.mask).any():
            detail = f"in `{place.source}`, {self.first_of(bad)} has a row that is not aligned to {size} bytes"
            raise KernelFault(MISALIGNED, detail, kernel=self.kernel, verb="moves", argument="a matrix", place=place)

    def run(self, watch_loop: Callable[[Place], LoopWatch]) -> None:
        self.spaces.on_shared = self._refuse_past_barrier
        waiting, watches, turns, skipped = self._waiting, dict[int, LoopWatch](), 0, EXIT
        while waiting or self._held:
            if not waiting:
                self._release()
                continue
            position = (
                min((each for each in waiting if each > skipped), default=min(waiting))
                if skipped > EXIT
                else min(waiting)
            )
            block, self.mask = self._blocks[position], waiting.pop(position)
            skipped = EXIT if position <= skipped else skipped
            if not block.ends_turn:
                self._run_block(position, block)
                continue
            for inner in [each for each in watches if block.successors[0] <= each < position]:
                del watches[inner]
            if position not in watches:
                watches[position] = watch_loop(block.branch.place if block.branch else Place("", 0))
            watches[position](list(map(self.registers.get, block.live)) if self._program.traits.communicates else [])
            self._send(block.successors[0], self.mask)
            turns += 1
            if self._program.may_spin and not turns % _TURNS_BETWEEN_YIELDS:
                skipped = position

    def _send(self, position: int, mask: np.ndarray | None) -> None:
        if mask is not None and position != EXIT:
            earlier = self._waiting.get(position)
            self._waiting[position] = mask if earlier is None else _normal(mask | earlier)  # type: ignore[assignment]

    def _run_block(self, position: int, block: Block, *, is_released: bool = False) -> None:
        if (meeting := meeting_of(block)) and not (is_released or self._may_pass(position, meeting)):
            return
        if meeting:
            self.clocks.meet_in_warps()
        self.ran.add(position)
        self.protected = self._needed_by_others() if self._waiting or self._held else ()
        doubts = self.doubts
        for run, run_in_doubt in self._program.steps(position, self._widening):
            (run_in_doubt if doubts else run)(self)
        if not block.condition:
            self._send(block.successors[0], self.mask)
        else:
            name, mask = block.condition.lstrip("!"), self.mask
            if doubts and block.branch:
                self.require_defined(name, block.branch.place)
            holds = self.registers[name] if name == block.condition else ~self.registers[name]
            taken = _normal(holds if mask is ALL else holds & mask)
            others = mask if taken is None else None if taken is ALL else _normal(mask & ~holds)
            self._send(block.successors[0], mask if others is None else taken)
            self._send(block.successors[1], others)
        if doubts:
            for name in doubts.keys() - self._needed_by_others():
                del doubts[name]

    def _needed_by_others(self) -> frozenset[str]:
        if (key := (*self._waiting, *self._held)) not in self._needs:
            self._needs[key] = frozenset().union(*(self._blocks[each].live for each in key))
        return self._needs[key]

    def _blocked(self, meeting: Statement, present: np.ndarray, absent: np.ndarray) -> np.ndarray:
        """Those that wait for a thread which has neither come nor ended."""
        if _is_for_block(meeting):
            return present & by_block(absent)
        members = "-1" if meeting.instruction.opcode in _WHOLE_WARP else meeting.instruction.operands[-1]
        named = self.by_warp(Operands(self._program.widths).reader(members, np.uint32)(self.registers))
        return present & self.by_thread(named & bits_by_warp(self, absent) != 0)

    def _may_pass(self, position: int, meeting: Statement) -> bool:
        """It leaves running only the threads that may."""
        if position in self._held:
            self.mask = _normal(self.mask | self._held.pop(position))  # type: ignore[assignment]
        if not (others := [*self._waiting.values(), *self._held.values()]):
            return True
        if (blocked := _normal(self._blocked(meeting, self.mask, reduce(np.logical_or, others)))) is None:
            return True
        self._held[position] = blocked
        free = _normal(self.mask & ~blocked)
        self.mask = self.mask if free is None else free
        return free is not None

    def _release(self) -> None:
        """Every thread has ended or is held. A GPU no longer waits for those that have ended."""
        meetings = {position: self._blocks[position].statements[0] for position in sorted(self._held)}
        for position, meeting in meetings.items():
            self.mask = self._held.pop(position)
            if self._may_pass(position, meeting):
                self._run_block(position, self._blocks[position], is_released=True)
                return
        # These two kinds may be reached by different instructions.
        for names in (("bar.warp.sync",), ("barrier.sync", "barrier.cta.sync")):
            if len(alike := [position for position, each in meetings.items() if each.instruction.name in names]) > 1:
                for position in alike:
                    self.mask = self._held.pop(position)
                    self._run_block(position, self._blocks[position], is_released=True)
                return
        first, meeting = next(iter(meetings.items()))
        for position, other in meetings.items():
            blocks = by_block(self._blocked(meeting, self._held[first], self._held[position]))
            if position != first and blocks.any():
                raise self._divergence(
                    first, blocks, f"{self.first_of(self._held[position] & blocks)} waits at {other.place}"
                )

    def _divergence(self, position: int, blocks: np.ndarray, remark: str) -> KernelFault:
        meeting = self._blocks[position].statements[0]
        what = "barrier" if meeting.instruction.opcode.startswith("bar") else "warp-wide operation"
        detail = f"{self.first_of(self._held[position] & blocks)} waits in `{meeting.place.source}`, while {remark}"
        return KernelFault(DIVERGENCE, detail, kernel=self.kernel, what=what, place=meeting.place)

    def _refuse_past_barrier(self, place: Place) -> None:
        """A thread may end instead of coming to a barrier. It may not go on to use shared memory."""
        for position, held in self._held.items():
            if _is_for_block(self._blocks[position].statements[0]):
                blocks = by_block(held) & by_block(self.mask)
                if blocks.any() and not self._program.may_spin:
                    remark = f"{self.first_of(self.mask & blocks)} has passed it by, and uses shared memory at {place}"
                    raise self._divergence(position, blocks, remark)
