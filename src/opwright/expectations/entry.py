"""One known failure, and the conditions under which it is known."""

import importlib.metadata
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from packaging.specifiers import SpecifierSet

from opwright.core.case import Case
from opwright.core.names import Depth
from opwright.core.query import Query
from opwright.core.result import Result, Status
from opwright.core.settings import Description

#: Facts about the machine that an entry can depend on.
MACHINE_FACTS = ("backend", "platform", "machine", "cpu_capability", "device", "compute_capability")


@dataclass(frozen=True)
class Conditions:
    versions: Mapping[str, SpecifierSet] = field(default_factory=dict)
    #: For each fact, patterns of which one must match, in any letter case.
    facts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def hold(self, found: Description) -> bool:
        machine = {**found.machine, "backend": found.backend}
        return all(_has_version(found, name, wanted) for name, wanted in self.versions.items()) and all(
            any(_fact_matches(machine.get(name, ""), pattern) for pattern in patterns)
            for name, patterns in self.facts.items()
        )


def _fact_matches(fact: str, pattern: str) -> bool:
    if pattern[0] in "<>=!~":
        return fact[:1].isdigit() and SpecifierSet(pattern).contains(fact)
    # `cuda` stands for `cuda:0` too.
    return any(fnmatchcase(each.lower(), pattern.lower()) for each in (fact, fact.partition(":")[0]))


def _has_version(found: Description, package: str, wanted: SpecifierSet) -> bool:
    try:
        version = found.versions.get(package) or importlib.metadata.version(package)
        return wanted.contains(version, prereleases=True)
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return False


@dataclass(frozen=True, eq=False)
class Entry:
    #: The file and line, for messages.
    origin: str
    queries: tuple[Query, ...]
    statuses: tuple[Status, ...]
    reason: str
    #: Empty means any.
    checks: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    message: re.Pattern[str] | None = None
    issue: str = ""
    untriaged: bool = False
    when: Conditions = field(default_factory=Conditions)
    #: The run that is sure to show the failure. Only that run can find the entry stale.
    depth: Depth = "standard"
    seed: int = 0
    #: The file and line of each query.
    query_origins: tuple[str, ...] = ()

    @property
    def meaning(self) -> tuple[object, ...]:
        """What stays the same when the entry moves or its reason is reworded."""
        return (self.queries, self.statuses, self.checks, self.dtypes, self.message, self.when, self.depth, self.seed)

    def names(self, op: str) -> bool:
        return any(query.matches_op(op) for query in self.queries)

    def selects(self, op: str, check: str, dtype: str, case_id: str) -> bool:
        if (self.checks and check not in self.checks) or (self.dtypes and dtype not in self.dtypes):
            return False
        queries = [query for query in self.queries if query.matches_op(op)]
        if not all(query.terms for query in queries):
            return True
        case = Case.parse(case_id)
        return any(query.matches(op, case) for query in queries)

    def covers(self, result: Result) -> bool:
        """Whether this very failure is expected, and not merely one of the same case."""
        return result.status in self.statuses and (
            self.message is None or any(map(self.message.search, (result.message, result.cause)))
        )

    def __str__(self) -> str:
        return f"{self.origin}: {', '.join(map(str, self.queries))}" + (
            f" ({', '.join(self.checks)})" if self.checks else ""
        )
