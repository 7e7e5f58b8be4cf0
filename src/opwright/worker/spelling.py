"""Finding typos in the case parameters that an expectation names."""

import difflib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from opwright.core.case import EDGE, VIA, default_label
from opwright.core.errors import unknown
from opwright.core.opinfo import OpInfo
from opwright.core.query import Query, Term
from opwright.inputs.choices import Scope
from opwright.inputs.cover import cover

_RECIPES = 400
_NEAR = 0.8


def misspelt_terms(query: Query, ops: Sequence[OpInfo]) -> Iterator[tuple[Term, str]]:
    """Shapes and numbers are open-ended, so a value is refused only if it is a word very like a real one."""
    words = {
        term: {word for word in term.patterns if word.isidentifier() and not term.name.endswith("dtype")}
        - {default_label(term.name)}
        for term in query.terms
        if term.name not in (VIA, EDGE)
    }
    offered: defaultdict[str, set[str]] = defaultdict(set)
    for recipe in (recipe for op in ops for recipe in itertools.islice(cover(op, Scope()), _RECIPES)):
        for name, choice in recipe.choices.items():
            offered[name].update(choice.axis.options, choice.axis.extremes)
        words = {
            term: wanted for term, wanted in words.items() if term.name not in offered or wanted - offered[term.name]
        }
        if not words:
            return
    for term, wanted in words.items():
        if term.name not in offered:
            yield term, str(unknown(f"parameter of {query.op}", term.name, [*offered, VIA]))
            continue
        by_lower = [label.lower() for label in offered[term.name]]
        for word in sorted(wanted - offered[term.name]):
            if difflib.get_close_matches(word.lower(), by_lower, cutoff=_NEAR):
                yield term, str(unknown(f"value of {term.name}", word, offered[term.name]))
