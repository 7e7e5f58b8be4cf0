"""Selecting among the planned cases, and dividing them into chunks."""

import itertools
import logging
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from opwright.checks._check import Check, load_check
from opwright.core.backend import LACKING, Backend
from opwright.core.case import Case
from opwright.core.cause import Cause
from opwright.core.names import DTYPES, dtype_label
from opwright.core.opinfo import OpInfo
from opwright.core.result import Result
from opwright.core.settings import EAGER_CHUNK, Chunk, Selection
from opwright.core.timing import timed
from opwright.fuzz.programs import Programs
from opwright.inputs.choices import Rejected, Replay, Scope
from opwright.inputs.recipe import Recipe, draw_recipe
from opwright.subjects.cases import CasePlanner
from opwright.subjects.subject import Subject
from opwright.worker.context import WorkerContext
from opwright.worker.messages import Plan
from opwright.worker.plans import beyond_plan, distinct, plan

_log = logging.getLogger(__name__)
_LACKS_CAPABILITY = Cause("lacks_capability", "this backend {lack}")
_NO_OTHER_SPELLINGS = Cause("no_other_spellings", "an --impl has no other spellings")


def chunks(op: OpInfo, check: Check, request: Plan, backend: Backend, seed: int) -> Iterator[list[Recipe]]:
    """The selected recipes, in lists that one worker runs in order."""
    selection, seen = request.selection, set[str]()

    def in_shard(recipes: list[Recipe]) -> bool:
        name = str(recipes[0].dtype) if check.spec.per_dtype else recipes[0].case.id
        return selection.shard.holds(op.name, check.name, name)

    if selection.case is not None and not check.spec.per_dtype:
        yield from filter(in_shard, [[check.recipe(op, selection.case)]])
        return
    queries = [query for query in selection.queries if query.matches_op(op.name)]
    dtypes = selection.dtypes if selection.case is None else (Case.parse(selection.case)["dtype"],)

    def wanted(recipe: Recipe) -> bool:
        if recipe.case.id in seen:
            return False
        seen.add(recipe.case.id)
        in_dtypes = not dtypes or dtype_label(recipe.dtype) in dtypes
        return in_dtypes and (not queries or any(query.matches(op.name, recipe.case) for query in queries))

    compiles = backend.compiles
    planned = itertools.chain(
        plan(op, check, selection.depth, compiles), beyond_plan(op, check, request, compiles, seed)
    )
    # Every shard sees every case, so that they agree on which one is a repeat.
    selected = ((list(filter(wanted, recipes)), recipes) for recipes in planned)
    programs = (kept for kept, recipes in selected if kept and in_shard(recipes))
    size = len(DTYPES) if check.spec.per_dtype else backend.batch_size if backend.compiles else EAGER_CHUNK
    while some := list(itertools.islice(programs, size)):
        yield list(itertools.chain.from_iterable(some))


def _subject_chunks(subject: Any, check: Check, selection: Selection, backend: Backend) -> Iterator[list[Recipe]]:
    """The examples come first and apart, since a candidate that fails to run them is tried no further."""
    # A candidate that does not load is reported once, and not for each case.
    _ = subject.space.task.kernel_use
    if selection.case is not None:
        yield [check.recipe(subject, selection.case)]
        return
    planner = CasePlanner(subject.space, selection.depth, backend.compiles, subject.binding)
    assert check.variations is not None
    for cases in (planner.examples() * check.on_examples, list(check.variations(subject, planner))):
        recipes = []
        for dtype, params in itertools.product(subject.dtypes or [None], cases):
            with suppress(Rejected):
                recipes.append(draw_recipe(subject, Replay({"dtype": dtype, **params} if dtype else params), Scope()))
        if mine := [
            each for each in distinct(recipes) if selection.shard.holds(subject.name, check.name, each.case.id)
        ]:
            yield mine


def _program_chunks(programs: Programs, check: Check, selection: Selection) -> Iterator[Chunk]:
    if selection.case is not None:
        cases = [check.recipe(programs, selection.case).case.id]
    else:
        # By a checksum, so that every shard gets its share.
        indices = (each for each in selection.programs if not zlib.crc32(f"{each}".encode()) % check.spec.one_in)
        cases = [programs.case_for(index, selection.avoided).id for index in indices]
    yield from [Chunk(programs.name, check.name, tuple(cases))] * bool(cases)


def plan_chunks(context: WorkerContext, request: Plan) -> Iterator[Chunk | Result]:
    op, check = context.ops[request.op], load_check(request.check)
    if isinstance(op, Programs):
        yield from () if _obstacle(context, check) else _program_chunks(op, check, request.selection)
        return
    if check.spec.for_models and isinstance(op, Subject) and (op.space.task.has_candidate or _obstacle(context, check)):
        return
    if check.spec.backward and isinstance(op, Subject) and not op.owes_gradients:
        return
    if cause := _obstacle(context, check):
        blank = Result(op=op.name, case="", check=check.name, backend=context.setup.backend, dtype="", status="skipped")
        yield blank.concluding("skipped", cause)
        return
    context.planned.clear()
    with timed(_log, "planning %s, %s", op.name, check.name):
        if isinstance(op, Subject):
            planned = _subject_chunks(op, check, request.selection, context.backend)
        else:
            planned = chunks(op, check, request, context.backend, context.setup.seed)
        for recipes in planned:
            context.planned.update({(op.name, check.name, recipe.case.id): recipe for recipe in recipes})
            yield Chunk(op.name, check.name, tuple(recipe.case.id for recipe in recipes))


def _obstacle(context: WorkerContext, check: Check) -> Cause | None:
    """Why the check cannot be done here at all."""
    for need in check.needs:
        if need not in context.backend.capabilities:
            return _LACKS_CAPABILITY.of(lack=LACKING[need])
    return _NO_OTHER_SPELLINGS if check.about_torch_itself and context.impl is not None else None
