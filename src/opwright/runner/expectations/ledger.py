"""The expectations in force for one run: which results they cover, and which of them have gone stale."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path

import msgspec

from opwright.core.case import Case
from opwright.core.names import CHECKS
from opwright.core.result import Result
from opwright.runner.expectations.entry import Entry
from opwright.runner.expectations.reading import ExpectationFile, parse
from opwright.runner.settings import Description, Selection


def _shipped_texts() -> Iterator[tuple[str, str]]:
    for file in sorted(Path(str(files("opwright") / "catalog" / "known_bugs")).glob("*.toml")):
        yield f"opwright/catalog/known_bugs/{file.name}", file.read_text(encoding="utf-8")


@cache
def _parsed(name: str, text: str) -> ExpectationFile:
    return parse(text, name)


def shipped(ops: frozenset[str]) -> list[ExpectationFile]:
    """PyTorch's known CPU bugs. Parsing is slow, so files that cannot concern these operators are left unread."""
    stems = {op.removeprefix("aten.").partition(".")[0] for op in ops}
    return [_parsed(name, text) for name, text in _shipped_texts() if any(stem in text for stem in stems)]


class Ledger:
    def __init__(self, found: Description, own: ExpectationFile | None) -> None:
        self._builtin = found.builtin
        stock = shipped(found.builtin) if found.backend == "cpu" else []
        self._own = [entry for entry in own.entries if entry.when.hold(found)] if own else []
        self._shipped = [entry for file in stock for entry in file.entries if entry.when.hold(found)]
        recorded_here = [file for file in [*stock, *filter(None, [own])] if file.recorded_on.hold(found)]
        self._can_go_stale = {entry for file in recorded_here for entry in file.entries}
        self._by_op: dict[str, list[Entry]] = {}
        self._used: set[Entry] = set()
        self._passed: set[Entry] = set()

    def _for_op(self, op: str) -> list[Entry]:
        if op not in self._by_op:
            entries = self._own + (self._shipped if op in self._builtin else [])
            self._by_op[op] = [entry for entry in entries if any(query.matches_op(op) for query in entry.queries)]
        return self._by_op[op]

    def skip_reason(self, op: str, check: str, case: str) -> str | None:
        for entry in self._for_op(op):
            if "skipped" in entry.statuses and entry.selects(op, check, Case.parse(case)["dtype"], case):
                return entry.reason
        return None

    def apply(self, result: Result) -> Result:
        """The result, marked as expected if an entry covers it."""
        entries = [e for e in self._for_op(result.op) if e.selects(result.op, result.check, result.dtype, result.case)]
        if result.status == "pass":
            self._passed.update(entries)
            return result
        covering = [entry for entry in entries if entry.covers(result)]
        self._used.update(covering)
        if not covering:
            return result
        return msgspec.structs.replace(result, expected=True, reason=covering[0].reason, issue=covering[0].issue)

    def forget_results(self) -> None:
        self._used.clear()
        self._passed.clear()

    def was_used(self, entry: Entry) -> bool:
        return entry in self._used

    @property
    def untriaged(self) -> list[Entry]:
        return [entry for entry in self._own if entry.untriaged]

    def suspects(self, selection: Selection, ops: tuple[str, ...], all_ops: tuple[str, ...]) -> list[Entry]:
        """Entries that covered nothing although all of their cases were selected, and some passed."""

        def wholly_selected(entry: Entry) -> bool:
            named = [op for op in all_ops if any(query.matches_op(op) for query in entry.queries)]
            filtered = selection.case is not None or any(
                query.terms for query in selection.queries if any(map(query.matches_op, named))
            )
            dtypes = not selection.dtypes or (bool(entry.dtypes) and set(entry.dtypes) <= set(selection.dtypes))
            return (
                not filtered
                and dtypes
                and set(named) <= set(ops)
                and set(entry.checks or CHECKS) <= set(selection.checks)
            )

        quiet = [entry for entry in self._own + self._shipped if entry in self._passed and entry not in self._used]
        # A flaky case passes at times, and a skipped one is not run.
        steady = [entry for entry in quiet if not {"flaky", "skipped"} & set(entry.statuses)]
        return [entry for entry in steady if entry in self._can_go_stale and wholly_selected(entry)]
