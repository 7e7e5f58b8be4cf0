"""Just enough of C++'s grammar to tell where declarations and their bodies are, and to edit them in place."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_TOKEN = re.compile(
    r"""^[ \t]*\#.*|R"(?P<fence>\w*)\((?s:.*?)\)(?P=fence)"|"(?:[^"\\\n]|\\.)*"|\d[\w.']*|'(?:[^'\\\n]|\\.)*'"""
    r"|[A-Za-z_$][\w$]*|<<<|::|->|[<>=!]=|\S",
    re.MULTILINE,
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
#: A parenthesis after one of these holds no parameters.
_NOT_NAMES = frozenset(
    {"__launch_bounds__", "__align__", "alignas", "__attribute__", "__cluster_dims__", "__maxnreg__", "decltype"}
    | {"C10_LAUNCH_BOUNDS_1", "C10_LAUNCH_BOUNDS_2", "static_assert", "noexcept", "requires", "sizeof"}
)
_TYPES = frozenset({"struct", "class", "union", "enum"})
_ACCESS = frozenset({"public", "private", "protected"})


class Token(NamedTuple):
    text: str
    start: int
    end: int


class Source:
    """Its edits keep every line where it is, so that messages name the user's own lines."""

    def __init__(self, text: str) -> None:
        self.text = text
        found = (Token(each[0], *each.span()) for each in _TOKEN.finditer(text))
        self.tokens = [each for each in found if not each.text.lstrip().startswith("#")]
        self.words = [each.text for each in self.tokens]
        self._edits: list[tuple[int, int, str]] = []

    @cached_property
    def _partners(self) -> dict[int, int]:
        partners, opened = {}, list[int]()
        for k, word in enumerate(self.words):
            if word in _CLOSING:
                opened.append(k)
            elif opened and word == _CLOSING[self.words[opened[-1]]]:
                partners[opened.pop()] = k
        return partners

    def closing(self, opening: int) -> int:
        return self._partners.get(opening, len(self.words) - 1)

    def spelling(self, first: int, last: int) -> str:
        return " ".join(self.words[first : last + 1])

    def replace(self, first: int, last: int, text: str = "") -> None:
        """These tokens, both included. The directives between them stay."""
        start, end = self.tokens[first].start, self.tokens[last].end
        kept = (line if line.lstrip().startswith("#") else "" for line in self.text[start:end].split("\n"))
        self._edits.append((start, end, text + "\n".join(kept)))

    def append(self, after: int, text: str) -> None:
        self._edits.append((self.tokens[after].end, self.tokens[after].end, text))

    def edited(self) -> str:
        """An edit inside an earlier one is dropped."""
        pieces, position = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: (edit[0], edit[0] != edit[1], -edit[1])):
            if start >= position:
                pieces += [self.text[position:start], text]
                position = end
        return "".join([*pieces, self.text[position:]])

    def declarations(self, first: int = 0, end: int | None = None) -> Iterator["Declaration"]:
        """Those between these tokens, and inside their namespaces."""
        words, end = self.words, len(self.words) if end is None else end
        while first < end:
            if words[first] in _ACCESS and words[first + 1] == ":":
                first += 2
                continue
            found = self._declaration(first, end)
            if found.body and (
                (found.head[:2] in (["extern", '"C"'],) and len(found.head) == 2) or "namespace" in found.head
            ):
                yield from self.declarations(found.body + 1, found.last)
            else:
                yield found
            first = found.last + 1

    def after_angles(self, k: int) -> int:
        """`k` is at a `<` that opens a template's parameters or arguments."""
        depth = 0
        while k < len(self.words) and self.words[k] != ";":
            depth += (self.words[k] == "<") - (self.words[k] == ">")
            k = self.closing(k) + 1 if self.words[k] in _CLOSING else k + 1
            if not depth:
                break
        return k

    def _declaration(self, first: int, end: int) -> "Declaration":
        words, k, parameters, is_assigned, is_type = self.words, first, 0, False, False
        while k < end and words[k] != ";":
            word, before = words[k], words[k - 1] if k > first else ""
            if word == "<" and not (parameters or is_assigned) and "operator" not in words[max(first, k - 2) : k]:
                k = self.after_angles(k)
                continue
            if word == "{" and not is_assigned:
                # A member's initializer is followed by a comma, or by the constructor's body.
                is_initializer = parameters and words[self.closing(k) + 1 : self.closing(k) + 2] in ([","], ["{"])
                is_scope = "namespace" in words[first:k] or words[first:k] == ["extern", '"C"']
                if (parameters or is_scope) and not is_initializer:
                    return Declaration(self, first, self.closing(k), parameters, k)
                if is_type and not parameters:
                    last = next((j for j in range(self.closing(k), end) if words[j] == ";"), end - 1)
                    return Declaration(self, first, last, 0, k)
            is_type |= word in _TYPES
            is_assigned |= word == "=" and not parameters and "operator" not in words[max(first, k - 2) : k]
            if word == "(" and not (parameters or is_assigned) and before not in _NOT_NAMES:
                parameters = k
            k = self.closing(k) + 1 if word in _CLOSING else k + 1
        return Declaration(self, first, min(k, end - 1), parameters, 0)


@dataclass(frozen=True)
class Declaration:
    """Positions among the tokens. Those of its parameters and its body are of the opening bracket, or else 0."""

    source: Source
    first: int
    last: int
    parameters: int
    body: int

    @property
    def head(self) -> list[str]:
        return self.source.words[self.first : self.body or self.last + 1]

    @property
    def words(self) -> list[str]:
        return self.source.words[self.first : self.last + 1]

    @property
    def name(self) -> str:
        """Of a function, unless it is a template's specialization."""
        return self.source.words[self.parameters - 1] if self.parameters else ""

    @property
    def is_type(self) -> bool:
        return bool(self.body) and not self.parameters and "enum" not in self.head

    def members(self) -> Iterator["Declaration"]:
        return self.source.declarations(self.body + 1, self.source.closing(self.body))

    def remove(self) -> None:
        self.source.replace(self.first, self.last)

    def parameter_spans(self) -> Iterator[tuple[int, int]]:
        """The first token of each, and its last before any default."""
        source, k = self.source, self.parameters + 1
        words, end, first, last = source.words, source.closing(self.parameters), k, None
        while k <= end:
            if k == end or words[k] == ",":
                if words[first:k] not in ([], ["void"]):
                    yield first, k - 1 if last is None else last
                first, last, k = k + 1, None, k + 1
            elif words[k] == "<" and last is None:
                k = source.after_angles(k)
            else:
                last = k - 1 if words[k] == "=" and last is None else last
                k = source.closing(k) + 1 if words[k] in _CLOSING else k + 1
