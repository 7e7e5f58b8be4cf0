"""Changing an expectations file. Lines are only added and removed, so all else stays as its owner wrote it."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import tomlkit

from opwright._files import write_atomically
from opwright.core.errors import UsageError
from opwright.core.limits import LARGEST_EXPECTATIONS_FILE
from opwright.expectations.entry import Entry
from opwright.expectations.reading import FORMAT_VERSION, ExpectationFile, parse
from opwright.expectations.source import Source

_NEW_FILE = f"""\
# Known failures. Give each untriaged entry its real reason, then delete its `untriaged` line.
version = {FORMAT_VERSION}
"""


def _entry_text(entry: Entry) -> str:
    """It writes the keys that `generalise` sets."""
    lists = {"op": entry.queries, "check": entry.checks, "dtype": entry.dtypes, "status": entry.statuses}
    table: dict[str, object] = {
        key: str(words[0]) if len(words) == 1 else list(map(str, words)) for key, words in lists.items() if words
    }
    if len(entry.queries) > 1:
        table["op"] = tomlkit.item(list(map(str, entry.queries))).multiline(True)
    if entry.message:
        pattern = entry.message.pattern
        # Backslashes are easier to read in a literal string, which cannot hold a quote or a control character.
        table["message"] = tomlkit.string(
            pattern, literal="\\" in pattern and "'" not in pattern and pattern.isprintable()
        )
    if entry.culprit:
        table["culprit"] = entry.culprit
    if entry.depth != "standard":
        table["depth"] = entry.depth
    if entry.seed:
        table["seed"] = entry.seed
    if example := entry.example:
        table["example"] = inline = tomlkit.inline_table()
        inline.update(op=example.op, check=example.check, case=example.cases[0])
    table["reason"] = entry.reason
    if entry.untriaged:
        table["untriaged"] = True
    return tomlkit.dumps({"expect": [table]})


def edited(text: str, name: str, drop: Collection[Entry], add: Sequence[Entry]) -> str:
    file = parse(text, name)
    present = file.entries
    lines = text.split("\n")
    unwanted = {entry.meaning for entry in drop}
    for entry, span in reversed(list(zip(present, file.spans or (), strict=True))):
        if entry.meaning in unwanted:
            # The blank line before it goes too. After a comment there is none, so the one that follows stays.
            spaced = span.start > 0 and not lines[span.start - 1].strip()
            start = span.start - 1 if spaced else span.start
            lines[start : span.stop] = [""] if span.stop == len(lines) else []
    text = "\n".join(lines)
    newline = "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"
    known = {entry.meaning for entry in present}
    added = "\n".join(_entry_text(entry) for entry in add if entry.meaning not in known)
    if added and text:
        if not text.endswith("\n"):
            text += newline
        if not text.endswith(newline * 2):
            text += newline
    return text + added.replace("\n", newline)


def read_for_update(path: Path) -> Source:
    """The file as it is now, or a new one. Refuses what `update_file` could not write."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)) or (path.exists() and not os.access(path, os.W_OK)):
        raise UsageError(f"cannot write {path}")
    source = Source.read(path) if path.exists() else Source(_NEW_FILE)
    if parse(source.text, str(path)).spans is None:
        raise UsageError(f"{path}: to be updated, each entry must be an [[expect]] table, not part of `expect = [...]`")
    return source


def update_file(path: Path, drop: Collection[Entry], add: Sequence[Entry]) -> ExpectationFile:
    """The file is read afresh, because its owner may have edited it during the run."""
    source = read_for_update(path)
    changed = replace(source, text=edited(source.text, str(path), drop, add))
    updated, data = parse(changed.text, str(path)), changed.to_bytes()
    if len(data) > LARGEST_EXPECTATIONS_FILE:
        raise UsageError(
            f"{path} was left as it is: it would outgrow the limit of {LARGEST_EXPECTATIONS_FILE >> 20} MiB"
        )
    if changed != source or not path.exists():
        try:
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from error
    return updated
