"""The one selection syntax, for the command line and expectation files: `OP[NAME=VALUE,...]`."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from opwright.core.case import Case, split_terms
from opwright.core.errors import UsageError
from opwright.core.limits import check_query_length
from opwright.core.names import dtype_name, op_name

_QUERY = re.compile(r"([^\[\]]+)(?:\[(.*)\])?", re.DOTALL)
_TERM = re.compile(r"([\w.]+)(!=|=)(.+)", re.DOTALL)


def is_glob(text: str) -> bool:
    return "*" in text or "?" in text


@dataclass(frozen=True)
class Term:
    name: str
    patterns: tuple[str, ...]
    negated: bool = False

    def matches(self, case: Case) -> bool:
        label, (words, globs) = case[self.name], self._words_and_globs
        return (label in words or any(fnmatchcase(label, pattern) for pattern in globs)) != self.negated

    @cached_property
    def _words_and_globs(self) -> tuple[frozenset[str], list[str]]:
        globs = [pattern for pattern in self.patterns if is_glob(pattern) or "[" in pattern]
        return frozenset(self.patterns).difference(globs), globs

    def __str__(self) -> str:
        return f"{self.name}{'!=' if self.negated else '='}{'|'.join(self.patterns)}"


@dataclass(frozen=True)
class Query:
    op: str
    terms: tuple[Term, ...] = ()

    @staticmethod
    def parse(text: str) -> "Query":
        check_query_length(text, "a query")
        whole = _QUERY.fullmatch(text.strip())
        if whole is None:
            raise UsageError(f"{text!r} is not OP or OP[NAME=VALUE,...]")
        inside = "".join((whole[2] or "").split())
        return Query(op_name(whole[1]), tuple(_parse_term(term, text) for term in split_terms(inside) if inside))

    def matches_op(self, name: str) -> bool:
        # `aten.add` stands for each of its overloads.
        return fnmatchcase(name, self.op) or ("." in self.op and name.rpartition(".")[0] == self.op)

    def matches(self, name: str, case: Case) -> bool:
        return self.matches_op(name) and all(term.matches(case) for term in self.terms)

    def __str__(self) -> str:
        return f"{self.op}[{','.join(map(str, self.terms))}]" if self.terms else self.op


def _parse_term(term: str, query: str) -> Term:
    parts = _TERM.fullmatch(term)
    if parts is None:
        raise UsageError(f"{term!r} in {query!r} is not NAME=VALUE or NAME!=VALUE")
    patterns = parts[3].split("|")
    if parts[1] == "dtype":
        patterns = [pattern if is_glob(pattern) else dtype_name(pattern) for pattern in patterns]
    return Term(parts[1], tuple(patterns), parts[2] == "!=")
