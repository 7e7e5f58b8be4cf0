"""From a run's unexpected results to a few entries: one for each operator, status and cause."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from opwright.checks import CHECKS
from opwright.core.case import VIA, Case, default_label
from opwright.core.names import DTYPES
from opwright.core.query import Query, Term
from opwright.core.result import Result, Status
from opwright.core.settings import Selection
from opwright.expectations.entry import Entry

#: A parameter narrows an entry only if chance would have the failures share it less often than this.
_CHANCE = 0.002
_MOST_TERMS = 2
_MOST_VALUES = 3
#: A numeric parameter with more values than this is a size, of which the next run draws others.
_FEW_NUMBERS = 6


@dataclass
class _Cases:
    checks: set[str] = field(default_factory=set)
    #: Case ids by dtype.
    ids: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, result: Result) -> None:
        self.checks.add(result.check)
        self.ids[result.dtype].append(result.case)


def _candidates(name: str, failing: list[Case], tried: list[Case]) -> Iterator[tuple[float, Term]]:
    """Terms on one parameter that hold for every failure, each with the share of all cases that it keeps."""
    counts, values = Counter(case[name] for case in tried), sorted({case[name] for case in failing})
    default = default_label(name)
    is_size = len(counts) > _FEW_NUMBERS and any(re.search(r"\d", label) for label in counts)
    options = [(Term(name, (default,), negated=True), len(tried) - counts[default], 1)] * (default not in values)
    if len(values) <= _MOST_VALUES and not is_size and all(re.fullmatch(r"[^\s|*?\[\]]+", each) for each in values):
        options.append(
            (Term(name, tuple(values)), sum(counts[each] for each in values), math.comb(len(counts), len(values)))
        )
    for term, kept, ways in options:
        share = kept / len(tried)
        if share < 1 and ways * share ** len(failing) < _CHANCE:
            yield share, term


def _telling_terms(failing: list[Case], tried: list[Case]) -> Iterator[Term]:
    """Parameters that set the failures apart, so that the entry does not also hide a new bug elsewhere."""
    names = sorted({name for case in tried for name in case.params} - {"dtype"})
    for _ in range(_MOST_TERMS):
        found = [candidate for name in names for candidate in _candidates(name, failing, tried)]
        if not found:
            return
        _, best = min(found, key=lambda candidate: (candidate[0], candidate[1].negated, candidate[1].name == VIA))
        yield best
        names.remove(best.name)
        tried = list(filter(best.matches, tried))


def _exactly(cause: str) -> re.Pattern[str]:
    return re.compile("^" + re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", cause) + "$")


def _query(op: str, terms: Iterable[Term]) -> Query:
    # A name like `torch.mine` would be shortened when the file is read.
    spelt = op if op.strip() and Query.parse(op).op == op else re.sub(r"[.:\s]", "?", op)
    return Query(spelt, tuple(dict.fromkeys(terms)))


def generalise(
    results: Callable[[], Iterable[Result]],
    is_red: Callable[[Result], bool],
    selection: Selection,
    seed: int,
    first_seen_as: Mapping[tuple[str, str], Iterable[Status]],
) -> Iterator[Entry]:
    """`first_seen_as` has, for an operator and a cause, the statuses that it had before reruns found it flaky."""
    groups: defaultdict[tuple[str, Status, str], _Cases] = defaultdict(_Cases)
    for result in filter(is_red, results()):
        groups[result.op, result.status, result.cause].add(result)
    tried = {(op, check): _Cases() for (op, _, _), group in groups.items() for check in group.checks}
    for result in results() if tried else ():
        if (result.op, result.check) in tried and result.status != "skipped":
            tried[result.op, result.check].add(result)
    for (op, status, cause), group in sorted(groups.items()):
        around = [tried[op, check].ids for check in group.checks]
        # A flaky failure may strike any case, so where it struck this time says nothing.
        steady = status != "flaky"
        narrower = steady and any(dtype not in group.ids for ids in around for dtype in ids)
        dtypes = set(group.ids) if narrower else set(selection.dtypes)
        own = [query for query in selection.queries if query.matches_op(op)]
        terms = list(own[0].terms) if len(own) == 1 else []
        if steady:
            failing = [Case.parse(case) for cases in group.ids.values() for case in cases]
            others = [Case.parse(case) for ids in around for dtype in group.ids for case in ids[dtype]]
            terms += _telling_terms(failing, others)
        yield Entry(
            origin="",
            queries=(_query(op, terms),),
            statuses=(status,) if steady else (status, *sorted(set(first_seen_as.get((op, cause), ())) - {status})),
            reason=" ".join(f"Untriaged: {cause or status}".split()),
            checks=tuple(check for check in CHECKS if check in group.checks),
            dtypes=tuple(dtype for dtype in DTYPES if dtype in dtypes) if dtypes <= set(DTYPES) else (),
            message=_exactly(cause),
            untriaged=True,
            depth=selection.depth,
            seed=seed,
        )
