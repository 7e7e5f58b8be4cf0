"""The source of a stored run, as far as a report needs it."""

from opwright.core.result import RunInfo
from opwright.core.settings import Pair
from opwright.core.source import Source
from opwright.sources.operators.source import Operators
from opwright.sources.pairs.source import Pairs
from opwright.sources.programs.source import Programs


def source_of(info: RunInfo, *, only: str | None = None) -> Source:
    """With `only`, it need hold no other operator, which saves time where a run has many thousands."""
    if info.pairs:
        names = info.pairs if only is None else [only]
        return Pairs(pairs=tuple(Pair(name, *info.pairs[name], binding=()) for name in names))
    return Programs() if info.fuzzes else Operators()
