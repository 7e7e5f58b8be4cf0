"""The expectations in force for one run: which results they cover, and which of them have gone stale."""

from collections import defaultdict
from functools import cache
from importlib.resources import files
from pathlib import Path

import msgspec
from packaging.version import Version

from opwright.checks import CHECKS
from opwright.core.aliases import CANONICAL
from opwright.core.case import Case
from opwright.core.names import PROGRAM
from opwright.core.query import is_glob
from opwright.core.result import Expectation, Result
from opwright.core.settings import Description, Selection
from opwright.core.setup import Setup
from opwright.expectations.entry import Entry
from opwright.expectations.reading import ExpectationFile, parse


@cache
def shipped() -> list[ExpectationFile]:
    """PyTorch's known CPU bugs."""
    paths = sorted(Path(str(files("opwright") / "catalog" / "known_bugs")).glob("*.toml"))
    return [parse(path.read_text(encoding="utf-8"), f"opwright/catalog/known_bugs/{path.name}") for path in paths]


def _recorded_here(file: ExpectationFile, found: Description) -> bool:
    """A shipped file has to name the torch and the CPU that it was recorded on, and a nightly is another torch."""
    recorded, release = file.recorded_on, not Version(found.versions["torch"]).is_prerelease
    is_cpu = release and found.backend == "cpu"
    return is_cpu and "torch" in recorded.versions and "cpu_capability" in recorded.facts and recorded.hold(found)


class Expectations:
    def __init__(self, found: Description, own: ExpectationFile | None, setup: Setup) -> None:
        self._found, self._setup = found, setup
        # `builtin` is empty under an --impl, because PyTorch's bugs never excuse a user's kernel.
        has_cpu_kernels = found.backend == "cpu" or (found.backend == "cuda" and "simulated" in found.machine)
        built_in = shipped() if has_cpu_kernels and found.builtin else []
        self.own = [entry for entry in own.entries if entry.when.hold(found)] if own else []
        self._shipped = [entry for file in built_in for entry in file.entries if entry.when.hold(found)]
        #: Entries recorded somewhere else still apply, but are never stale.
        self._recorded_here = {entry for file in built_in if _recorded_here(file, found) for entry in file.entries}
        self._recorded_here.update(self.own if own and own.recorded_on.hold(found) else ())
        self._by_op: dict[str, list[tuple[Entry, str]]] = {}
        #: The user's entries by each operator name or glob that they mention, with their places in the file.
        self._own_by_name: defaultdict[str, list[tuple[int, Entry]]] = defaultdict(list)
        for place, entry in enumerate(self.own):
            for name in {query.op for query in entry.queries}:
                self._own_by_name[name].append((place, entry))
        self._globs = list(filter(is_glob, self._own_by_name))
        self._used: set[Entry] = set()
        self._passed: set[Entry] = set()

    def _for_op(self, op: str) -> list[tuple[Entry, str]]:
        """Each entry, with the name that it knows the operator by. An alias has the bugs of what it stands for."""
        if op not in self._by_op:
            names = (op, op.rpartition(".")[0], *self._globs)
            own = dict(pair for name in names for pair in self._own_by_name.get(name, ()))
            entries = [(own[place], op) for place in sorted(own)]
            entries += [(entry, CANONICAL.get(op, op)) for entry in self._shipped if op in self._found.builtin]
            self._by_op[op] = [(entry, name) for entry, name in entries if entry.names(name)]
        return self._by_op[op]

    def skip_reason(self, op: str, check: str, case: str) -> str | None:
        for entry, name in self._for_op(op):
            if "skipped" in entry.statuses and entry.selects(name, check, Case.parse(case)["dtype"], case):
                return entry.reason
        return None

    def apply(self, result: Result) -> Result:
        """The result, marked as expected if an entry covers it."""
        entries = [e for e, name in self._for_op(result.op) if e.selects(name, result.check, result.dtype, result.case)]
        if result.status == "pass":
            self._passed.update(entries)
            return result
        covering = [entry for entry in entries if entry.covers(result)]
        # A case that another entry skips may still fail.
        self._used.update(entries if covering and result.status == "skipped" else covering)
        if not covering:
            return result
        return msgspec.structs.replace(result, expectation=Expectation(covering[0].reason, covering[0].issue))

    def forget_results(self) -> None:
        self._used.clear()
        self._passed.clear()

    def was_used(self, entry: Entry) -> bool:
        return entry in self._used

    def can_go_stale(self, entry: Entry) -> bool:
        # A Python caller shows only some of its operators, so a glob may stand for others too.
        open_ended = self._setup.objects is not None and any(is_glob(query.op) for query in entry.queries)
        # Generated programs steer clear of known culprits. A flaky case passes at times, and a skipped one is not run.
        return (
            entry in self._recorded_here
            and not (open_ended or self._setup.source.is_generated)
            and not {"flaky", "skipped"} & set(entry.statuses)
        )

    def looks_stale(self, entry: Entry) -> bool:
        """Whether some of its cases passed, and it covered nothing."""
        return entry in self._passed and entry not in self._used

    @property
    def known_culprits(self) -> tuple[str, ...]:
        return tuple(entry.culprit for entry, _ in self._for_op(PROGRAM) if entry.culprit)

    @property
    def untriaged(self) -> list[Entry]:
        return [entry for entry in self.own if entry.untriaged]

    def stale_candidates(self, selection: Selection) -> list[Entry]:
        """Entries that covered nothing although all of their cases were selected, and some passed."""
        setup = self._setup
        # Shipped entries speak only of the built-in catalog's cases, and are not run again at another depth or seed.
        built_in = (
            self._shipped if setup.source.is_built_in and not setup.objects and selection.shard.count == 1 else []
        )
        entries = self.own + [entry for entry in built_in if (entry.depth, entry.seed) == (selection.depth, setup.seed)]
        unused = [entry for entry in entries if self.looks_stale(entry) and self.can_go_stale(entry)]
        return [entry for entry in unused if wholly_selected(entry, selection, self._found.all_ops)]


def wholly_selected(entry: Entry, selection: Selection, all_ops: tuple[str, ...]) -> bool:
    """Whether a selection holds every case of an entry."""

    def holds_op(op: str) -> bool:
        wanted = [set(query.terms) for query in selection.queries if query.matches_op(op)]
        owns = [set(query.terms) for query in entry.queries if query.matches_op(op)]
        return not selection.queries or all(any(terms <= own for terms in wanted) for own in owns)

    return (
        selection.case is None
        and (not selection.dtypes or (bool(entry.dtypes) and set(entry.dtypes) <= set(selection.dtypes)))
        and set(entry.checks or CHECKS) <= set(selection.checks or CHECKS)
        # An operator that only another catalog declares may be the one that still fails.
        and all(any(map(query.matches_op, all_ops)) for query in entry.queries)
        and all(map(holds_op, filter(entry.names, all_ops)))
    )
