"""Reading the text of Triton's IR. It has one operation to a line, and braces around regions."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from opwright.gpu.access import Place

_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_LOCATION = re.compile(r" ?loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_VALUE = re.compile(r"%[\w.$-]+(?:#\d+)?")
_OPERATION = re.compile(r"(?:(?P<results>%[^=]*) = )?(?P<name>[\w.]+|\"\d+\")(?P<rest>.*)")
_TYPE = re.compile(r"(?<![\w%.#$@-])(?P<shape>(?:\d+x)*)(?P<pointer>!tt\.ptr<)?(?P<element>[su]?i\d+|b?f\d\w*)")
_ATTRIBUTES = re.compile(r"\{[^{}]*\}")
BARRIERS = frozenset({"gpu.barrier", "ttg.barrier", "ttg.local_barrier"})
TERMINATORS = frozenset(
    {"scf.yield", "scf.condition", "tt.return", "tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return"}
    | {"cf.br", "cf.cond_br"}
)


class Type(NamedTuple):
    shape: tuple[int, ...]
    #: Such as f32. For a pointer, it is what that points to.
    element: str
    is_pointer: bool

    @property
    def is_float(self) -> bool:
        return self.element.startswith(("f", "bf"))


class Widening(NamedTuple):
    """Every float is taken to be a float64."""

    #: With one, each constant is moved by as much as its own type may have rounded it.
    seed: int | None = None


def _types_in(text: str) -> list[Type]:
    return [
        Type(tuple(map(int, found["shape"].split("x")[:-1])), found["element"], bool(found["pointer"]))
        for found in _TYPE.finditer(text)
    ]


@dataclass(eq=False)
class Operation:
    name: str
    results: list[str]
    operands: list[str]
    #: All that follows its name. Each string in it is replaced by its position in `strings`.
    text: str
    strings: list[str]
    place: Place
    regions: list[list["Block"]] = field(default_factory=list)
    #: The names that a loop or a function gives to its arguments.
    arguments: list[str] = field(default_factory=list)
    #: Something needs one of its results.
    is_used: bool = True
    #: That, or it has an effect.
    is_needed: bool = True
    #: The simulator's function for it, if it has no effects.
    function: Callable[..., Any] | None = None
    widening: Widening | None = None

    @cached_property
    def stated_types(self) -> list[Type]:
        """The last is the result's, for an operation that changes the type."""
        return _types_in(re.split(" : | -> ", _ATTRIBUTES.sub("", self.text) + " : ", maxsplit=1)[1])

    @cached_property
    def types(self) -> list[Type]:
        """Those that it is run in."""
        return list(map(self.run_as, self.stated_types))

    def run_as(self, kind: Type) -> Type:
        return kind._replace(element="f64") if self.widening and kind.is_float else kind

    @cached_property
    def hints(self) -> dict[str, tuple[int, ...]]:
        """What `tl.multiple_of` and its like have promised of its result, for each dimension."""
        found = re.findall(r"tt\.(divisibility|contiguity|constancy) = dense<\[?([\d, ]+)\]?>", self.text)
        return {name: tuple(map(int, values.split(","))) for name, values in found}

    @cached_property
    def argument_types(self) -> list[Type]:
        """For a function, as it states them."""
        return [_types_in(text)[0] for text in _VALUE.split(self.text)[1:]]

    @cached_property
    def words(self) -> list[str]:
        """The keywords before its operands, such as a comparison's predicate."""
        return re.findall(r"\w+", re.split(r"[%:]", self.text)[0])

    def attribute(self, name: str) -> str:
        found = re.search(rf'\b{name} = (?:"(\d+)"|([\w-]+))', self.text)
        return "" if not found else self.strings[int(found[1])] if found[1] else found[2]

    @property
    def first_string(self) -> str:
        """Such as an assertion's message."""
        found = re.search(r'"(\d+)"', self.text)
        return self.strings[int(found[1])] if found else ""

    @cached_property
    def symbol(self) -> str:
        """The function that it defines or calls."""
        return re.findall(r"@([^(]+)\(", self.text)[0]

    @cached_property
    def targets(self) -> list[tuple[str, list[str]]]:
        """For a branch: each block's label, and the values that it is given."""
        return [(label, _VALUE.findall(values)) for label, values in re.findall(r"(\^\w+)(\([^)]*\))?", self.text)]

    def walk(self) -> Iterator["Operation"]:
        yield self
        yield from (
            each for region in self.regions for block in region for op in block.operations for each in op.walk()
        )


@dataclass(eq=False)
class Block:
    label: str = ""
    arguments: list[str] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    has_run: bool = False

    @cached_property
    def needed(self) -> list[Operation]:
        """Its operations, less those that a compiler would drop."""
        return [op for op in self.operations if op.is_needed]


@dataclass(frozen=True, eq=False)
class Module:
    #: By their symbols. The first is the kernel.
    functions: dict[str, Operation]
    text: str

    @property
    def kernel(self) -> Operation:
        return next(iter(self.functions.values()))

    @cached_property
    def operations(self) -> list[Operation]:
        return [op for function in self.functions.values() for op in function.walk()]

    @cached_property
    def largest_block(self) -> int:
        return max((math.prod(each.shape) for op in self.operations for each in op.types), default=1)


def _unescaped(literal: str) -> str:
    """MLIR writes a byte that is not printable ASCII as a backslash and two hexadecimal digits."""
    pattern = re.compile(rb"\\([0-9A-F]{2})|\\(.)")
    return pattern.sub(lambda found: found[2] or bytes.fromhex(found[1].decode()), literal[1:-1].encode()).decode(
        errors="replace"
    )


def _results(text: str) -> list[str]:
    """`%x:2` defines `%x#0` and `%x#1`."""
    groups = (each.strip().partition(":") for each in text.split(",") if each)
    return [
        each for name, _, count in groups for each in ([f"{name}#{k}" for k in range(int(count))] if count else [name])
    ]


def _operation(line: str, strings: list[str], place: Place) -> Operation:
    found = _OPERATION.fullmatch(line)
    assert found is not None, line
    name, rest = found["name"], found["rest"]
    name = strings[int(name[1:-1])] if name.startswith('"') else name
    op = Operation(name, _results(found["results"] or ""), _VALUE.findall(rest), rest, strings, place)
    if name == "tt.func":
        op.arguments, op.operands = op.operands, []
    elif name in ("scf.for", "scf.while"):
        op.arguments = re.findall(rf"({_VALUE.pattern}) = ", rest)
        op.operands = [each for each in op.operands if each not in op.arguments]
    return op


def parse(original: str, widening: Widening | None = None) -> Module:
    numbers: dict[str, int] = {}
    text = _STRING.sub(lambda found: f'"{numbers.setdefault(found[0], len(numbers))}"', original)
    strings, aliases = list(map(_unescaped, numbers)), dict(re.findall(r"^(#loc\d*) = (.*)", text, re.MULTILINE))

    def place_in(location: str) -> Place:
        found = re.search(r'"(\d+)":(\d+):(\d+)|#loc\d*', location)
        if found is None:
            return Place("", 0)
        return Place(strings[int(found[1])], int(found[2]), int(found[3])) if found[1] else place_in(aliases[found[0]])

    open_ops = [Operation("", [], [], "", strings, Place("", 0), [[Block()]])]
    for raw in text.splitlines():
        line = _LOCATION.sub("", raw.partition("//")[0]).strip()
        if not line or line.startswith("#"):
            continue
        region = open_ops[-1].regions[-1]
        if line.startswith("^"):
            region[:] = [block for block in region if block.label or block.operations]
            region.append(Block(re.split(r"[(:]", line)[0], _VALUE.findall(line)))
        elif line.startswith("}") and line.endswith("{"):
            open_ops[-1].regions.append([Block()])
        elif line.startswith("}"):
            # Its types, its attributes and its place may all follow its regions.
            closed = open_ops.pop()
            if closed.name != "tt.func":
                closed.text += line
            if not closed.place.line:
                closed.place = place_in(raw.rpartition(" loc(")[2])
        else:
            op = _operation(line, strings, place_in(raw.rpartition(" loc(")[2]))
            op.widening = widening
            region[-1].operations.append(op)
            if line.endswith("{"):
                op.regions.append([Block()])
                open_ops.append(op)
    return Module({op.symbol: op for op in open_ops[0].walk() if op.name == "tt.func"}, original)
