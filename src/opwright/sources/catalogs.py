"""What the sources that read declarations have in common."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from opwright.core.flags import flag
from opwright.core.source import Source

DYNAMO = "opwright._torch.preload.dynamo"


def built_in_preloads(*, is_small: bool) -> list[str]:
    return ["opwright.catalog.builtin"] if is_small else ["opwright.catalog.builtin", "scipy.special"]


@dataclass(frozen=True, kw_only=True)
class CatalogSource(Source):
    #: The user's own declarations.
    catalogs: tuple[str, ...] = flag("--catalog", (), repeated=True)

    def named_files(self) -> list[str]:
        return list(self.catalogs)

    def with_files(self, moved: Callable[[str], str]) -> Source:
        return replace(self, catalogs=tuple(map(moved, self.catalogs)))

    def identity(self) -> dict[str, str]:
        return super().identity() | {"--catalog": " ".join(Path(each).name for each in self.catalogs)}
