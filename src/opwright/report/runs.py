"""Folders as runs: the shards of one run are merged, and what is missing from it is named."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from opwright.core.errors import UsageError
from opwright.core.result import Inventory, Result, RunInfo
from opwright.core.store import REPROS, RUN_FILE, load_results, measure_results, miscount, read_inventory, read_run
from opwright.report.summary import Summary, summarise_results

_LONGEST_SCRIPT = 200_000


@dataclass(frozen=True)
class Run:
    #: Short, and unlike that of any other run in the same report.
    label: str
    info: RunInfo
    folders: tuple[Path, ...]
    #: Shards that are missing or unfinished.
    missing_shards: tuple[str, ...]
    #: Results files that do not hold as many results as their run stored.
    damage: tuple[str, ...] = ()
    #: Remarks on the files that decide nothing.
    notes: tuple[str, ...] = ()

    def results(self) -> Iterator[Result]:
        """Each `repro` is a path from the current folder, and cannot lead out of the run's own."""
        for folder in self.folders:
            scripts = folder / REPROS
            for result in load_results(folder):
                if script := result.explanation.repro:
                    yield result.explained(repro=str(scripts / Path(script).name))
                else:
                    yield result

    @property
    def is_whole(self) -> bool:
        return self.info.finished and not self.gaps

    @property
    def gaps(self) -> tuple[str, ...]:
        return self.missing_shards + self.damage

    def inventory(self) -> Inventory:
        return max(map(read_inventory, self.folders), key=lambda each: len(each.selected))

    def summary(self) -> Summary:
        summary = summarise_results(self.info, self.results)
        summary.gaps, summary.notes, summary.is_merged = self.gaps, [*summary.notes, *self.notes], True
        return summary


def script_of(result: Result) -> str:
    """Results may come from elsewhere, so a link is not followed into a report."""
    path = Path(result.explanation.repro or "")
    if not path.is_file() or path.is_symlink() or path.parent.is_symlink() or path.stat().st_size > _LONGEST_SCRIPT:
        return ""
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _run_folders(given: Sequence[Path]) -> list[Path]:
    """A folder that only holds runs, such as downloaded shards, stands for them."""
    found: dict[Path, Path] = {}
    for folder in given:
        inside = [] if (folder / RUN_FILE).exists() else sorted(path.parent for path in folder.glob(f"*/{RUN_FILE}"))
        for each in inside or [folder]:
            found.setdefault(each.resolve(), each)
    return list(found.values())


def _merged(shards: dict[Path, RunInfo]) -> tuple[RunInfo, tuple[str, ...]]:
    infos = list(shards.values())
    if infos[0].shard is None:
        return infos[0], ()
    count, by_index = infos[0].shard[1], dict[int, Path]()
    for folder, info in shards.items():
        assert info.shard is not None
        if (other := by_index.setdefault(info.shard[0], folder)) != folder:
            raise UsageError(f"{other} and {folder} both hold shard {info.shard[0]}/{count} of one run. Leave one out")
    gaps = [
        f"shard {index}/{count} {'did not finish' if index in by_index else 'is missing'}"
        for index in range(1, count + 1)
        if index not in by_index or not shards[by_index[index]].finished
    ]
    merged = msgspec.structs.replace(
        infos[0],
        started=min(info.started for info in infos),
        seconds=sum(info.seconds for info in infos),
        # `gaps` says which did not.
        finished=True,
        stale=sorted({entry for info in infos for entry in info.stale}),
    )
    return merged, tuple(gaps)


def _labels(infos: Sequence[RunInfo], folders: Sequence[Path]) -> list[str]:
    names = [
        " on ".join(filter(None, [info.selection.get("--impl", "").rpartition(":")[2], info.where])) for info in infos
    ]
    with_torch = [f"{name}, torch {info.versions.get('torch')}" for name, info in zip(names, infos, strict=True)]
    with_folder = [f"{name}, {folder}" for name, folder in zip(names, folders, strict=True)]
    return next((labels for labels in (names, with_torch) if len(set(labels)) == len(labels)), with_folder)


def _inspected(run: Run, shards: dict[Path, RunInfo]) -> Run:
    extents = {folder: measure_results(folder) for folder in shards}
    damage = filter(None, (miscount(folder, shards[folder], extent) for folder, extent in extents.items()))
    torn = (folder for folder, extent in extents.items() if extent.is_torn)
    notes = (f"the last line of the results in {folder} is torn, and was left out" for folder in torn)
    return replace(run, damage=tuple(damage), notes=tuple(notes))


def load_runs(folders: Sequence[Path]) -> list[Run]:
    groups: defaultdict[object, dict[Path, RunInfo]] = defaultdict(dict)
    for folder in _run_folders(folders):
        info = read_run(folder)
        # Shards with other versions, or from another kind of machine, belong to another run.
        facts = (*sorted(info.identity.items()), *sorted(info.versions.items()))
        kind = info.machine.get("platform"), info.machine.get("machine")
        groups[(info.shard[1], facts, kind) if info.shard else folder][folder] = info
    merged = [(*_merged(shards), shards) for shards in groups.values()]
    labels = _labels([info for info, _, _ in merged], [next(iter(own)) for _, _, own in merged])
    return [
        _inspected(Run(label, info, tuple(own), gaps), own)
        for label, (info, gaps, own) in zip(labels, merged, strict=True)
    ]


def load_run(folder: Path) -> Run:
    run, *others = load_runs([folder])
    if others:
        raise UsageError(f"{folder} holds {len(others) + 1} runs that are not shards of one. Name one of them")
    return run
