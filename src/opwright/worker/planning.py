"""Asking the source for the chunks of one operator and check."""

import logging
from collections.abc import Iterator

from opwright.checks._check import load_check
from opwright.core.result import Result
from opwright.core.settings import Chunk
from opwright.core.timing import timed
from opwright.worker.context import WorkerContext
from opwright.worker.messages import Plan

_log = logging.getLogger(__name__)


def plan_chunks(context: WorkerContext, request: Plan) -> Iterator[Chunk | Result]:
    source, check = context.source, load_check(request.check)
    op = source.ops[request.op]
    if not source.applies(op, check):
        return
    if cause := source.obstacle(check):
        yield context.blank(op.name, check.name).concluding("skipped", cause)
        return
    context.planned.clear()
    with timed(_log, "planning %s, %s", op.name, check.name):
        for planned in source.plan(op, check, request.selection, request.spare):
            context.planned.update({(op.name, check.name, case): recipe for case, recipe in planned.items()})
            yield Chunk(op.name, check.name, tuple(planned))
