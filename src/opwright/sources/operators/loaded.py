"""Operators in a worker."""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from opwright import catalog
from opwright._torch import is_builtin
from opwright.checks._check import Check
from opwright.core.backend import Backend
from opwright.core.case import Case
from opwright.core.cause import Cause
from opwright.core.errors import UsageError
from opwright.core.loading import load_attribute, source_file, split_name
from opwright.core.names import DTYPES, dtype_label
from opwright.core.opinfo import OpInfo
from opwright.core.settings import EAGER_CHUNK, Selection
from opwright.core.setup import Setup
from opwright.execution.kernel_sources import importing_kernels, kernel_use
from opwright.execution.kernel_watch import KernelUse
from opwright.execution.on_host import GpuNeed
from opwright.execution.process_state import undoing_changes
from opwright.inputs.recipe import Recipe
from opwright.sources.loaded import LoadedSource, Planned, by_id
from opwright.sources.operators.plans import beyond_plan, plan
from opwright.sources.operators.source import Operators

_NO_OTHER_SPELLINGS = Cause("no_other_spellings", "an --impl has no other spellings")


class LoadedOperators(LoadedSource):
    def __init__(self, setup: Setup, open_backend: Callable[[], Backend], given: Any) -> None:
        """A Python caller gives its OpInfos or None, and its impl or None."""
        super().__init__(setup, open_backend, given)
        source, (own_ops, self.impl) = setup.source, given or (None, None)
        assert isinstance(source, Operators)
        self.ops = catalog.by_name(own_ops) if own_ops else catalog.load(source.catalogs)
        if not (own_ops or source.catalogs):
            aliases = catalog.aliases(self.ops)
            self.ops, self.aliases = {**self.ops, **aliases}, frozenset(aliases)
            # Installing a package must not change what a run that names no operator covers.
            self.optional = self.aliases | {op.name for op in catalog.installed()}
        self._need = GpuNeed()
        if source.impl:
            self.impl = self._load_impl(source.impl)

    def _load_impl(self, spelling: str) -> Callable[..., Any]:
        file = source_file(split_name(spelling)[0])
        with undoing_changes(), importing_kernels(file, self.placement, self._need):
            impl = load_attribute(spelling, "--impl")
        if not callable(impl):
            raise UsageError(f"--impl: {spelling} is not a function")
        return impl

    def obstacle(self, check: Check) -> Cause | None:
        has_no_spellings = check.about_torch_itself and self.impl is not None
        return super().obstacle(check) or (_NO_OTHER_SPELLINGS if has_no_spellings else None)

    def plan(self, op: OpInfo, check: Check, selection: Selection, spare: float) -> Iterator[Planned]:
        def in_shard(recipes: list[Recipe]) -> bool:
            name = str(recipes[0].dtype) if check.spec.per_dtype else recipes[0].case.id
            return selection.shard.holds(op.name, check.name, name)

        if selection.case is not None and not check.spec.per_dtype:
            yield from map(by_id, filter(in_shard, [[check.recipe(op, selection.case)]]))
            return
        backend, wanted = self.backend, _selecting(op, selection)
        planned = itertools.chain(
            plan(op, check, selection.depth, backend.compiles),
            beyond_plan(op, check, selection, spare, backend.compiles, self.setup.seed),
        )
        # Every shard sees every case, so that they agree on which one is a repeat.
        selected = ((list(filter(wanted, recipes)), recipes) for recipes in planned)
        programs = (kept for kept, recipes in selected if kept and in_shard(recipes))
        size = len(DTYPES) if check.spec.per_dtype else backend.batch_size if backend.compiles else EAGER_CHUNK
        while some := list(itertools.islice(programs, size)):
            yield by_id(list(itertools.chain.from_iterable(some)))

    def is_torchs_own(self, name: str) -> bool:
        return self.impl is None and is_builtin(self.ops[name].fn)

    @cached_property
    def _impl_kernels(self) -> KernelUse | None:
        with undoing_changes():
            use = kernel_use(self.impl, self.placement, self._need)
        return use if use.need.is_possible or use.has_kernel else None

    def kernel_use(self, op: OpInfo) -> KernelUse | None:
        return None if self.impl is None else self._impl_kernels


def _selecting(op: OpInfo, selection: Selection) -> Callable[[Recipe], bool]:
    """Says whether a case is selected, and is not one that it has been asked about before."""
    queries, seen = [query for query in selection.queries if query.matches_op(op.name)], set[str]()
    dtypes = selection.dtypes if selection.case is None else (Case.parse(selection.case)["dtype"],)

    def wanted(recipe: Recipe) -> bool:
        if recipe.case.id in seen:
            return False
        seen.add(recipe.case.id)
        in_dtypes = not dtypes or dtype_label(recipe.dtype) in dtypes
        return in_dtypes and (not queries or any(query.matches(op.name, recipe.case) for query in queries))

    return wanted
