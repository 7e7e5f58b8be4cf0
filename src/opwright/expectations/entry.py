"""One known failure, and the conditions under which it is known."""

import importlib.metadata
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from packaging.specifiers import SpecifierSet

from opwright.core.case import Case
from opwright.core.names import Depth
from opwright.core.query import Query
from opwright.core.result import Result, Status
from opwright.core.settings import Chunk, Description

#: Facts about the machine that an entry can depend on.
MACHINE_FACTS = ("backend", "platform", "machine", "cpu_capability", "device", "compute_capability")
_MOST_SHOWN = 4
# Every entry for an operator is asked about the same case in turn.
_parse_case = lru_cache(maxsize=1)(Case.parse)


@dataclass(frozen=True)
class Conditions:
    versions: Mapping[str, SpecifierSet] = field(default_factory=dict)
    #: For each fact, patterns of which one must match, in any letter case.
    facts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The file and line of each package and fact.
    origins: Mapping[str, str] = field(default_factory=dict, compare=False)

    def hold(self, found: Description) -> bool:
        machine = {**found.machine, "backend": found.backend}
        return all(_has_version(found, name, wanted) for name, wanted in self.versions.items()) and all(
            any(fact_matches(machine.get(name, ""), pattern) for pattern in patterns)
            for name, patterns in self.facts.items()
        )


def fact_matches(fact: str, pattern: str) -> bool:
    if pattern.startswith(tuple("<>=!~")):
        return fact[:1].isdigit() and SpecifierSet(pattern).contains(fact)
    # `cuda` stands for `cuda:0` too.
    return any(fnmatchcase(each.lower(), pattern.lower()) for each in (fact, fact.partition(":")[0]))


def _has_version(found: Description, package: str, wanted: SpecifierSet) -> bool:
    try:
        version = found.versions.get(package) or installed_version(package)
        return version is not None and wanted.contains(version, prereleases=True)
    except ValueError:
        return False


@cache
def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return None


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
    #: The form or the family of the culprit that a model or a generated program must be reduced to. Empty means any.
    culprit: str = ""
    issue: str = ""
    untriaged: bool = False
    when: Conditions = field(default_factory=Conditions)
    #: The run that is sure to show the failure. Only that run can find the entry stale.
    depth: Depth = "standard"
    seed: int = 0
    #: A case that shows the failure, for an entry that the default plan may not reach.
    example: Chunk | None = None
    #: The file and line of each query.
    query_origins: tuple[str, ...] = ()
    _queries_by_op: dict[str, list[Query]] = field(default_factory=dict, init=False, repr=False)

    @property
    def meaning(self) -> tuple[object, ...]:
        """What stays the same when the entry moves or its reason is reworded."""
        conditions = frozenset(self.when.versions.items()), frozenset(self.when.facts.items())
        return (
            self.queries,
            self.statuses,
            self.checks,
            self.dtypes,
            self.message,
            self.culprit,
            conditions,
            self.depth,
            self.seed,
        )

    def names(self, op: str) -> bool:
        return any(query.matches_op(op) for query in self.queries)

    def selects(self, op: str, check: str, dtype: str, case_id: str) -> bool:
        if (self.checks and check not in self.checks) or (self.dtypes and dtype not in self.dtypes):
            return False
        if op not in self._queries_by_op:
            self._queries_by_op[op] = [query for query in self.queries if query.matches_op(op)]
        queries = self._queries_by_op[op]
        if not all(query.terms for query in queries):
            return True
        case = _parse_case(case_id)
        return any(all(term.matches(case) for term in query.terms) for query in queries)

    def covers(self, result: Result) -> bool:
        """Whether this very failure is expected, and not merely one of the same case."""
        culprit = result.explanation.culprit
        if self.culprit and not (culprit and self.culprit in (culprit.form, culprit.family)):
            return False
        return result.status in self.statuses and (
            self.message is None or any(map(self.message.search, (result.message, result.cause)))
        )

    def __str__(self) -> str:
        text = f"{self.origin}: {', '.join(map(str, self.queries[:_MOST_SHOWN]))}"
        if len(self.queries) > _MOST_SHOWN:
            text += f" and {len(self.queries) - _MOST_SHOWN} more"
        if self.checks:
            text += f" ({', '.join(self.checks)})"
        return f"{text} [{self.culprit}]" if self.culprit else text
