"""Finding typos in the case parameters that an expectation names."""

import difflib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from opwright.core.case import VIA, default_label
from opwright.core.errors import unknown
from opwright.core.opinfo import OpInfo
from opwright.core.query import Query
from opwright.inputs.choices import Scope
from opwright.inputs.cover import cover

_RECIPES = 400
_NEAR = 0.8


def misspelt_terms(query: Query, ops: Sequence[OpInfo]) -> Iterator[str]:
    """Shapes and numbers are open-ended, so a value is refused only if it is a word very like a real one."""
    words = {
        term.name: {word for word in term.patterns if word.isidentifier()} - {default_label(term.name)}
        for term in query.terms
        if term.name != VIA
    }
    offered: defaultdict[str, set[str]] = defaultdict(set)
    for recipe in (recipe for op in ops for recipe in itertools.islice(cover(op, Scope()), _RECIPES)):
        for name, choice in recipe.choices.items():
            offered[name].update(choice.axis.options)
        if all(
            name in offered and (wanted <= offered[name] or name.endswith("dtype")) for name, wanted in words.items()
        ):
            return
    for name, wanted in words.items():
        if name not in offered:
            yield str(unknown(f"parameter of {query.op}", name, [*offered, VIA]))
        elif not name.endswith("dtype"):
            by_lower = [label.lower() for label in offered[name]]
            for word in sorted(wanted - offered[name]):
                if difflib.get_close_matches(word.lower(), by_lower, cutoff=_NEAR):
                    yield str(unknown(f"value of {name}", word, offered[name]))
