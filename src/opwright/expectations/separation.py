"""Describing a set of cases with a few queries that match no case of another set.

This is sequential covering, as in rule learning. A rule grows from one case that is still uncovered. It takes the
term that best separates the wanted cases from the unwanted, until no unwanted case is left. It is then simplified, and
widened again as far as that is safe. Sets of cases are bits of an integer.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

from opwright.core.case import Case
from opwright.core.query import Term

#: For each parameter that it constrains, the labels that it allows.
_Rule = dict[str, frozenset[str]]
#: A term lists up to this many labels even where naming those that it leaves out would be shorter.
_FEW_LABELS = 3
#: A term is cut to this many labels, so that a query stays well within the limit on its length.
_MOST_LABELS = 40


def separating_terms(wanted: Sequence[Case], unwanted: Sequence[Case]) -> Iterator[tuple[Term, ...]]:
    """The terms of each query. No case may be in both sets."""
    table = _Table([*wanted, *unwanted], len(wanted))
    uncovered = table.wanted
    while uncovered:
        first = (uncovered & -uncovered).bit_length() - 1
        rule = table.widened(table.simplified(table.grown(wanted[first], uncovered)), uncovered)
        uncovered &= ~table.matching(rule)
        yield tuple(table.term(rule, name) for name in table.masks if name in rule)


class _Table:
    def __init__(self, cases: Sequence[Case], wanted: int) -> None:
        self.everything, self.wanted = (1 << len(cases)) - 1, (1 << wanted) - 1
        self.unwanted = self.everything ^ self.wanted
        #: For each parameter and label, the cases that have it.
        self.masks: dict[str, dict[str, int]] = {}
        for name in dict.fromkeys(name for case in cases for name in case.params):
            self.masks[name] = defaultdict(int)
            for position, case in enumerate(cases):
                self.masks[name][case[name]] |= 1 << position

    def _having(self, name: str, labels: frozenset[str]) -> int:
        return reduce(or_, (self.masks[name][label] for label in labels), 0)

    def matching(self, rule: _Rule, *, without: str = "") -> int:
        cases = self.everything
        for name in rule.keys() - {without}:
            cases &= self._having(name, rule[name])
        return cases

    def _proposals(self, name: str, seed: str, good: int, bad: int) -> Iterator[frozenset[str]]:
        """The seed's label with those that bring no unwanted case, and then all labels that bring a wanted one."""
        useful = [label for label, mask in self.masks[name].items() if mask & good]
        yield frozenset([seed, *[label for label in useful if not self.masks[name][label] & bad][:_MOST_LABELS]])
        if len(useful) <= _MOST_LABELS:
            yield frozenset(useful)

    def grown(self, seed: Case, uncovered: int) -> _Rule:
        rule: _Rule = {}
        good, bad = uncovered, self.unwanted
        while bad:
            options: list[tuple[float, int, int, str, frozenset[str]]] = []
            for name in self.masks:
                for labels in self._proposals(name, seed[name], good, bad):
                    if (kept := self._having(name, labels)) & bad != bad:
                        options.append((_gain(good, bad, kept), -len(labels), -len(options), name, labels))
            *_, name, rule_labels = max(options)
            rule[name] = rule_labels
            good, bad = good & self._having(name, rule_labels), bad & self._having(name, rule_labels)
        return rule

    def simplified(self, rule: _Rule) -> _Rule:
        """Without the terms that later ones have made needless."""
        for name in list(rule):
            if not self.matching(rule, without=name) & self.unwanted:
                rule = {other: labels for other, labels in rule.items() if other != name}
        return rule

    def widened(self, rule: _Rule, uncovered: int) -> _Rule:
        for name in list(rule):
            others = self.matching(rule, without=name)
            around = {label: mask & others for label, mask in self.masks[name].items()}
            safe = rule[name] | {
                label for label, mask in around.items() if mask & uncovered and not mask & self.unwanted
            }
            rule = {**rule, name: safe} if min(len(safe), len(around) - len(safe)) <= _MOST_LABELS else rule
        return rule

    def term(self, rule: _Rule, name: str) -> Term:
        """It names the labels that the rule allows, or all the others that occur, whichever is shorter."""
        allowed = [label for label in self.masks[name] if label in rule[name]]
        refused = [label for label in self.masks[name] if label not in rule[name]]
        negated = len(allowed) > max(_FEW_LABELS, len(refused))
        return Term(name, tuple(refused if negated else allowed), negated)


def _gain(good: int, bad: int, kept: int) -> float:
    """FOIL's information gain: how many wanted cases a term keeps, times how much purer it makes the rule."""

    def purity(cases: int) -> float:
        return (good & cases).bit_count() / ((good | bad) & cases).bit_count()

    return (good & kept).bit_count() * math.log(purity(kept) / purity(good | bad))
