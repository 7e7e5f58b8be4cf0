"""Reading PTX statements."""

import re
from functools import lru_cache
from typing import NamedTuple

from opwright.gpu.faults import CannotSimulate

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_LABEL = re.compile(r"[\s{}]*([\w$%]+)\s*:(?!:)")
_STATEMENT = re.compile(r"(?:@(?P<guard>!?\s*[\w$%]+)\s+)?(?P<name>[a-z]\w*(?:\.[\w:]+)*)\s*(?P<rest>.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^]]*\]|[^,\s][^,]*")


class Instruction(NamedTuple):
    #: With its modifiers, such as `add.rn.f32`.
    name: str
    #: Without spaces. A vector keeps its braces, and an address its brackets.
    operands: tuple[str, ...]
    #: The predicate that it runs under, which may start with `!`.
    guard: str = ""

    @property
    def opcode(self) -> str:
        return self.name.partition(".")[0]


class Code(NamedTuple):
    instructions: tuple[Instruction, ...]
    #: The position of the instruction that follows each label.
    labels: dict[str, int]


def instruction_of(statement: str) -> Instruction:
    if (found := _STATEMENT.fullmatch(statement)) is None:
        raise CannotSimulate(f"the PTX statement `{' '.join(statement.split())[:60]}` is not simulated")
    operands = tuple("".join(each.split()) for each in _OPERAND.findall(found["rest"]))
    return Instruction(found["name"], operands, "".join((found["guard"] or "").split()))


@lru_cache(1024)
def parse(text: str) -> Code:
    """Declarations and scopes are dropped, since a register exists once it is written."""
    instructions: list[Instruction] = []
    labels: dict[str, int] = {}
    for statement in _COMMENT.sub("", text).split(";"):
        while label := _LABEL.match(statement):
            labels[label[1]], statement = len(instructions), statement[label.end() :]
        statement = statement.lstrip("{} \t\r\n")
        if not statement or statement.startswith((".reg", ".pragma")):
            continue
        instructions.append(instruction_of(statement))
    return Code(tuple(instructions), labels)
