"""A kernel as basic blocks, with its calls inlined, in an order in which threads that have parted meet again."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from opwright.gpu.cuda.running.module import Function, Module, Statement, names_in, with_names
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.ptx.parsing import Instruction
from opwright.gpu.ptx.types import TYPES, Name

#: Threads wait for one another at these.
MEETINGS = frozenset(
    {"bar", "barrier", "shfl", "vote", "match", "redux", "mma", "wmma", "ldmatrix", "stmatrix", "elect"}
)
#: Their first operand is no result.
_WITHOUT_RESULT = frozenset({"st", "red", "bra", "bar", "barrier", "cp", "stmatrix", "nanosleep", "prefetch", "call"})
_DEEPEST = 6
EXIT = -1


@dataclass(eq=False)
class Block:
    statements: list[Statement] = field(default_factory=list)
    #: Positions in the order, or `EXIT`. With a `condition`, the first is taken where that holds.
    successors: list[int] = field(default_factory=list)
    condition: str = ""
    branch: Statement | None = None
    #: It is where all the turns of a loop end, and its one successor is that loop's first block.
    ends_turn: bool = False
    #: The registers that may be read later, before they are written.
    live: frozenset[str] = frozenset()


def results_of(instruction: Instruction) -> list[str]:
    is_counting = instruction.opcode in ("bar", "barrier") and ".red." in instruction.name
    has_none = instruction.opcode in _WITHOUT_RESULT or instruction.name.startswith("wmma.store")
    return names_in(instruction.operands[0]) if instruction.operands and (is_counting or not has_none) else []


def sources_of(instruction: Instruction) -> list[str]:
    operands = instruction.operands[1:] if results_of(instruction) else instruction.operands
    return [name for each in (*operands, instruction.guard) for name in names_in(each)]


class Inliner:
    def __init__(self, module: Module, kernel: Function) -> None:
        self._module, self._numbers = module, itertools.count()
        self.widths: dict[str, int] = {}
        self.body = list(self._inlined(kernel, {}, "", 0))

    def _inlined(self, function: Function, given: dict[str, str], suffix: str, depth: int) -> Iterator[Statement | str]:
        own = {*function.widths, *(each for each in function.body if isinstance(each, str))}
        self.widths |= {name + suffix: bits for name, bits in function.widths.items()}
        end = f"return{suffix}"

        def rename(name: str) -> str:
            return given.get(name) or (name + suffix if name in own else name)

        for each in function.body:
            if isinstance(each, str):
                yield rename(each)
                continue
            name, operands, guard = each.instruction
            if suffix:
                operands, guard = tuple(with_names(one, rename) for one in operands), with_names(guard, rename)
            statement = Statement(Instruction(name, operands, guard), each.place)
            if statement.instruction.opcode == "ret" and depth:
                yield Statement(Instruction("bra", (end,), guard), each.place)
            elif statement.instruction.opcode == "call":
                yield from self._call(statement, depth)
            elif re.match(r"(ld|st)\.param", name):
                yield from self._passing(statement)
            else:
                yield statement
        yield end

    def _call(self, call: Statement, depth: int) -> Iterator[Statement | str]:
        found = re.fullmatch(r"(?:\((.*?)\),)?([\w$%]+)(?:,\((.*?)\).*)?", ",".join(call.instruction.operands))
        assert found is not None
        if (callee := self._module.function(found[2])) is None or depth > _DEEPEST:
            # Running it is refused, unless it is one that CUDA itself provides.
            arguments = tuple(f"{each}$0" for each in (found[3] or "").split(",") if each)
            name = found[2] if callee is None else "a recursive function"
            yield Statement(Instruction("call", (name, *arguments), call.instruction.guard), call.place)
            return
        given = dict(zip(callee.parameters, (found[3] or "").split(","), strict=False))
        given |= {callee.result: found[1]} if found[1] else {}
        for each in self._inlined(callee, given, f"${next(self._numbers)}c", depth + 1):
            yield each if isinstance(each, str) or each.place.line else each._replace(place=call.place)

    def _passing(self, statement: Statement) -> Iterator[Statement]:
        """Each part of a call's argument becomes a register."""
        text, operands, guard = statement.instruction
        is_store, kind = text.startswith("st"), Name.of(text).types[0]
        base, _, offset = operands[0 if is_store else 1].strip("[]").partition("+")
        if base not in self.widths or base.startswith("%"):
            yield statement
            return
        for k, value in enumerate(operands[1 if is_store else 0].strip("{}").split(",")):
            part = f"{base}${int(offset or 0) + k * TYPES[kind].bits // 8}"
            if is_store:
                self.widths[part] = TYPES[kind].bits
            elif part not in self.widths:
                self.widths[part] = TYPES[kind].bits
                if int(offset or 0) + k:
                    raise CannotSimulate(
                        f"the way in which a structure is passed at {statement.place} is not simulated"
                    )
            moved = (part, value) if is_store else (value, part)
            yield Statement(Instruction(f"mov.{kind}", moved, guard), statement.place)


def _basic_blocks(body: Sequence[Statement | str]) -> list[Block]:
    blocks, labels, targets = [Block()], {}, {}
    for each in body:
        if blocks[-1].statements and (isinstance(each, str) or each.instruction.opcode in MEETINGS):
            blocks.append(Block())
        if isinstance(each, str):
            labels[each] = len(blocks) - 1
        elif each.instruction.opcode in ("bra", "ret", "exit"):
            blocks[-1].condition, blocks[-1].branch = each.instruction.guard, each
            targets[len(blocks) - 1] = each.instruction.operands[:1]
            blocks.append(Block())
        else:
            blocks[-1].statements.append(each)
    for k, block in enumerate(blocks):
        following = k + 1 if k + 1 < len(blocks) else EXIT
        if k not in targets:
            block.successors = [following]
            continue
        block.successors = [labels[targets[k][0]] if targets[k] else EXIT]
        if block.condition:
            block.successors.append(following)
    return blocks


def _components(blocks: Sequence[Block], among: set[int], starts: Sequence[int]) -> list[list[int]]:
    """The strongly connected ones that can be reached, each before those that it leads to, with its entry first."""
    finished, seen = [], set()
    for start in starts:
        stack = [(start, False)]
        while stack:
            node, is_done = stack.pop()
            if is_done:
                finished.append(node)
            elif node in among and node not in seen:
                seen.add(node)
                stack += [(node, True), *((each, False) for each in sorted(blocks[node].successors))]
    before: dict[int, list[int]] = {node: [] for node in seen}
    for node in seen:
        for successor in seen.intersection(blocks[node].successors):
            before[successor].append(node)
    components = []
    for root in (node for node in reversed(finished) if node in seen):
        seen.remove(root)
        components.append(component := [root])
        for node in component:
            found = set(before[node]) & seen
            seen -= found
            component += found
    return components


def _in_order(blocks: list[Block], among: set[int], starts: Sequence[int]) -> Iterator[int]:
    """A loop's blocks lie together, and all of its turns end in one new block after them."""
    for head, *rest in _components(blocks, among, starts):
        yield head
        if not rest and head not in blocks[head].successors:
            continue
        last = len(blocks)
        branch = next(
            (blocks[k].branch for k in (*rest, head) if head in blocks[k].successors and blocks[k].branch), None
        )
        blocks.append(Block(successors=[head], branch=branch, ends_turn=True))
        for node in (head, *rest):
            blocks[node].successors = [last if each == head else each for each in blocks[node].successors]
        yield from _in_order(blocks, set(rest), blocks[head].successors)
        yield last


def _mark_live(blocks: Sequence[Block]) -> None:
    summaries = []
    for block in blocks:
        read, written = set(names_in(block.condition)), set[str]()
        for instruction, _ in reversed(block.statements):
            # Under a guard, some threads keep what the register held.
            results = () if instruction.guard else results_of(instruction)
            read = read.difference(results).union(sources_of(instruction))
            written.update(results)
        summaries.append((read, written))
    has_changed = True
    while has_changed:
        has_changed = False
        for block, (read, written) in zip(blocks[::-1], summaries[::-1], strict=True):
            later = frozenset().union(*(blocks[each].live for each in block.successors if each != EXIT))
            if (live := (later - written) | read) != block.live:
                block.live, has_changed = live, True


def blocks_of(body: Sequence[Statement | str]) -> list[Block]:
    blocks = _basic_blocks(body)
    order = list(_in_order(blocks, set(range(len(blocks))), [0]))
    positions = {EXIT: EXIT} | {number: position for position, number in enumerate(order)}
    ordered = [blocks[number] for number in order]
    for block in ordered:
        block.successors = [positions[each] for each in block.successors]
    _mark_live(ordered)
    return ordered
