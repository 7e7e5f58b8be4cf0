"""A backend owner's to-do list: each operator under the worst that its dtypes show."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.text import Text

from opwright.core.result import Result
from opwright.report.terminal import plain

_MEANINGS = {
    "wrong": "a wrong answer, a crash or a hang",
    "missing": "no dtype runs",
    "partial": "some of the calls that eager CPU takes raise",
    "fallback": "right, but not always run natively",
    "supported": "right, with no evidence of where it ran",
    "native": "right, and run natively",
}


def _category(results: Sequence[Result]) -> str:
    supports = {result.support for result in results}
    if "wrong" in supports or any(result.status in ("crash", "timeout") for result in results):
        return "wrong"
    if supports <= {"unsupported"}:
        return "missing"
    if supports & {"partial", "unsupported"}:
        return "partial"
    return next(category for category in ("fallback", "supported", "native") if category in supports)


def todo_list(results: Iterable[Result]) -> dict[str, list[str]]:
    by_op: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.support is not None and result.declared:
            by_op[result.op].append(result)
    return {category: sorted(op for op, own in by_op.items() if _category(own) == category) for category in _MEANINGS}


def listing(heading: str, names: Sequence[str]) -> Iterator[Text]:
    yield Text(heading, "bold")
    yield from map(plain, textwrap.wrap(" ".join(names), 110, initial_indent="  ", subsequent_indent="  "))


def todo_lines(todo: Mapping[str, Sequence[str]]) -> Iterator[Text]:
    for category, ops in todo.items():
        if ops:
            yield from listing(f"{category} ({len(ops)}): {_MEANINGS[category]}", ops)
