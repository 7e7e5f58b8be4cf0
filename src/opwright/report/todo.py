"""A backend owner's to-do list: each operator under the worst that its dtypes show."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from rich.text import Text

from opwright.core.result import WRONG, Result
from opwright.report.terminal import plain, table

ONLY_PROBED = "A few small, ordinary inputs were tried. `opwright run` tests whether an operator is right."
_MEANINGS = {
    "wrong": "a wrong answer, a crash or a hang",
    "missing": "no dtype runs",
    "partial": "some of the calls that eager CPU takes raise",
    "fallback": "it runs, but not always natively",
    "supported": "it runs, with no evidence of where",
    "native": "it runs natively",
}


def _category(results: Sequence[Result]) -> str:
    supports = {result.probes.support for result in results}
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
        if result.probes.support is not None and result.probes.declared:
            by_op[result.op].append(result)
    return {category: sorted(op for op, own in by_op.items() if _category(own) == category) for category in _MEANINGS}


def listing(heading: str, names: Sequence[str]) -> Iterator[Text]:
    yield Text(heading, "bold")
    yield from map(plain, textwrap.wrap(" ".join(names), 110, initial_indent="  ", subsequent_indent="  "))


def todo_lines(todo: Mapping[str, Sequence[str]]) -> Iterator[Text]:
    for category, ops in todo.items():
        if ops:
            yield from listing(f"{category} ({len(ops)}): {_MEANINGS[category]}", ops)
    if todo:
        yield plain(ONLY_PROBED, "dim")


@dataclass(frozen=True)
class Blocker:
    """An operator that keeps some models from running right and natively."""

    op: str
    category: str
    models: list[str]
    #: The share of a model's calls that it blocks, as a mean over all the models.
    share: float
    reason: str


_BLOCKING = {**dict.fromkeys(sorted(WRONG), "wrong"), "unsupported": "missing", "fallback": "fallback"}


def blockers(by_model: Mapping[str, Sequence[Result]]) -> list[Blocker]:
    """Those that block the most models come first. A recorded call counts once for each module that makes it."""
    blocked: defaultdict[str, list[tuple[str, Result, float]]] = defaultdict(list)
    for model, results in by_model.items():
        calls = sum(len(result.work.modules) for result in results) or 1
        for result in results:
            if result.status in _BLOCKING:
                blocked[result.op].append((model, result, len(result.work.modules) / calls / len(by_model)))
    found = []
    for op, entries in blocked.items():
        worst = min((result for _, result, _ in entries), key=lambda result: list(_BLOCKING).index(result.status))
        models, share = sorted({model for model, _, _ in entries}), sum(share for _, _, share in entries)
        found.append(Blocker(op, _BLOCKING[worst.status], models, round(share, 4), worst.cause))
    return sorted(found, key=lambda each: (-len(each.models), -each.share, each.op))


def blocker_lines(ranked: Sequence[Blocker], model_count: int) -> Iterator[Text]:
    rows = [
        [each.op, each.category, f"{len(each.models)} of {model_count}", f"{each.share:.1%}", each.reason]
        for each in ranked
    ]
    if rows:
        yield from table(["operator", "status", "models", "calls", "cause"], [list(map(plain, row)) for row in rows])
    else:
        yield plain("Nothing blocks these models: the backend runs each of their calls.")
    yield plain("Each call was tried alone. `opwright verify MODEL` tests a model as a whole, with its fusions.", "dim")
