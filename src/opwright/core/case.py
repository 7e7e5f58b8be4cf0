"""A case: the named choices that, with a seed, fix one call and all of its data."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opwright.core.errors import UsageError

OMITTED = "omitted"
#: The parameter that holds a check's own choice, such as the layout of `out=`. It has no effect on the data.
VIA = "via"
#: The parameter that changes a drawn call in a way that no one draw can, as by making two operands equal.
EDGE = "edge"
#: It numbers the second and later faults that were found in one case. It has no effect on the data either.
FAULT = "fault"
_DEFAULT_BY_SUFFIX = {"layout": "contiguous", "values": "normal", "dtype": "same"}
_PUNCTUATION = re.compile(r"[(),]")


def default_label(name: str) -> str:
    """What a parameter is when an id leaves it out."""
    _, dot, suffix = name.rpartition(".")
    return _DEFAULT_BY_SUFFIX.get(suffix, OMITTED) if dot else OMITTED


def split_terms(text: str) -> Iterator[str]:
    """Split at the commas that are outside parentheses."""
    if "(" not in text:
        yield from text.split(",")
        return
    depth = start = 0
    for mark in _PUNCTUATION.finditer(text):
        if mark[0] != ",":
            depth += 1 if mark[0] == "(" else -1
        elif depth == 0:
            yield text[start : mark.start()]
            start = mark.end()
    yield text[start:]


@dataclass(frozen=True)
class Case:
    """Parameters in the order they were drawn, less those at their default."""

    params: Mapping[str, str]

    @property
    def id(self) -> str:
        return ",".join(f"{name}={label}" for name, label in self.params.items())

    @property
    def data_id(self) -> str:
        return ",".join(f"{name}={label}" for name, label in self.params.items() if name not in (VIA, FAULT))

    def __getitem__(self, name: str) -> str:
        return self.params.get(name) or default_label(name)

    @staticmethod
    def parse(case_id: str) -> "Case":
        params = {}
        for term in split_terms(case_id) if case_id.strip() else ():
            name, equals, label = (part.strip() for part in term.partition("="))
            if not (name and equals and label):
                raise UsageError(f"{term!r} in the case {case_id!r} is not NAME=VALUE")
            params[name] = label
        return Case(params)
