"""An expectations file as text: its encoding, its TOML, and the lines that each key and entry takes up."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, Item, Table

from opwright.core.errors import UsageError
from opwright.core.limits import LARGEST_EXPECTATIONS_FILE

#: The keys and list positions that lead to a value, such as ("expect", 0, "op").
KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Source:
    text: str
    encoding: str = "utf-8"

    @staticmethod
    def read(path: Path) -> "Source":
        try:
            with path.open("rb") as file:
                data = file.read(LARGEST_EXPECTATIONS_FILE + 1)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        if len(data) > LARGEST_EXPECTATIONS_FILE:
            raise UsageError(
                f"{path} is larger than {LARGEST_EXPECTATIONS_FILE >> 20} MiB, the limit for an expectations file"
            )
        encoding = json.detect_encoding(data)
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise UsageError(f"{path}:{line}: this is not UTF-8. Save the file as UTF-8") from error
        if "\r" in text.replace("\r\n", ""):
            raise UsageError(f"{path}: a line ends in a bare carriage return. Save the file with LF or CRLF endings")
        return Source(text, encoding)

    def to_bytes(self) -> bytes:
        return self.text.encode(self.encoding)


@dataclass(frozen=True)
class Document:
    values: dict[str, Any]
    #: The lines, counted from 0, of each value and list item, and of each table from its header to its last value.
    #: What stands inside an inline table has no lines of its own.
    lines: dict[KeyPath, range]
    #: The top-level keys that hold a list in brackets.
    inline: frozenset[str]


def load_toml(text: str, name: str) -> Document:
    text = text.replace("\r\n", "\n")
    try:
        document = tomlkit.parse(text)
        values = document.unwrap()
    except TOMLKitError as error:
        line = getattr(error, "line", 1)
        raise UsageError(f"{name}:{line}: this is not valid TOML: {error}{_hint(text, line)}") from error
    inline = frozenset(key for key, item in document.items() if isinstance(item, Array))
    return Document(values, _Locator(text).locate(document), inline)


def _hint(text: str, line: int) -> str:
    """Advice on the usual slips in a line that tomlkit has refused."""
    written = "".join(text.split("\n")[line - 1 : line])
    if re.match(r'\s*message\s*=\s*".*\\', written):
        return ". Put a pattern with backslashes in 'single quotes'"
    if re.search(r"=\s*[\u2018\u201c]", written):
        return ". Use straight quotes"
    return ". Put text in quotes" if re.match(r"\s*\w+\s*=\s*[A-Za-z]", written) else ""


class _Locator:
    """tomlkit keeps the exact text of each item but not its position, so each is looked for after the one before."""

    def __init__(self, text: str) -> None:
        self._text, self._offset, self._line = text, 0, 0
        self._lines: dict[KeyPath, range] = {}

    def locate(self, document: Container) -> dict[KeyPath, range]:
        self._visit_all(document, ())
        return self._lines

    def _pass(self, piece: str) -> range:
        """Move past the next occurrence of `piece`, and return its lines."""
        start = self._text.find(piece, self._offset)
        if start < 0:
            # tomlkit gathers the tables of one name, so a table that stood between them has been passed already.
            self._offset = self._line = 0
            start = max(0, self._text.find(piece))
        first = self._line + self._text.count("\n", self._offset, start)
        self._offset, self._line = start + len(piece), first + piece.count("\n")
        return range(first, self._line + 1)

    def _record(self, path: KeyPath, lines: range) -> None:
        """The lines count for every table and list that holds this path too."""
        for length in range(1, len(path) + 1):
            known = self._lines.get(path[:length], lines)
            self._lines[path[:length]] = range(min(known.start, lines.start), max(known.stop, lines.stop))

    def _visit_all(self, container: Container, path: KeyPath) -> None:
        for key, item in container.body:
            if key is None:
                self._pass(item.as_string().strip())
            elif isinstance(item, AoT):
                for position, table in enumerate(item.body):
                    self._visit_table(table, (*path, key.key, position), "[[{}]]")
            elif isinstance(item, Table):
                self._visit_table(item, (*path, key.key), "[{}]")
            else:
                self._pass(key.as_string())
                self._visit_value(item, (*path, key.key))

    def _visit_table(self, table: Table, path: KeyPath, header: str) -> None:
        # A table that only a dotted name implies has no header.
        if not table.is_super_table() and table.display_name is not None:
            self._record(path, self._pass(header.format(table.display_name)))
            self._pass(table.trivia.comment)
        self._visit_all(table.value, path)

    def _visit_value(self, item: Item, path: KeyPath) -> None:
        piece = item.as_string()
        lines = self._pass(piece)
        self._record(path, lines)
        if isinstance(item, Array) and len(lines) > 1:
            inside = _Locator(piece)
            for position, element in enumerate(item.value):
                first = lines.start + inside._pass(tomlkit.item(element).as_string()).start
                self._lines[(*path, position)] = range(first, first + 1)
        self._pass(item.trivia.comment)
