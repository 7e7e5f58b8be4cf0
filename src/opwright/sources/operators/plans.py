"""Which cases each check runs on an operator."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from opwright.checks._check import Check
from opwright.core.errors import DeclarationError
from opwright.core.names import DEPTHS, DTYPES, Depth, dtype_label
from opwright.core.opinfo import OpInfo
from opwright.core.settings import Selection
from opwright.inputs.choices import Rejected, Replay, Scope
from opwright.inputs.cover import at_random, cover, with_other_values
from opwright.inputs.declared import declared_dtypes
from opwright.inputs.layouts import LAYOUTS
from opwright.inputs.recipe import Recipe, distinct, draw_recipe
from opwright.inputs.recorded import RecordedInputs
from opwright.inputs.variations import OF_DATA, TRAINING_DTYPES, Varier

_DEEP_ROUNDS = 3
_FURTHER_ROUNDS = 4
#: However narrow a selection is, the cases that it adds to one check cost no more than so many of `values`.
_MOST_SPARE_COST = {"quick": 200, "standard": 3000, "deep": 20000}


def _is_drawn(op: OpInfo) -> bool:
    return not isinstance(op.inputs, RecordedInputs)


def _covering(op: OpInfo, check: Check, scope: Scope, compiles: bool, salts: Iterable[str]) -> Iterator[Recipe]:
    """One round of covering for each salt. For a backend that compiles, these are programs, with ordinary values."""
    first, crosses = check.first, check.crosses
    if compiles:
        scope, first, crosses = replace(scope, values=("normal",)), (("dtype", "ragged"),), (("dtype", "edge"),)
    rounds = (cover(op, scope, ways=check.ways, first=first, crosses=crosses, salt=salt) for salt in salts)
    return distinct(itertools.chain.from_iterable(rounds))


def _with_variations(
    planned: list[Recipe], check: Check, scope: Scope, compiles: bool, varied: int
) -> Iterator[list[Recipe]]:
    """Lists of recipes that differ only in their values, so that one compiled program serves each list."""
    varier = Varier(planned, scope, check.ways)
    kinds = [kind for kind in check.varied if not (compiles and kind in OF_DATA)]
    further = itertools.islice(varier.cases(kinds), varied) if kinds else ()
    for recipe in itertools.chain(planned, further):
        if compiles and not recipe.is_undeclared:
            yield [*with_other_values(recipe, scope, check.ways), *varier.of_data(recipe, check.varied)]
        else:
            yield [recipe]


def _budgets(check: Check, depth: Depth, compiles: bool) -> tuple[int, int]:
    """The most planned cases or programs, and the most variations of them."""
    level = DEPTHS.index(depth)
    if compiles:
        return check.programs[level], check.programs[level] // (4 if depth == "quick" else 2)
    return check.budget[level], check.varied_budget[level]


def _scope(check: Check, depth: Depth, compiles: bool) -> Scope:
    layouts = check.scope.layouts
    if compiles:
        layouts = tuple(each for each in layouts or LAYOUTS if each != "neg" or check.compiles_negative_views)
    return replace(check.scope, depth=depth, layouts=layouts)


def _programs(op: OpInfo, check: Check, scope: Scope, compiles: bool) -> Iterator[list[Recipe]]:
    if isinstance(op.inputs, RecordedInputs) and check.ways is None:
        # No budget may leave out a call that a model makes.
        for alike in op.inputs.case_params():
            with suppress(Rejected):
                yield [draw_recipe(op, Replay(params), scope) for params in alike]
        return
    salts = [""] if compiles else map(str, range(_DEEP_ROUNDS if scope.depth == "deep" else 1))
    most, varied = _budgets(check, scope.depth, compiles)
    planned = list(itertools.islice(_covering(op, check, scope, compiles, salts), most))
    yield from _with_variations(planned, check, scope, compiles, varied if _is_drawn(op) else 0)
    if not (planned and _is_drawn(op)) or check.spec.per_dtype:
        return
    varier = Varier(planned, scope, check.ways)
    if compiles and varied:
        # A compiler's few programs would otherwise miss most of these.
        of_eager = itertools.islice(_covering(op, check, scope, False, ["0"]), _budgets(check, scope.depth, False)[0])
        yield from _with_variations(list(itertools.islice(varier.degenerate(of_eager), varied)), check, scope, True, 0)
    if check.spec.plain_call and op.accumulates and scope.depth != "quick":
        yield from ([recipe] for recipe in varier.longest())


def _further(op: OpInfo, check: Check, scope: Scope, compiles: bool, count: int, salt: str) -> Iterator[list[Recipe]]:
    """About `count` more cases or programs. Two thirds are drawn, and the rest are variations of those."""
    varied = count // 3 if check.varied else 0
    salts = (f"{salt} {number}" for number in range(_FURTHER_ROUNDS))
    planned = list(itertools.islice(_covering(op, check, scope, compiles, salts), count - varied))
    return _with_variations(planned, check, scope, compiles, varied)


def beyond_plan(
    op: OpInfo, check: Check, selection: Selection, spare: float, compiles: bool, seed: int
) -> Iterator[list[Recipe]]:
    """The cases that a narrow selection has time for, and those that `--explore` draws by the seed."""
    if not (_is_drawn(op) and check.spec.judges_answers and (spare or selection.explore)):
        return
    scope = _scope(check, selection.depth, compiles)
    allowed = DTYPES if scope.dtypes is None else list(map(dtype_label, scope.dtypes))
    declared = [name for name in allowed if name in declared_dtypes(op)]
    dtypes = [name for name in selection.dtypes or TRAINING_DTYPES if name in declared]
    most = _budgets(check, selection.depth, compiles)[0]
    ceiling = most // 2 if compiles else _MOST_SPARE_COST[selection.depth] // check.spec.cost
    count = min(int(most * spare), ceiling) // max(len(dtypes), 1)
    for name in dtypes if count else ():
        yield from _further(op, check, replace(scope, dtypes=(getattr(torch, name),)), compiles, count, name)
    if selection.explore:
        wanted = [getattr(torch, name) for name in declared if name in (selection.dtypes or DTYPES)]
        scope = replace(_scope(check, "deep", compiles), dtypes=wanted if declared else None)
        varied = selection.explore // 3 if check.varied else 0
        drawn = at_random(op, replace(scope, values=("normal",)) if compiles else scope, check.ways, f"seed {seed}")
        planned = list(itertools.islice(drawn, selection.explore - varied))
        yield from _with_variations(planned, check, scope, compiles, varied)


def plan(op: OpInfo, check: Check, depth: Depth, compiles: bool = False) -> Iterator[list[Recipe]]:
    """The default cases at a depth. They depend on neither the seed nor the selection."""
    scope = _scope(check, depth, compiles)
    if not check.spec.per_dtype:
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
