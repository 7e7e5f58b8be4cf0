"""An expectations file as text: its encoding, its TOML, and the lines that each entry takes up."""

import codecs
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opwright.core.errors import UsageError

MAX_BYTES = 4 << 20
#: UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
    b"": "utf-8",
}
_HEADER = re.compile(r"\s*\[")
_ENTRY_HEADER = re.compile(r"""\s*\[\[\s*["']?expect["']?\s*\]\]""")
_INNER_HEADER = re.compile(r"""\s*\[\s*["']?expect["']?\s*\.""")


@dataclass(frozen=True)
class Source:
    text: str
    byte_order_mark: bytes = b""

    @staticmethod
    def read(path: Path) -> "Source":
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        if len(data) > MAX_BYTES:
            raise UsageError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for an expectations file")
        mark = next(mark for mark in _ENCODINGS if data.startswith(mark))
        try:
            text = data[len(mark) :].decode(_ENCODINGS[mark])
        except UnicodeDecodeError as error:
            line = data[: len(mark) + error.start].count(b"\n") + 1
            raise UsageError(f"{path}:{line}: this is not UTF-8. Save the file as UTF-8") from error
        if re.search("\r(?!\n)", text):
            raise UsageError(f"{path}: a line ends in a bare carriage return. Save the file with LF or CRLF endings")
        return Source(text, mark)

    def to_bytes(self) -> bytes:
        return self.byte_order_mark + self.text.encode(_ENCODINGS[self.byte_order_mark])


def load_toml(text: str, name: str = "") -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib

        # Many times faster than tomlkit, which is left to word the error.
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(text)
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        return tomlkit.parse(text.replace("\r\n", "\n")).unwrap()
    except TOMLKitError as error:
        line = getattr(error, "line", None) or _first_repeated_key(text)
        raise UsageError(f"{name}:{line}: this is not valid TOML: {error}{_hint(text, line)}") from error


def _first_repeated_key(text: str) -> int:
    """tomlkit gives no line for a key that an entry has twice."""
    seen: set[str] = set()
    for number, line in enumerate(text.split("\n"), 1):
        if _HEADER.match(line):
            seen.clear()
        elif key := re.match(r"\s*([\w.-]+)\s*=", line):
            if key[1] in seen:
                return number
            seen.add(key[1])
    return 1


def _hint(text: str, line: int) -> str:
    written = "".join(text.split("\n")[line - 1 : line])
    if re.match(r'\s*message\s*=\s*".*\\', written):
        return ". Put a pattern with backslashes in 'single quotes'"
    if re.search(r"=\s*[\u2018\u201c]", written):
        return ". Use straight quotes"
    return ". Put text in quotes" if re.match(r"\s*\w+\s*=\s*[A-Za-z]", written) else ""


def _is_whole(lines: Sequence[str]) -> bool:
    """False for lines that end inside a string or a list."""
    try:
        load_toml("\n".join([*lines, ""]))
    except UsageError:
        return False
    return True


def entry_spans(lines: Sequence[str]) -> list[range]:
    """The lines of each [[expect]] table, less the comments and blank lines after its last key."""

    def ends_cleanly(start: int, stop: int) -> bool:
        # Only a multi-line string can hold what looks like a header or a comment.
        return not any('"""' in line or "'''" in line for line in lines[start:stop]) or _is_whole(lines[start:stop])

    starts = [0]
    for number, line in enumerate(lines):
        if number and _HEADER.match(line) and not _INNER_HEADER.match(line) and ends_cleanly(starts[-1], number):
            starts.append(number)
    spans = []
    for start, stop in zip(starts, [*starts[1:], len(lines)], strict=True):
        if _ENTRY_HEADER.match(lines[start]):
            while lines[stop - 1].strip()[:1] in ("", "#") and ends_cleanly(start, stop - 1):
                stop -= 1
            spans.append(range(start, stop))
    return spans
