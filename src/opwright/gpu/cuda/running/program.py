"""A kernel, ready to run: its blocks of instructions, each as a function of the machine."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from opwright.gpu.atomics import Traits
from opwright.gpu.cuda.running.accessing import ACCESSES, Run
from opwright.gpu.cuda.running.computing import computing
from opwright.gpu.cuda.running.flow import MEETINGS, Block, Inliner, blocks_of, results_of, sources_of
from opwright.gpu.cuda.running.matrices import MATRICES
from opwright.gpu.cuda.running.module import Function, Module, Statement, Variable
from opwright.gpu.cuda.running.operands import Operands
from opwright.gpu.cuda.running.warps import EXCHANGES
from opwright.gpu.faults import DEVICE_ASSERT, CannotSimulate, KernelFault
from opwright.gpu.ptx.machine import WITHOUT_EFFECT

if TYPE_CHECKING:
    from opwright.gpu.cuda.running.machine import Machine

_FENCE = re.compile(r"membar\.(gl|sys)|fence\.\S*(gpu|sys)")
_ORDERED_GLOBAL = re.compile(r"(ld|atom|red|st)\.(?!.*shared).*(acquire|release|acq_rel)")
_POLLING = re.compile(r"ld\.volatile\.global")
_SPECIAL: dict[str, Callable[[Statement, Operands], Run]] = ACCESSES | EXCHANGES | MATRICES


class Step(NamedTuple):
    run: Run
    #: The same, while some register is in doubt.
    run_in_doubt: Run


@dataclass(eq=False)
class Kernel:
    module: Module
    function: Function
    #: As the user wrote it.
    name: str

    @cached_property
    def _inliner(self) -> Inliner:
        return Inliner(self.module, self.function)

    @property
    def widths(self) -> dict[str, int]:
        return self._inliner.widths

    @cached_property
    def blocks(self) -> list[Block]:
        return blocks_of(self._inliner.body)

    @cached_property
    def statements(self) -> list[Statement]:
        return [each for block in self.blocks for each in block.statements]

    @cached_property
    def names(self) -> frozenset[str]:
        """The registers and variables that it reads."""
        conditions = (block.condition.lstrip("!") for block in self.blocks)
        return frozenset(name for each in self.statements for name in sources_of(each.instruction)).union(conditions)

    @cached_property
    def unread(self) -> frozenset[str]:
        return frozenset(self.widths.keys() - self.names)

    @cached_property
    def scratch_variables(self) -> dict[str, Variable]:
        """Those in shared or local memory that it uses."""
        variables = self.module.variables.items()
        return {name: each for name, each in variables if name in self.names and each.space in ("shared", "local")}

    @cached_property
    def addressed(self) -> frozenset[str]:
        """The parameters whose addresses it takes."""
        others = (each.instruction for each in self.statements if each.instruction.opcode != "ld")
        return frozenset(name for each in others for name in sources_of(each) if name in self.function.parameters)

    @cached_property
    def may_spin(self) -> bool:
        """Whether a thread may wait in a loop for another thread of its block."""
        return self.has(r"atom.*\.(cas|exch)") or self.traits.communicates

    def lines(self, ran: Collection[int]) -> dict[str, tuple[set[int], set[int]]]:
        """By file: the lines that have code, and those of the blocks at these positions."""
        found: dict[str, tuple[set[int], set[int]]] = {}
        for position, block in enumerate(self.blocks):
            for place in (each.place for each in block.statements if each.place.line):
                every, own = found.setdefault(place.file, (set(), set()))
                every.add(place.line)
                if position in ran:
                    own.add(place.line)
        return found

    def has(self, pattern: str | re.Pattern[str]) -> bool:
        return any(re.match(pattern, name) for name in self._instructions)

    @cached_property
    def _instructions(self) -> set[str]:
        return {each.instruction.name for each in self.statements}

    @cached_property
    def traits(self) -> Traits:
        has_fence, atomics = self.has(_FENCE), (each for each in self.statements if each.instruction.opcode == "atom")
        uses_old = any(not self.unread.issuperset(results_of(each.instruction)) for each in atomics)
        communicates = (has_fence and (uses_old or self.has(_POLLING))) or self.has(_ORDERED_GLOBAL)
        return Traits(communicates, has_fence, has_open_loop=True, uses_old_values=uses_old)

    @cached_property
    def _steps(self) -> dict[tuple[int | None] | None, dict[int, list[Step]]]:
        return {}

    def steps(self, position: int, widening: tuple[int | None] | None) -> list[Step]:
        """Those of a block, which are made when it is first reached. `widening` holds a seed."""
        made = self._steps.setdefault(widening, {})
        if position not in made:
            operands = Operands(self.widths, widening is not None, widening[0] if widening else None)
            steps = (_step(each, operands) for each in self.blocks[position].statements)
            made[position] = list(filter(None, steps))
        return made[position]


def _failing(statement: Statement, machine: "Machine") -> None:
    detail = f"{machine.first_of(machine.mask)} stops it in `{statement.place.source}`"
    raise KernelFault(DEVICE_ASSERT, detail, kernel=machine.kernel, place=statement.place)


def _refusing(reason: str, machine: "Machine") -> None:
    raise CannotSimulate(reason)


def _following_doubts(statement: Statement, run: Run, machine: "Machine") -> None:
    """What is computed from an undefined value is undefined too. A choice that passes it over is not."""
    instruction, doubts = statement.instruction, machine.doubts
    found = [doubts[name] for name in sources_of(instruction._replace(guard="")) if name in doubts]
    if found and instruction.opcode == "selp":
        first, second, test = (doubts.get(each) for each in instruction.operands[1:])
        holds = machine.registers[instruction.operands[3]]
        taken = (
            first and first._replace(lanes=first.lanes & holds),
            second and second._replace(lanes=second.lanes & ~holds),
        )
        found = list(filter(None, (*taken, test)))
    run(machine)
    for name in results_of(instruction) if found else ():
        for doubt in found:
            machine.doubt(name, doubt)


def _guarded(statement: Statement, read: Callable[..., np.ndarray], run: Run, machine: "Machine") -> None:
    machine.require_defined(statement.instruction.guard.lstrip("!"), statement.place)
    if ((holds := read(machine.registers)) & machine.mask).any():
        with machine.only(holds):
            run(machine)


def _plain_step(statement: Statement, operands: Operands) -> Step | None:
    instruction = statement.instruction
    opcode, callee = instruction.opcode, instruction.operands[0] if instruction.opcode == "call" else ""
    if opcode in WITHOUT_EFFECT or callee == "vprintf":
        return None
    if opcode == "trap" or callee == "__assertfail":
        return Step(*[partial(_failing, statement)] * 2)
    if callee:
        raise CannotSimulate(
            f"a call of {'a function by its address' if callee.startswith('%') else callee} is not simulated"
        )
    if opcode in _SPECIAL and opcode != "cvta":
        return Step(*[_SPECIAL[opcode](statement, operands)] * 2)
    run: Run = _SPECIAL[opcode](statement, operands) if opcode == "cvta" else computing(instruction, operands)
    return Step(run, partial(_following_doubts, statement, run))


def _step(statement: Statement, operands: Operands) -> Step | None:
    try:
        step = _plain_step(statement, operands)
    except CannotSimulate as error:
        # It may never be reached.
        step = Step(*[partial(_refusing, f"{error.fields['reason']}, at {statement.place}")] * 2)
    if step is None or not statement.instruction.guard:
        return step
    read = operands.reader(statement.instruction.guard, bool)
    return Step(*(partial(_guarded, statement, read, each) for each in step))


def meeting_of(block: Block) -> Statement | None:
    """The instruction at which its threads wait for one another, which is always its first."""
    return block.statements[0] if block.statements and block.statements[0].instruction.opcode in MEETINGS else None
