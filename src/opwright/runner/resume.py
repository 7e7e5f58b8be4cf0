"""Going on with a run that was cut short."""

from collections import defaultdict, deque
from collections.abc import Iterable
from pathlib import Path

from opwright.checks import result_key, spec_of
from opwright.core.errors import UsageError
from opwright.core.result import Result, RunInfo
from opwright.core.settings import EAGER_CHUNK, Chunk, History


def check_resumable(folder: Path, earlier: RunInfo, now: RunInfo) -> None:
    def facts(info: RunInfo) -> dict[str, object]:
        shard = "/".join(map(str, info.shard or ()))
        machine = {name: fact for name, fact in info.machine.items() if name != "cores"}
        return {**info.identity, "--shard": shard, **info.versions, **machine}

    old, new = facts(earlier), facts(now)
    changes = [
        f"{name} was {old.get(name) or 'not given'}, and is now {new.get(name) or 'not given'}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    if changes:
        reason = "; ".join(changes) if earlier.selection else "it does not record what it selected"
        raise UsageError(f"cannot resume the run in {folder}: {reason}. Leave out --resume to start again")


class StoredCases:
    """Which cases have a result already. It keeps hashes, so that a million of them take little memory."""

    def __init__(self) -> None:
        self._hashes: set[int] = set()
        #: The smallest of each group.
        self.failures: list[Result] = []

    def add(self, result: Result) -> None:
        self._hashes.add(hash(result_key(result)))

    def holds(self, op: str, check: str, case: str) -> bool:
        return bool(self._hashes) and hash((op, check, spec_of(check).result_name(case))) in self._hashes


def histories(results: Iterable[Result], failures: Iterable[Result]) -> dict[tuple[str, ...], History]:
    """For each failure's group, the cases stored just before it. They stand in for what its worker had run."""
    groups = {result_key(failure): failure.group for failure in failures}
    wanted = {key[:2] for key in groups}
    recent: defaultdict[tuple[str, str], deque[str]] = defaultdict(lambda: deque(maxlen=EAGER_CHUNK))
    found: dict[tuple[str, ...], History] = {}
    for result in results:
        if (unit := (result.op, result.check)) in wanted and result.status != "skipped":
            if result_key(result) in groups:
                found[groups[result_key(result)]] = (Chunk(*unit, tuple(recent[unit])),)
            recent[unit].append(result.case)
    return found
