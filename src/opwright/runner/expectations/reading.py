"""Reading an expectations file, with errors that name the line and the nearest valid word."""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from tomlkit.exceptions import TOMLKitError

from opwright.core.errors import UsageError, unknown
from opwright.core.names import check_name, depth_name, dtype_name
from opwright.core.query import Query
from opwright.core.result import STATUSES, Status
from opwright.runner.expectations.entry import MACHINE_FACTS, Conditions, Entry

FORMAT_VERSION = 1
MAX_BYTES = 4 << 20
_TOP_KEYS = ("version", "expect", "recorded_on")
_ENTRY_KEYS = ("op", "check", "dtype", "status", "message", "reason", "issue", "untriaged", "when", "depth", "seed")
_T = TypeVar("_T")


@dataclass(frozen=True)
class ExpectationFile:
    entries: tuple[Entry, ...]
    #: Where the entries were seen to hold. Elsewhere they still apply, but are never stale.
    recorded_on: Conditions


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is larger than {MAX_BYTES >> 20} MiB, the limit for an expectations file")
        data = path.read_bytes()
        return data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8. Save the file as UTF-8") from error


def read_file(path: Path) -> ExpectationFile:
    return parse(read_text(path), str(path))


def parse(text: str, name: str) -> ExpectationFile:
    try:
        document = tomlkit.parse(text).unwrap()
    except TOMLKitError as error:
        raise UsageError(f"{name}:{getattr(error, 'line', 1)}: this is not valid TOML: {error}") from error
    lines = text.split("\n")
    top = _Table(document, name, lines, 0)
    top.only(_TOP_KEYS)
    version = top.get("version", _whole_number, FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise UsageError(f"{name} has format {version}, and this opwright reads up to {FORMAT_VERSION}")
    tables = top.get("expect", _tables, [])
    starts = [number for number, line in enumerate(lines) if re.match(r"\s*\[\[\s*[\"']?expect[\"']?\s*\]\]", line)]
    starts = starts if len(starts) == len(tables) else [0] * len(tables)
    entries = tuple(_entry(_Table(table, name, lines, start)) for table, start in zip(tables, starts, strict=True))
    return ExpectationFile(entries, top.conditions("recorded_on"))


@dataclass(frozen=True)
class _Table:
    values: Mapping[str, Any]
    file: str
    lines: list[str]
    start: int

    def _line_of(self, key: str) -> int:
        mention = re.compile(rf"^[^#]*?(^|[\s.{{,\[\"']){re.escape(key)}[\"']?\s*[=.\]]")
        return next((n for n in range(self.start, len(self.lines)) if mention.search(self.lines[n])), self.start)

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except (UsageError, re.error, InvalidSpecifier) as error:
            raise UsageError(
                f"{self.file}:{self._line_of(key) + 1}: {error}"
                if isinstance(error, UsageError)
                else f"{self.file}:{self._line_of(key) + 1}: bad {key}: {error}"
            ) from error

    def only(self, keys: tuple[str, ...]) -> None:
        for key in self.values:
            if key not in keys:
                with self.blaming(key):
                    raise unknown("key", key, keys)

    def get(self, key: str, convert: Callable[[Any], _T], default: _T | None = None) -> _T:
        if key not in self.values:
            if default is None:
                raise UsageError(f"{self.file}:{self.start + 1}: this entry has no {key!r}, which is required")
            return default
        with self.blaming(key):
            return convert(self.values[key])

    def inner(self, key: str) -> "_Table":
        return _Table(self.get(key, _mapping, {}), self.file, self.lines, self._line_of(key))

    def conditions(self, key: str) -> Conditions:
        table = self.inner(key)
        table.only(("versions", *MACHINE_FACTS))
        versions = table.inner("versions")
        return Conditions(
            {package: versions.get(package, lambda value: SpecifierSet(_text(value))) for package in versions.values},
            {fact: table.get(fact, _each(_fact(fact))) for fact in MACHINE_FACTS if fact in table.values},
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


def _each(convert: Callable[[str], _T]) -> Callable[[Any], tuple[_T, ...]]:
    def convert_all(value: Any) -> tuple[_T, ...]:
        if value == []:
            raise UsageError("the list is empty")
        return tuple(convert(_text(item)) for item in (value if isinstance(value, list) else [value]))

    return convert_all


_KNOWN_FACTS = {
    "platform": ("linux", "darwin", "windows"),
    "cpu_capability": ("default", "avx2", "avx512", "sve128", "sve256", "vsx", "z vector"),
}


def _fact(name: str) -> Callable[[str], str]:
    def convert(pattern: str) -> str:
        known = _KNOWN_FACTS.get(name)
        if known and pattern.lower() not in known and "*" not in pattern:
            raise unknown(name, pattern, known)
        if pattern[:1] in "<>=!~":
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
        origin=f"{table.file}:{table.start + 1}",
        queries=table.get("op", _each(Query.parse)),
        statuses=table.get("status", _each(_status)),
        reason=table.get("reason", _reason),
        checks=table.get("check", _each(check_name), ()),
        dtypes=table.get("dtype", _each(dtype_name), ()),
        message=table.get("message", lambda value: re.compile(_text(value))) if "message" in table.values else None,
        issue=table.get("issue", _text, ""),
        untriaged=table.get("untriaged", _flag, False),
        when=table.conditions("when"),
        depth=table.get("depth", lambda value: depth_name(_text(value)), "standard"),
        seed=table.get("seed", _whole_number, 0),
    )
