"""The options with which several commands select operators."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from opwright.checks import CHECKS
from opwright.core.errors import UsageError
from opwright.core.query import Query

Ops = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[OP]...",
        help="Names, globs or queries such as 'topk[dim=-1]'. The default is all.",
        show_default=False,
    ),
]
Impl = Annotated[
    str | None,
    typer.Option("--impl", metavar="FILE.py:FUNC", help="Test this function in place of OP. MODULE:FUNC works too."),
]
Catalogs = Annotated[
    list[str] | None,
    typer.Option(
        "--catalog",
        metavar="FILE.py|MODULE|op_db",
        help="Take the operators from your own OpInfos, or from PyTorch's. May be repeated.",
    ),
]
Checks = Annotated[
    list[str] | None, typer.Option("--check", metavar="C,...", help=f"The default is all: {', '.join(CHECKS)}.")
]
DTypes = Annotated[
    list[str] | None,
    typer.Option("--dtype", metavar="D,...", help="Keep the cases whose first tensor has one of these dtypes."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def words(values: Sequence[str] | None, canonical: Callable[[str], str], flag: str) -> tuple[str, ...]:
    """An option that takes a list with commas, and may be repeated."""
    found = tuple(dict.fromkeys(canonical(word) for value in values or () for word in value.split(",") if word.strip()))
    if values and not found:
        raise UsageError(f"{flag} is empty")
    return found


def queries(ops: Sequence[str] | None) -> tuple[Query, ...]:
    return tuple(map(Query.parse, ops or ()))
