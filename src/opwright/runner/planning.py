"""Which cases each check runs on an operator."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch

from opwright.checks._check import Check
from opwright.core.backend import Backend
from opwright.core.case import Case
from opwright.core.errors import DeclarationError
from opwright.core.names import DEPTHS, DTYPES, Depth, dtype_label, dtype_name
from opwright.core.opinfo import OpInfo
from opwright.inputs.choices import Scope
from opwright.inputs.cover import cover, with_other_values
from opwright.inputs.layouts import LAYOUTS
from opwright.inputs.recipe import Recipe, replay
from opwright.inputs.recorded import RecordedInputs
from opwright.runner.settings import EAGER_CHUNK, Selection

_DEEP_ROUNDS = 3


def recipe_of(op: OpInfo, check: Check, case_id: str) -> Recipe:
    case = Case.parse(case_id)
    return replay(op, case, check.ways, scope_of(check, case))


def scope_of(check: Check, case: Case) -> Scope:
    """The scope that admits any case of a check."""
    forced = check.each_dtype and "dtype" in case.params
    return Scope(forced_dtype=getattr(torch, dtype_name(case["dtype"]))) if forced else Scope()


def _distinct(recipes: Iterable[Recipe]) -> Iterator[Recipe]:
    seen = set()
    for recipe in recipes:
        if recipe.case.id not in seen:
            seen.add(recipe.case.id)
            yield recipe


def _programs(op: OpInfo, check: Check, scope: Scope, compiles: bool) -> Iterator[list[Recipe]]:
    """Lists of recipes that differ only in their values, so that one compiled program serves each list."""
    level = DEPTHS.index(scope.depth)
    if isinstance(op.inputs, RecordedInputs) and check.ways is None:
        # No budget may leave out a call that a model makes.
        yield from ([recipe] for recipe in cover(op, scope))
        return
    if compiles:
        # A compiler that mishandles the negative bit does so for every operator. Once, under `layout`, is enough.
        layouts = tuple(each for each in scope.layouts or LAYOUTS if each != "neg" or check.name == "layout")
        plain = replace(scope, values=("normal",), layouts=layouts)
        programs = cover(op, plain, ways=check.ways, first=(("dtype", "ragged"),), crosses=(("dtype", "edge"),))
        for recipe in itertools.islice(programs, check.programs[level]):
            yield list(with_other_values(recipe, scope, check.ways))
        return
    rounds = range(_DEEP_ROUNDS if scope.depth == "deep" else 1)
    recipes = itertools.chain.from_iterable(
        cover(op, scope, ways=check.ways, first=check.first, crosses=check.crosses, salt=str(salt)) for salt in rounds
    )
    yield from ([recipe] for recipe in itertools.islice(_distinct(recipes), check.budget[level]))


def plan(op: OpInfo, check: Check, depth: Depth, compiles: bool = False) -> Iterator[list[Recipe]]:
    """Every case at a depth. Selections filter this, so a case has the same id however it is selected."""
    scope = replace(check.scope, depth=depth)
    if not check.each_dtype:
        yield from _programs(op, check, scope, compiles)
        return
    for name in DTYPES:
        forced = replace(scope, forced_dtype=getattr(torch, name))
        # One list for each dtype, because its probes are summed up together.
        try:
            probes = [recipe for recipes in _programs(op, check, forced, compiles) for recipe in recipes]
        except DeclarationError:
            if name in declared_dtypes(op):
                raise
            continue  # The declaration was not written for this dtype.
        yield [recipe for recipe in probes if recipe.dtype == forced.forced_dtype and "dtype" in recipe.choices]


def chunks(op: OpInfo, check: Check, selection: Selection, backend: Backend) -> Iterator[list[Recipe]]:
    """The selected recipes, in lists that one worker runs in order."""

    def in_shard(recipes: list[Recipe]) -> bool:
        name = str(recipes[0].dtype) if check.each_dtype else recipes[0].case.id
        return selection.shard.holds(op.name, check.name, name)

    if selection.case is not None and not check.each_dtype:
        yield from filter(in_shard, [[recipe_of(op, check, selection.case)]])
        return
    queries = [query for query in selection.queries if query.matches_op(op.name)]
    dtypes = selection.dtypes if selection.case is None else (Case.parse(selection.case)["dtype"],)

    def wanted(recipe: Recipe) -> bool:
        in_dtypes = not dtypes or dtype_label(recipe.dtype) in dtypes
        return in_dtypes and (not queries or any(query.matches(op.name, recipe.case) for query in queries))

    planned = plan(op, check, selection.depth, backend.compiles)
    programs = filter(None, (list(filter(wanted, recipes)) for recipes in planned if recipes and in_shard(recipes)))
    size = len(DTYPES) if check.each_dtype else backend.batch_size if backend.compiles else EAGER_CHUNK
    while some := list(itertools.islice(programs, size)):
        yield list(itertools.chain.from_iterable(some))


def declared_dtypes(op: OpInfo) -> set[str]:
    recipe = next(cover(op, Scope(depth="quick")), None)
    return set(recipe.choices["dtype"].axis.options) if recipe and "dtype" in recipe.choices else set()


def parameter_names(op: OpInfo) -> set[str]:
    recipes = itertools.islice(cover(op, Scope(depth="quick")), 200)
    return {"via", *(name for recipe in recipes for name in recipe.choices)}
