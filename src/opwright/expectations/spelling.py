"""Refusing entries that name an operator or a case parameter that does not exist."""

import difflib
from collections.abc import Callable, Iterable

from opwright.core.errors import UsageError, unknown
from opwright.core.query import Query
from opwright.core.settings import Description, Setup
from opwright.expectations.entry import Entry

_NEAR = 0.8


def check_spelling(
    entries: Iterable[Entry], setup: Setup, found: Description, find_typos: Callable[[Query], Iterable[str]]
) -> None:
    """Parameters are checked only for the selected operators, because drawing cases takes time."""
    located = {
        query: origin for entry in entries for query, origin in zip(entry.queries, entry.query_origins, strict=True)
    }
    for query, origin in located.items():
        if query.terms and any(map(query.matches_op, found.ops)):
            for typo in find_typos(query):
                raise UsageError(f"{origin}: {typo}")
        if any(map(query.matches_op, found.all_ops)):
            continue
        # One file may serve several catalogs of a user's own, so there only a near miss is taken for a typo.
        near = difflib.get_close_matches(query.op, found.all_ops, cutoff=_NEAR)
        missed = [op for op in near if not any(other.matches_op(op) for other in located)]
        if setup.objects is None and (missed or not setup.catalogs):
            raise UsageError(f"{origin}: {unknown('operator', query.op, found.all_ops)}")
