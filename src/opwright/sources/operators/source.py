"""Operators as the parent knows them."""

import importlib.util
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from opwright.checks import spec_of
from opwright.core.flags import flag
from opwright.core.loading import with_file
from opwright.core.result import Result
from opwright.core.settings import Policy
from opwright.core.source import Handling, Source, Stopping
from opwright.sources.catalogs import DYNAMO, CatalogSource, built_in_preloads

#: An --impl stops once so many calls have all raised one error.
_SAME_ERRORS = 40


class _StoppingAnImpl(Stopping):
    def __init__(self, policy: Policy, is_excused: Callable[[Result], bool]) -> None:
        super().__init__(policy, is_excused)
        #: What it has raised, for as long as it has done nothing else.
        self._errors: Counter[str] | None = Counter()

    def note(self, result: Result) -> None:
        if self._errors is None or result.status == "skipped" or spec_of(result.check).per_dtype:
            return
        is_plain_error = result.status == "error" and not self.is_excused(result)
        if spec_of(result.check).plain_call:
            self._errors[result.cause] += 1
            if not is_plain_error or len(self._errors) > 1:
                self._errors = None
            elif self._errors.total() >= _SAME_ERRORS:
                self.stop(result.op, f"its first {_SAME_ERRORS} calls all raised the same error")
        elif result.status == "pass":
            self._errors = None


@dataclass(frozen=True, kw_only=True)
class Operators(CatalogSource):
    """Those of its `catalogs`, or with none, the built-in ones."""

    command = "run"
    loaded_by = "opwright.sources.operators.loaded:LoadedOperators"
    handling = Handling(announces_failures=True)
    is_catalog = True

    #: The function that is tested in place of the one selected operator, as FILE.py:FUNC.
    impl: str | None = flag("--impl", None)
    #: An exported model whose calls are the operators. Before a run they are recorded, as its only catalog.
    model: Path | None = flag("--from-model", None)

    def stopping(self, policy: Policy, is_excused: Callable[[Result], bool]) -> Stopping:
        kind = _StoppingAnImpl if self.impl and not policy.update_expectations else Stopping
        return kind(policy, is_excused)

    @property
    def is_built_in(self) -> bool:
        return not self.catalogs

    def preloads(self, *, is_small: bool) -> list[str]:
        # Users' own operators may be custom operators, whose first call imports Dynamo.
        modules = [DYNAMO] if self.catalogs else built_in_preloads(is_small=is_small)
        if self.impl and importlib.util.find_spec("triton"):
            modules += ["triton", "opwright.gpu.triton.launch"]
        return modules

    def named_files(self) -> list[str]:
        return [*self.catalogs, self.impl.rpartition(":")[0]] if self.impl else list(self.catalogs)

    def data_files(self) -> list[Path]:
        return [self.model] if self.model else []

    def with_files(self, moved: Callable[[str], str]) -> Source:
        impl = self.impl and with_file(self.impl, self.impl.rpartition(":")[0], moved)
        return replace(self, catalogs=tuple(map(moved, self.catalogs)), impl=impl)

    def identity(self) -> dict[str, str]:
        return super().identity() | {"--impl": Path(self.impl or "").name}

    def rerun_arguments(self, op: str, check: str) -> tuple[list[str], list[str]]:
        return [op], ["--check", check]
