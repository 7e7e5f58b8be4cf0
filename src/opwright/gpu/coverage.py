"""Which lines and autotune configurations of kernels have run, over all the processes of one program.

Each process appends what is new to it to a file of its own, at once, so that nothing is lost if it is killed.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path


class Coverage:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._told: set[str] = set()

    def _append(self, *event: object, once: bool = False) -> None:
        line = json.dumps(event)
        if once and line in self._told:
            return
        if once:
            self._told.add(line)
        with (self._folder / f"{os.getpid()}.jsonl").open("a", encoding="ascii") as file:
            file.write(f"{line}\n")

    def launch(self, kernel: str) -> None:
        self._append("launch", kernel)

    def lines(self, file: str, kernel: str, every: Collection[int], ran: Collection[int]) -> None:
        self._append("lines", file, kernel, sorted(every), sorted(ran), once=True)

    def configurations(self, kernel: str, every: Collection[str], ran: str) -> None:
        self._append("configurations", kernel, list(every), once=True)
        self._append("configuration", kernel, ran, once=True)

    def fault(self, message: str) -> None:
        self._append("fault", message)

    def skip(self, reason: str) -> None:
        self._append("skip", reason)

    def unjudged(self, reason: str) -> None:
        """Outside any test."""
        self._append("unjudged", reason)


@dataclass
class Covered:
    launches: Counter[str] = field(default_factory=Counter)
    #: By file and kernel.
    lines: defaultdict[tuple[str, str], set[int]] = field(default_factory=lambda: defaultdict(set))
    lines_run: defaultdict[tuple[str, str], set[int]] = field(default_factory=lambda: defaultdict(set))
    #: By kernel.
    configurations: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    configurations_run: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    faults: Counter[str] = field(default_factory=Counter)
    skips: Counter[str] = field(default_factory=Counter)
    unjudged: Counter[str] = field(default_factory=Counter)


def read_coverage(folder: Path) -> Covered:
    covered = Covered()
    counters = {
        "launch": covered.launches,
        "fault": covered.faults,
        "skip": covered.skips,
        "unjudged": covered.unjudged,
    }
    for path in sorted(folder.glob("*.jsonl")):
        # A process that was killed may have left part of a line.
        for line in path.read_text(encoding="ascii").split("\n")[:-1]:
            match json.loads(line):
                case ["lines", file, kernel, every, ran]:
                    covered.lines[file, kernel].update(every)
                    covered.lines_run[file, kernel].update(ran)
                case ["configurations", kernel, every]:
                    covered.configurations[kernel].update(every)
                case ["configuration", kernel, ran]:
                    covered.configurations_run[kernel].add(ran)
                case [kind, text]:
                    counters[kind][text] += 1
    return covered
