"""Generated programs as the parent knows them."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opwright.core.names import PROGRAM
from opwright.core.settings import Selection
from opwright.core.source import Handling, Portion
from opwright.sources.catalogs import DYNAMO, CatalogSource, built_in_preloads

#: So many programs share a compile. More would compile no faster, and one that raises spoils the batch.
_IN_A_PORTION = 16


@dataclass(frozen=True, kw_only=True)
class Programs(CatalogSource):
    """They are made of the built-in operators, and those of its `catalogs`."""

    command = "fuzz"
    loaded_by = "opwright.sources.programs.loaded:LoadedPrograms"
    handling = Handling(is_in_order=True, is_open_ended=True, reduces_each_failure=True, reruns=1, activity="fuzzing")
    is_generated = True

    #: How many to run, or for how long.
    count: int | None = None
    minutes: float | None = None

    def portions(
        self, ops: Sequence[str], checks: Sequence[str], selection: Selection, known_culprits: Sequence[str]
    ) -> Iterator[Portion]:
        shard, end = selection.shard, 1 if selection.case else self.count or sys.maxsize
        numbers = range(shard.index - 1, end, shard.count)
        for start in range(0, len(numbers), _IN_A_PORTION):
            own = numbers[start : start + _IN_A_PORTION]
            selected = replace(selection, numbers=own, avoided=tuple(known_culprits))
            yield Portion(PROGRAM, checks, selected, len(own) / len(numbers))

    @property
    def seconds(self) -> float:
        return 60 * self.minutes if self.minutes else math.inf

    def is_model(self, op: str) -> bool:
        return True

    def preloads(self, *, is_small: bool) -> list[str]:
        return [*built_in_preloads(is_small=is_small), DYNAMO]

    def identity(self) -> dict[str, str]:
        # The checks say whether gradients are compared.
        return super().identity() | {"--backward": "", "the command": "fuzz"}

    def stored_fields(self) -> dict[str, Any]:
        return {"fuzzes": True}
