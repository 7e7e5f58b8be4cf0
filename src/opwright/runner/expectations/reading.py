"""Reading an expectations file, with errors that name the line and the nearest valid word."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opwright.core.errors import UsageError, unknown
from opwright.core.names import check_name, depth_name, dtype_name
from opwright.core.query import Query
from opwright.core.result import STATUSES, Status
from opwright.runner.expectations.entry import MACHINE_FACTS, Conditions, Entry
from opwright.runner.expectations.source import Source, entry_spans, load_toml

FORMAT_VERSION = 1
_TOP_KEYS = ("version", "expect", "recorded_on")
_ENTRY_KEYS = ("op", "check", "dtype", "status", "message", "reason", "issue", "untriaged", "when", "depth", "seed")
_T = TypeVar("_T")


@dataclass(frozen=True)
class ExpectationFile:
    entries: tuple[Entry, ...]
    #: Where the entries were seen to hold. Elsewhere they still apply, but are never stale.
    recorded_on: Conditions


def read_file(path: Path) -> ExpectationFile:
    return parse(Source.read(path).text, str(path))


def parse(text: str, name: str) -> ExpectationFile:
    lines = text.split("\n")
    top = _Table(load_toml(text, name), name, lines, range(len(lines)))
    top.only(_TOP_KEYS)
    version = top.get("version", _whole_number, FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise UsageError(f"{name} has format {version}, and this opwright reads up to {FORMAT_VERSION}")
    tables, spans = top.get("expect", _tables) if "expect" in top.values else [], entry_spans(lines)
    # Entries in one inline list have no lines of their own.
    spans = spans if len(spans) == len(tables) else [top.span] * len(tables)
    entries = tuple(_entry(_Table(table, name, lines, span)) for table, span in zip(tables, spans, strict=True))
    return ExpectationFile(entries, top.conditions("recorded_on"))


@dataclass(frozen=True)
class _Table:
    values: Mapping[str, Any]
    file: str
    lines: list[str]
    span: range

    def _from(self, key: str) -> range:
        """The table's lines from the one that sets `key`."""
        mention = re.compile(rf"""^\s*([^#"']*[\s.\[{{]|[^#]*[{{,]\s*)?["']?{re.escape(key)}["']?\s*[=.\]]""")
        return range(next((n for n in self.span if mention.match(self.lines[n])), self.span.start), self.span.stop)

    def origin(self, key: str, item: object = None) -> str:
        """The file and line of a key, or of one item of its list."""
        rest = self._from(key)
        quoted = (f'"{item}"', f"'{item}'")
        holding = (n for n in rest if any(each in self.lines[n] for each in quoted)) if item else iter(())
        return f"{self.file}:{next(holding, rest.start) + 1}"

    @contextmanager
    def blaming(self, key: str, item: object = None) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self.origin(key, item)}: {error}") from error
        except (re.error, OverflowError, InvalidSpecifier) as error:
            raise UsageError(f"{self.origin(key, item)}: bad {key}: {error}") from error

    def only(self, keys: tuple[str, ...]) -> None:
        for key in self.values:
            if key not in keys:
                with self.blaming(key):
                    raise unknown("key", key, keys)

    def get(self, key: str, convert: Callable[[Any], _T], default: _T | None = None) -> _T:
        if key not in self.values:
            if default is None:
                raise UsageError(f"{self.file}:{self.span.start + 1}: this entry has no {key!r}, which is required")
            return default
        with self.blaming(key):
            return convert(self.values[key])

    def each(self, key: str, convert: Callable[[str], _T], *, required: bool = False) -> tuple[_T, ...]:
        """A key that takes a word or a list of them."""
        converted = []
        for item in self.get(key, _items) if required or key in self.values else ():
            with self.blaming(key, item):
                converted.append(convert(_text(item)))
        return tuple(converted)

    def inner(self, key: str) -> "_Table":
        return replace(self, values=self.get(key, _mapping, {}), span=self._from(key))

    def conditions(self, key: str) -> Conditions:
        if key not in self.values:
            return Conditions()
        table = self.inner(key)
        table.only(("versions", *MACHINE_FACTS))
        versions = table.inner("versions")
        return Conditions(
            {package: versions.get(package, _versions) for package in versions.values},
            {fact: table.each(fact, _fact(fact)) for fact in MACHINE_FACTS if fact in table.values},
        )


def _of_type(kind: type, name: str) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if type(value) is not kind:
            raise UsageError(f"expected {name}, not {value!r}")
        return value

    return convert


_text = _of_type(str, "text in quotes")
_whole_number = _of_type(int, "a whole number")
_mapping = _of_type(dict, "a table")
_flag = _of_type(bool, "true or false")


def _tables(value: Any) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        raise UsageError("each entry starts with [[expect]], in double brackets")
    return [_mapping(table) for table in value]


def _items(value: Any) -> list[Any]:
    if value == []:
        raise UsageError("the list is empty")
    return value if isinstance(value, list) else [value]


def _versions(value: Any) -> SpecifierSet:
    if _text(value).strip()[:1].isdigit():
        raise UsageError(f"a version needs an operator, as in '=={value.strip()}.*' or '>={value.strip()}'")
    return SpecifierSet(value)


_KNOWN_FACTS = {
    "platform": ("linux", "darwin", "windows"),
    "cpu_capability": ("default", "avx2", "avx512", "sve128", "sve256", "vsx", "z vector"),
}


def _fact(name: str) -> Callable[[str], str]:
    def convert(pattern: str) -> str:
        known = _KNOWN_FACTS.get(name)
        if known and pattern.lower() not in known and "*" not in pattern:
            raise unknown(name, pattern, known)
        if not pattern.strip():
            raise UsageError(f"the {name} is empty")
        if pattern[0] in "<>=!~":
            if name != "compute_capability":
                raise UsageError(f"{name} takes a name or a glob, not {pattern!r}")
            SpecifierSet(pattern)
        return pattern

    return convert


def _status(word: str) -> Status:
    word = {"skip": "skipped"}.get(word.strip().lower(), word.strip().lower())
    for status in STATUSES:
        if status == word and status != "pass":
            return status
    raise unknown("status", word, set(STATUSES) - {"pass"})


def _reason(value: Any) -> str:
    if not _text(value).strip():
        raise UsageError("the reason is empty")
    return " ".join(value.split())


def _entry(table: _Table) -> Entry:
    table.only(_ENTRY_KEYS)
    return Entry(
        origin=f"{table.file}:{table.span.start + 1}",
        queries=table.each("op", Query.parse, required=True),
        query_origins=tuple(table.origin("op", item) for item in _items(table.values["op"])),
        statuses=table.each("status", _status, required=True),
        reason=table.get("reason", _reason),
        checks=table.each("check", check_name),
        dtypes=table.each("dtype", dtype_name),
        message=table.get("message", lambda value: re.compile(_text(value))) if "message" in table.values else None,
        issue=table.get("issue", _text, ""),
        untriaged=table.get("untriaged", _flag, False),
        when=table.conditions("when"),
        depth=table.get("depth", lambda value: depth_name(_text(value)), "standard"),
        seed=table.get("seed", _whole_number, 0),
    )
