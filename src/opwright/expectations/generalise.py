"""From a run's unexpected results to entries that cover them, and no case that was right in that run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from opwright.checks import spec_of
from opwright.core.case import Case
from opwright.core.names import DTYPES, PROGRAM
from opwright.core.query import Query, Term
from opwright.core.result import FAILURES, WRONG, Result, Status
from opwright.core.settings import Chunk, Selection
from opwright.expectations.entry import Entry
from opwright.expectations.separation import separating_terms


class _Outcome(NamedTuple):
    check: str
    dtype: str
    case: str
    status: Status


def generalise(
    results: Callable[[], Iterable[Result]],
    is_red: Callable[[Result], bool],
    selection: Selection,
    seed: int,
    *,
    is_widened: bool = False,
) -> Iterator[Entry]:
    """There is an entry for each operator, status and cause, or one for each check where checks disagree.

    Generated programs get one for each culprit instead. If the run went beyond the default plan, it `is_widened`.
    """
    groups: defaultdict[tuple[str, Status, str], list[_Outcome]] = defaultdict(list)
    culprits: dict[tuple[str, Status, str], str] = {}
    for result in filter(is_red, results()):
        if result.op == PROGRAM and (culprit := result.explanation.culprit):
            key = result.op, result.status, culprit.family or culprit.form
            culprits[key] = min(result.cause, culprits.get(key, result.cause))
        else:
            groups[result.op, result.status, result.cause].append(_outcome(result))
    for (op, status, form), cause in sorted(culprits.items()):
        yield Entry("", (Query(op),), (status,), " ".join(f"Untriaged: {cause}".split()), culprit=form, untriaged=True)
    tried: dict[tuple[str, str], list[_Outcome]] = {
        (op, each.check): [] for (op, _, _), group in groups.items() for each in group
    }
    for result in results() if tried else ():
        if (result.op, result.check) in tried and result.status != "skipped":
            tried[result.op, result.check].append(_outcome(result))
    for (op, status, cause), group in sorted(groups.items()):
        # Results arrive in any order, and the file must not depend on that.
        failed = sorted(group, key=lambda each: (len(each.case), each))
        checks = sorted({each.check for each in failed}, key=lambda check: spec_of(check).order)
        better = sorted(each for check in checks for each in tried[op, check] if _is_better(each.status, status))
        for part in _compatible_checks(checks, failed, better):
            own, others = ([each for each in side if each.check in part] for side in (failed, better))
            dtypes = _dtypes(own, others, selection, status)
            yield Entry(
                origin="",
                queries=_queries(op, own, [each for each in others if not dtypes or each.dtype in dtypes], selection),
                statuses=(status,),
                reason=" ".join(f"Untriaged: {cause or status}".split()),
                checks=tuple(part),
                dtypes=dtypes,
                message=_exactly(cause),
                untriaged=True,
                depth=selection.depth,
                seed=seed,
                example=_example(op, own) if is_widened else None,
            )


def _example(op: str, failed: Sequence[_Outcome]) -> Chunk | None:
    shortest = failed[0]
    return Chunk(op, shortest.check, (shortest.case,)) if spec_of(shortest.check).judges_answers else None


def _outcome(result: Result) -> _Outcome:
    return _Outcome(result.check, result.dtype, result.case, result.status)


def _is_better(status: Status, expected: Status) -> bool:
    """Whether going from one status to the expected one would be a change for the worse, which must be noticed."""
    if expected == "flaky":
        # A flaky failure may strike any case. Its entry covers no case that fails steadily.
        return False
    if expected in WRONG:
        return status not in WRONG
    return status not in FAILURES and status != expected


def _compatible_checks(checks: list[str], failed: Sequence[_Outcome], better: Sequence[_Outcome]) -> list[list[str]]:
    """Checks share an entry unless a case fails in one and not in another. Results for whole dtypes stand apart."""
    apart = [[check] for check in checks if spec_of(check).per_dtype]
    shared = [check for check in checks if not spec_of(check).per_dtype]
    failing, others = ({each.case for each in side if each.check in shared} for side in (failed, better))
    return [*([[check] for check in shared] if failing & others else filter(None, [shared])), *apart]


def _dtypes(
    failed: Sequence[_Outcome], better: Sequence[_Outcome], selection: Selection, status: Status
) -> tuple[str, ...]:
    """The dtypes that failed, unless every one that could be tried did."""
    dtypes = {each.dtype for each in failed}
    is_narrower = selection.dtypes or selection.case or any(each.dtype not in dtypes for each in better)
    if status == "flaky":
        return selection.dtypes
    return tuple(dtype for dtype in DTYPES if dtype in dtypes) if is_narrower and dtypes <= set(DTYPES) else ()


def _queries(
    op: str, failed: Sequence[_Outcome], better: Sequence[_Outcome], selection: Selection
) -> tuple[Query, ...]:
    # A name like `torch.mine` would be shortened when the file is read.
    spelt = op if op.strip() and Query.parse(op).op == op else re.sub(r"[.:\s]", "?", op)
    if spec_of(failed[0].check).per_dtype:
        return (Query(spelt),)
    unwanted = [Case.parse(case) for case in dict.fromkeys(each.case for each in better)]
    by_scope: defaultdict[tuple[Term, ...], list[Case]] = defaultdict(list)
    for case in map(Case.parse, dict.fromkeys(each.case for each in failed)):
        by_scope[_selected_by(op, case, selection)].append(case)
    queries = (
        Query(spelt, tuple(dict.fromkeys((*scope, *terms))))
        for scope, wanted in by_scope.items()
        for terms in separating_terms(wanted, [case for case in unwanted if all(term.matches(case) for term in scope)])
    )
    return tuple(dict.fromkeys(queries))


def _selected_by(op: str, case: Case, selection: Selection) -> tuple[Term, ...]:
    """The terms that selected a case. The run says nothing of other cases, so an entry keeps within them."""
    if selection.case is not None:
        return tuple(Term(name, (label,)) for name, label in case.params.items())
    return min((query.terms for query in selection.queries if query.matches(op, case)), key=len, default=())


def _exactly(cause: str) -> re.Pattern[str]:
    return re.compile("^" + re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", cause) + "$")
