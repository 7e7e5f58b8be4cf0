"""Reading the PTX that nvcc has made of one file."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opwright.gpu.access import Place
from opwright.gpu.ptx.machine import literal
from opwright.gpu.ptx.parsing import Instruction, instruction_of
from opwright.gpu.ptx.types import TYPES

_MARKED = re.compile(r"add\.(f32|f64)([^;]*;) // opwright (\w+)")
_FUNCTION = re.compile(
    r"^(?:\.\w+ )*\.(?P<kind>entry|func)\s+(?:\((?P<result>[^)]*)\)\s*)?(?P<name>[\w$]+)\s*"
    r"(?:\((?P<parameters>[^)]*)\))?(?P<traits>[^{;]*)\{\n(?P<body>.*?)^\}\n"
    r"(?=\s*(?:\.(?:visible|weak|entry|func|file|extern|global|const|section)\b|\Z))",
    re.MULTILINE | re.DOTALL,
)
_DECLARED = (
    r"(?:\.align (?P<align>\d+) )?\.(?P<type>[a-z]+\d+)(?: \.ptr)?(?: \.global)?(?: \.align \d+)?\s+(?P<name>[\w$]+)"
    r"(?P<array>\[(?P<count>\d*)\])?"
)
_VARIABLE = re.compile(
    rf"^\s*(?:\.\w+ )*?\.(?P<space>global|const|shared|local) (?:\.attribute\(\S+\) )?\s*{_DECLARED}"
    r"(?: = (?P<values>[^;]*))?;",
    re.MULTILINE,
)
_PIECE = re.compile(r"\.loc\s[^\n]*|[{}]|(?P<label>[\w$]+)\s*:(?!:)|[^\s;][^;]*;")
_NAME = re.compile(r"(?<![\w.$%])[%A-Za-z_$][\w$]*")
_SPOT = re.compile(r"(\d+) (\d+) (\d+)")

#: Gives the place in the user's own source for a file and a line, or None for a library's header.
Locate = Callable[[str, int], Place | None]


class Variable(NamedTuple):
    space: str
    #: In bytes. It is 0 for dynamic shared memory.
    size: int
    initial: bytes = b""


class Statement(NamedTuple):
    instruction: Instruction
    place: Place


@dataclass
class Function:
    name: str
    #: Each with its size in bytes.
    parameters: dict[str, int]
    result: str
    traits: str
    body: list[Statement | str] = field(default_factory=list)
    #: The bits of each register, and of each family of them such as `%r`. A predicate has 1.
    widths: dict[str, int] = field(default_factory=dict)


def _size(found: re.Match[str]) -> int:
    return TYPES[found["type"]].bits // 8 * (int(found["count"] or 0) if found["array"] else 1)


def _variable(found: re.Match[str]) -> Variable:
    kind, words = TYPES[found["type"]], re.findall(r"[^\s,{}]+", found["values"] or "")
    # An address among the values is left null.
    values = [literal(word, kind)[0] if re.fullmatch(r"-?\d\w*", word) else 0 for word in words]
    return Variable(found["space"], _size(found), np.array(values, np.uint64).astype(f"u{kind.bits // 8}").tobytes())


class Module:
    def __init__(self, text: str, locate: Locate) -> None:
        self._text = re.sub(r"//[^\n]*", "", _MARKED.sub(r"opwright.\3.\1\2", text))
        self._locate = locate
        self._files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text))
        self._found = {each["name"]: each for each in _FUNCTION.finditer(self._text)}
        self.kernels = [name for name, each in self._found.items() if each["kind"] == "entry"]

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return {each["name"]: _variable(each) for each in _VARIABLE.finditer(self._text)}

    def function(self, name: str) -> Function | None:
        if (found := self._found.get(name)) is None:
            return None
        parameters = {each["name"]: _size(each) for each in re.finditer(_DECLARED, found["parameters"] or "")}
        result = re.search(_DECLARED, found["result"] or "")
        function = Function(name, parameters, result["name"] if result else "", found["traits"])
        function.body = list(self._statements(found["body"], function.widths))
        return function

    def _place(self, directive: str, callers: dict[tuple[str, ...], Place], current: Place) -> Place:
        """The innermost of the inlined calls that lies in the user's source."""
        own, *caller = _SPOT.findall(re.sub(r"\s+", " ", directive))
        place = self._locate(self._files.get(own[0], ""), int(own[1])) if int(own[1]) else None
        if place is None and caller:
            place = callers.get(caller[-1]) or self._locate(self._files.get(caller[-1][0], ""), int(caller[-1][1]))
        callers[own] = place or current
        return callers[own]

    def _statements(self, body: str, widths: dict[str, int]) -> Iterator[Statement | str]:
        """A label is given as its name. What a scope declares gets a name of its own."""
        scopes: list[dict[str, str]] = []
        place, callers = Place("", 0), dict[tuple[str, ...], Place]()
        pieces = list(_PIECE.finditer(body))
        for number, piece in enumerate(pieces):
            text = piece[0]
            if text == "{":
                scopes.append({label: f"{label}${number}" for label in _labels_in_scope(pieces, number)})
            elif text == "}":
                scopes.pop()
            elif text.startswith(".loc") and not text.startswith(".local"):
                place = self._place(text, callers, place)
            elif piece["label"]:
                yield _renamed(piece["label"], scopes)
            elif text.startswith((".reg", ".param")):
                for name, bits in _registers(text):
                    if scopes:
                        scopes[-1][name] = f"{name}${number}"
                    widths[_renamed(name, scopes)] = bits
            elif not text.startswith("."):
                name, operands, guard = instruction_of(text[:-1])
                yield Statement(
                    Instruction(name, tuple(_renamed(each, scopes) for each in operands), _renamed(guard, scopes)),
                    place,
                )


def _labels_in_scope(pieces: list[re.Match[str]], start: int) -> Iterator[str]:
    depth = 0
    for piece in pieces[start:]:
        depth += (piece[0] == "{") - (piece[0] == "}")
        if not depth:
            return
        if piece["label"] and depth == 1:
            yield piece["label"]


def _registers(declaration: str) -> Iterator[tuple[str, int]]:
    found = re.search(r"\.(pred|[a-z]+\d+(?:x2)?)\s+([^;]*)", declaration)
    if found is None:
        return
    kind = TYPES.get(found[1])
    bits = 1 if found[1] == "pred" else kind.bits * kind.count if kind else 128
    for name in (each.strip().partition("[")[0] for each in found[2].split(",")):
        family, _, count = name.rstrip(">").partition("<")
        yield from ((f"{family}{k}", bits) for k in range(int(count))) if count else [(name, bits)]


def _renamed(text: str, scopes: list[dict[str, str]]) -> str:
    if not any(scopes):
        return text
    return _NAME.sub(lambda found: next((each[found[0]] for each in scopes[::-1] if found[0] in each), found[0]), text)


def names_in(operand: str) -> list[str]:
    return _NAME.findall(operand)


def with_names(operand: str, rename: Callable[[str], str]) -> str:
    return _NAME.sub(lambda found: rename(found[0]), operand)
