"""Changing an expectations file. Lines are only added and removed, so all else stays as its owner wrote it."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from opwright._files import write_atomically
from opwright.core.errors import UsageError
from opwright.runner.expectations.entry import Entry
from opwright.runner.expectations.reading import FORMAT_VERSION, ExpectationFile, parse
from opwright.runner.expectations.source import MAX_BYTES, Source, entry_spans, load_toml

_NEW_FILE = f"""\
# Known failures. Give each untriaged entry its real reason, then delete its `untriaged` line.
version = {FORMAT_VERSION}
"""


def _string(text: str) -> str:
    if "\\" in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    # JSON's escapes are all TOML's too.
    escaped = json.dumps(text, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in escaped)


def _words(words: Sequence[object]) -> str:
    strings = [_string(str(word)) for word in words]
    return strings[0] if len(strings) == 1 else f"[{', '.join(strings)}]"


def _lines_of(entry: Entry) -> Iterator[str]:
    """For the keys that `generalise` sets."""
    yield "[[expect]]"
    lists = {"op": entry.queries, "check": entry.checks, "dtype": entry.dtypes, "status": entry.statuses}
    yield from (f"{key} = {_words(words)}" for key, words in lists.items() if words)
    if entry.message:
        yield f"message = {_string(entry.message.pattern)}"
    if entry.depth != "standard":
        yield f"depth = {_string(entry.depth)}"
    if entry.seed:
        yield f"seed = {entry.seed}"
    yield f"reason = {_string(entry.reason)}"
    if entry.untriaged:
        yield "untriaged = true"


def edited(text: str, name: str, drop: Collection[Entry], add: Sequence[Entry]) -> str:
    present = parse(text, name).entries
    lines = text.split("\n")
    unwanted = [entry.meaning for entry in drop]
    for entry, span in reversed(list(zip(present, entry_spans(lines), strict=True))):
        if entry.meaning in unwanted:
            # One of the blank lines around it goes too. One stays after a comment, to part it from the next entry.
            spaced = span.start > 0 and not lines[span.start - 1].strip()
            lines[span.start - spaced : span.stop] = [""] * (span.stop == len(lines))
    text = "\n".join(lines)
    newline = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
    known = [entry.meaning for entry in present]
    for entry in add:
        if entry.meaning not in known:
            text += newline * (bool(text) and not text.endswith("\n"))
            text += newline * (bool(text) and not text.endswith(newline * 2))
            text += "".join(line + newline for line in _lines_of(entry))
    return text


def read_for_update(path: Path) -> Source:
    """The file as it is now, or a new one. Refuses what `update_file` could not write."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)) or (path.exists() and not os.access(path, os.W_OK)):
        raise UsageError(f"cannot write {path}")
    source = Source.read(path) if path.exists() else Source(_NEW_FILE)
    parse(source.text, str(path))
    if "expect" in load_toml(source.text) and not entry_spans(source.text.split("\n")):
        raise UsageError(f"{path}: to be updated, each entry must be an [[expect]] table, not part of `expect = [...]`")
    return source


def update_file(path: Path, drop: Collection[Entry], add: Sequence[Entry]) -> ExpectationFile:
    """The file is read afresh, because its owner may have edited it during the run."""
    source = read_for_update(path)
    changed = replace(source, text=edited(source.text, str(path), drop, add))
    updated, data = parse(changed.text, str(path)), changed.to_bytes()
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} was left as it is: it would outgrow the limit of {MAX_BYTES >> 20} MiB")
    if changed != source or not path.exists():
        try:
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error
    return updated
