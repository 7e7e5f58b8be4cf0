"""What changed between two runs, case by case. Both go through temporary files, so memory stays flat."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from opwright.checks import result_key
from opwright.core.errors import writing_to
from opwright.core.result import WRONG
from opwright.core.store import RESULTS_FILE
from opwright.report.runs import Run

#: Stored bytes for each part that is held in memory, and the most files that are open at once.
_PART_BYTES = 8 << 20
_MOST_PARTS = 200

_DRIFT = "nearer to its bound"
#: A pass has drifted if it now uses this share of its bound, and twice as much as before.
_NOTABLE_SHARE = 0.5
KINDS = (
    "newly wrong",
    "newly falling back",
    "newly unsupported",
    "newly inconclusive",
    _DRIFT,
    "fixed",
    "no longer run",
)


class Outcome(NamedTuple):
    op: str
    check: str
    name: str
    status: str
    dtype: str
    case: str
    cause: str
    expected: bool
    repro: str | None
    nearness: float | None


@dataclass
class Change:
    """Cases of one operator and check that changed in one way."""

    kind: str
    was: str
    now: str
    is_regression: bool
    example: Outcome
    count: int = 0
    dtypes: set[str] = field(default_factory=set)
    #: For passes that drifted: the largest share of a bound that one uses now, and what that one used before.
    shares: tuple[float, float] | None = None


@dataclass
class Diff:
    old: Run
    new: Run
    changes: dict[tuple[object, ...], Change] = field(default_factory=dict)
    compared: int = 0
    added: int = 0

    @property
    def differences(self) -> dict[str, tuple[str, str]]:
        """The versions, machine and settings that changed."""
        old, new = ({**run.info.versions, **run.info.machine, **run.info.identity} for run in (self.old, self.new))
        if not (self.old.info.selection and self.new.info.selection):
            old = {name: value for name, value in old.items() if name in new}
            new = {name: new[name] for name in old}
        return {name: (old.get(name, ""), new.get(name, "")) for name in old | new if old.get(name) != new.get(name)}

    @property
    def regressions(self) -> int:
        return sum(change.count for change in self.changes.values() if change.is_regression)

    @property
    def doubts(self) -> list[str]:
        """Why the absence of a regression would prove nothing."""
        doubts = [f"in the new run, {gap}" for gap in self.new.gaps]
        # A case that is missing from the old run could hide a regression.
        doubts += [f"in the old run, {damage}" for damage in self.old.damage]
        if not self.new.info.finished:
            doubts.append("the new run did not finish")
        if not self.compared:
            doubts.append("the runs have no case in common")
        return doubts

    @property
    def exit_code(self) -> int:
        return int(bool(self.regressions or self.doubts))


def _kind(was: str, now: str) -> tuple[str, bool] | None:
    """The kind of a change between two statuses, and whether it is a regression. "" stands for no result."""
    was_right = was in ("pass", "inconclusive", "fallback")
    if was == now or (was in WRONG and now in WRONG):
        return None
    if not now:
        return "no longer run", False
    if now in WRONG:
        return "newly wrong", True
    if now == "fallback":
        return ("newly falling back", True) if was_right or not was else ("fixed", False)
    if now == "unsupported":
        return ("newly unsupported", was_right) if was else None
    if now == "inconclusive":
        return ("newly inconclusive", False) if was else None
    return ("fixed", False) if was not in ("", "inconclusive") else None


def _spill(run: Run, parts: list[Path]) -> set[tuple[str, ...]]:
    """Spread a run's results over the files by case, and return the ways in which they fail."""
    encode, failures = msgspec.json.Encoder().encode, set[tuple[str, ...]]()
    with ExitStack() as stack:
        files: list[BinaryIO] = [stack.enter_context(part.open("wb")) for part in parts]
        for result in run.results():
            if result.status != "skipped":
                key, cause = result_key(result), "" if result.status == "pass" else result.cause
                culprit, script = result.explanation.culprit, result.explanation.repro
                if culprit and result.status in WRONG:
                    cause += culprit.origin
                nearness = result.judging.nearness
                rest = result.status, result.dtype, result.case, cause, result.is_excused, script, nearness
                files[hash(key) % len(files)].write(encode((*key, *rest)) + b"\n")
                if cause:
                    failures.add((result.op, result.check, result.status, cause))
    return failures


def _pairs(old: Path, new: Path) -> Iterator[tuple[Outcome | None, Outcome | None]]:
    decode = msgspec.json.Decoder(Outcome).decode_lines
    before = {outcome[:3]: outcome for outcome in decode(old.read_bytes())}
    for outcome in decode(new.read_bytes()):
        yield before.pop(outcome[:3], None), outcome
    yield from ((outcome, None) for outcome in before.values())


def _has_drifted(old: Outcome, new: Outcome) -> bool:
    if not old.status == new.status == "pass" or old.nearness is None:
        return False
    return (new.nearness or 0) >= max(_NOTABLE_SHARE, 2 * old.nearness)


def _note(diff: Diff, old: Outcome | None, new: Outcome | None, familiar: set[tuple[str, ...]]) -> None:
    was, now, example = old.status if old else "", new.status if new else "", new or old
    diff.compared += bool(old and new)
    diff.added += not old
    found = (_DRIFT, False) if old and new and _has_drifted(old, new) else _kind(was, now)
    if example is None or found is None:
        return
    # More cases of a failure that was there before, or is known, are not a change.
    if not old and (example.expected or (example.op, example.check, now, example.cause) in familiar):
        return
    if old and found[0] == "fixed":
        example = example._replace(cause=old.cause)
    check, cause, was = (example.check, example.cause, was) if new else ("", "", "")
    change = diff.changes.setdefault(
        (KINDS.index(found[0]), example.op, check, was, now, cause), Change(found[0], was, now, found[1], example)
    )
    change.count += 1
    if found[0] == _DRIFT and old:
        change.shares = max(change.shares or (0, 0), (example.nearness or 0, old.nearness or 0))
    change.dtypes.add(example.dtype)
    change.example = min(change.example, example, key=lambda each: (len(each.case), each.case))


def compare(old: Run, new: Run) -> Diff:
    files = [folder / RESULTS_FILE for run in (old, new) for folder in run.folders]
    count = min(_MOST_PARTS, 1 + sum(file.stat().st_size for file in files if file.exists()) // _PART_BYTES)
    diff = Diff(old, new)
    with tempfile.TemporaryDirectory(prefix="opwright-") as scratch, writing_to(Path(scratch)):
        olds, news = ([Path(scratch, f"{side}{part}") for part in range(count)] for side in ("old", "new"))
        familiar = _spill(old, olds)
        _spill(new, news)
        for part in zip(olds, news, strict=True):
            for pair in _pairs(*part):
                _note(diff, *pair, familiar)
    diff.changes = dict(sorted(diff.changes.items()))
    return diff
