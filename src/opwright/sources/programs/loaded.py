"""Generated programs in a worker."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from opwright import catalog
from opwright.checks import subject_checks
from opwright.checks._check import Check
from opwright.core.backend import Backend
from opwright.core.opinfo import OpInfo
from opwright.core.reducer import Pass
from opwright.core.settings import Selection
from opwright.core.setup import Setup
from opwright.execution.kernel_watch import KernelUse
from opwright.fuzz.programs import program_series
from opwright.inputs.recipe import Recipe
from opwright.repro.graph_passes import CUTTING, Reduced, known_culprits, plainer_operators
from opwright.sources.loaded import LoadedSource, Planned, Standing
from opwright.sources.programs.source import Programs
from opwright.subjects.graphs import GraphSubject


class LoadedPrograms(LoadedSource):
    def __init__(self, setup: Setup, open_backend: Callable[[], Backend], given: Any) -> None:
        assert isinstance(setup.source, Programs)
        self._catalogs = setup.source.catalogs
        if self._catalogs:
            # One file may declare both the operators and the compiler that is fuzzed on them.
            catalog.load(self._catalogs)
        super().__init__(setup, open_backend, given)
        # Only inputs are moved to a device.
        self._series = program_series(self._catalogs, setup.seed, has_constants=self.backend.device == "cpu")
        self.ops = catalog.by_name([self._series])

    def applies(self, op: OpInfo, check: Check) -> bool:
        return not self.obstacle(check)

    def plan(self, op: OpInfo, check: Check, selection: Selection, spare: float) -> Iterator[Planned]:
        if selection.case is not None:
            cases = [check.recipe(op, selection.case).case.id]
        else:
            # By a checksum, so that every shard gets its share.
            numbers = (each for each in selection.numbers if not zlib.crc32(f"{each}".encode()) % check.spec.one_in)
            cases = [self._series.case_for(number, selection.avoided).id for number in numbers]
        if cases:
            yield dict.fromkeys(cases)

    def standing(self, check: Check, recipe: Recipe) -> Standing:
        """Each program is counted once, by the check that all of them get."""
        assert isinstance(recipe.op, GraphSubject)
        return Standing(reached=recipe.op.reached if check.spec.one_in == 1 and not check.spec.backward else ())

    def kernel_use(self, op: OpInfo) -> KernelUse | None:
        return op.space.task.kernel_use if isinstance(op, GraphSubject) else None

    def starts_compiling_anew(self, check: Check) -> bool:
        """The checks of a portion follow each other, and the later ones reuse what the first compiled."""
        return check.name == subject_checks(backward=False)[0]

    def cutting_passes(self, known_forms: Sequence[str]) -> Sequence[Pass[Reduced]]:
        return (partial(known_culprits, known_forms), *CUTTING, plainer_operators)

    @property
    def script_imports(self) -> Sequence[str]:
        """A program calls a custom operator by its name, so the catalog that defines it must be loaded."""
        return (*self.setup.imports, *self._catalogs)
