"""Reading an expectations file, with errors that name the line and the nearest valid word."""

import re
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from packaging.specifiers import SpecifierSet

from opwright.checks import SPECS, check_name
from opwright.core.case import Case
from opwright.core.errors import UsageError, unknown
from opwright.core.limits import MOST_EXPECTATIONS, checked_seed
from opwright.core.names import depth_name, dtype_name
from opwright.core.query import Query
from opwright.core.result import STATUSES, Status
from opwright.core.settings import Chunk
from opwright.expectations.entry import MACHINE_FACTS, Conditions, Entry
from opwright.expectations.source import KeyPath, Source, load_toml

FORMAT_VERSION = 1
_TOP_KEYS = ("version", "expect", "recorded_on")
_ENTRY_KEYS = (
    "op",
    "check",
    "dtype",
    "status",
    "message",
    "culprit",
    "reason",
    "issue",
    "untriaged",
    "when",
    "depth",
    "seed",
    "example",
)
_REASON_KEY = re.compile(r"""reason["']?[ \t]*=""")
_T = TypeVar("_T")


@dataclass(frozen=True)
class ExpectationFile:
    entries: tuple[Entry, ...]
    #: Where the entries were seen to hold. Elsewhere they still apply, but are never stale.
    recorded_on: Conditions
    #: The lines of each entry, counted from 0. It is None if the entries are inline tables, which cannot be edited.
    spans: tuple[range, ...] | None


def read_file(path: Path) -> ExpectationFile:
    return parse(Source.read(path).text, str(path))


def parse(text: str, name: str) -> ExpectationFile:
    # Every entry has a reason. They are counted before parsing, which would take long.
    if len(_REASON_KEY.findall(text)) > MOST_EXPECTATIONS:
        raise UsageError(f"{name} has more than {MOST_EXPECTATIONS:,} entries, the limit for an expectations file")
    document = load_toml(text, name)
    top = _Table(document.values, name, document.lines, ())
    top.only(_TOP_KEYS)
    version = top.get("version", _whole_number, FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise UsageError(f"{name} has format {version}, and this opwright reads up to {FORMAT_VERSION}")
    tables = top.get("expect", _tables) if "expect" in top.values else []
    entries = tuple(_entry(replace(top, values=table, path=("expect", k))) for k, table in enumerate(tables))
    spans = None if "expect" in document.inline else tuple(document.lines["expect", k] for k in range(len(tables)))
    return ExpectationFile(entries, top.conditions("recorded_on"), spans)


@dataclass(frozen=True)
class _Table:
    values: Mapping[str, Any]
    file: str
    lines: Mapping[KeyPath, range]
    path: KeyPath

    def origin(self, *inside: str | int) -> str:
        """The file and line of this table, of one of its keys, or of one item of that key's list."""
        path = (*self.path, *inside)
        while path and path not in self.lines:
            path = path[:-1]
        return f"{self.file}:{self.lines[path].start + 1 if path else 1}"

    @contextmanager
    def blaming(self, key: str, *position: int) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise UsageError(f"{self.origin(key, *position)}: {error}") from error
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise UsageError(f"{self.origin(key, *position)}: bad {key}: {error}") from error

    def only(self, keys: tuple[str, ...]) -> None:
        for key in self.values:
            if key not in keys:
                with self.blaming(key):
                    raise unknown("key", key, keys)

    def get(self, key: str, convert: Callable[[Any], _T], default: _T | None = None) -> _T:
        if key not in self.values:
            if default is None:
                raise UsageError(f"{self.origin()}: this entry has no {key!r}, which is required")
            return default
        with self.blaming(key):
            return convert(self.values[key])

    def each(self, key: str, convert: Callable[[str], _T], *, required: bool = False) -> tuple[_T, ...]:
        """A key that takes a word or a list of them."""
        converted = []
        for position, item in enumerate(self.get(key, _items) if required or key in self.values else ()):
            with self.blaming(key, position):
                converted.append(convert(_text(item)))
        return tuple(converted)

    def inner(self, key: str) -> "_Table":
        return replace(self, values=self.get(key, _mapping, {}), path=(*self.path, key))

    def conditions(self, key: str) -> Conditions:
        if key not in self.values:
            return Conditions()
        table = self.inner(key)
        table.only(("versions", *MACHINE_FACTS))
        versions = table.inner("versions")
        return Conditions(
            {package: versions.get(package, _versions) for package in versions.values},
            {fact: table.each(fact, _fact(fact)) for fact in MACHINE_FACTS if fact in table.values},
            {name: each.origin(name) for each in (table, versions) for name in each.values},
        )


def _of_type(kind: type, name: str) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if type(value) is not kind:
            raise UsageError(f"expected {name}, not {reprlib.repr(value)}")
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


KNOWN_FACTS = {
    "platform": ("linux", "darwin", "windows"),
    "cpu_capability": ("default", "avx2", "avx512", "sve128", "sve256", "vsx", "z vector"),
}


def _fact(name: str) -> Callable[[str], str]:
    def convert(pattern: str) -> str:
        known = KNOWN_FACTS.get(name)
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


def _example(table: _Table) -> Chunk:
    table.only(("op", "check", "case"))
    check = table.get("check", lambda word: check_name(_text(word), SPECS))
    return Chunk(table.get("op", _text), check, (table.get("case", lambda case: Case.parse(_text(case))).id,))


def _entry(table: _Table) -> Entry:
    table.only(_ENTRY_KEYS)
    return Entry(
        origin=table.origin(),
        queries=table.each("op", Query.parse, required=True),
        query_origins=tuple(table.origin("op", k) for k in range(len(_items(table.values["op"])))),
        statuses=table.each("status", _status, required=True),
        reason=table.get("reason", _reason),
        checks=table.each("check", lambda word: check_name(word, SPECS)),
        dtypes=table.each("dtype", dtype_name),
        message=table.get("message", lambda value: re.compile(_text(value))) if "message" in table.values else None,
        culprit=", ".join(table.get("culprit", _text, "").replace(",", " ").split()),
        issue=table.get("issue", _text, ""),
        untriaged=table.get("untriaged", _flag, False),
        when=table.conditions("when"),
        depth=table.get("depth", lambda value: depth_name(_text(value)), "standard"),
        seed=table.get("seed", lambda value: checked_seed(_whole_number(value)), 0),
        example=_example(table.inner("example")) if "example" in table.values else None,
    )
