"""Narrowing a model's failure to a few of its operators. Each part is compiled and judged by the check that failed."""

import pickle
import time
from collections.abc import Iterator, Sequence

from opwright.checks._check import Check
from opwright.checks._models import located_graph
from opwright.checks._trial import Trial
from opwright.core.reducer import reductions
from opwright.core.result import Result
from opwright.execution.executor import Executor
from opwright.graph.edits import Edit, Keep
from opwright.graph.nodes import Graph
from opwright.graph.patterns import Pattern, form_of, occurrences
from opwright.repro.culprit import culprit_of
from opwright.repro.graph_passes import POLISHING, Reduced, cone
from opwright.worker.attempts import Attempt, attempt
from opwright.worker.context import WorkerContext
from opwright.worker.messages import Shrink, ShrinkStep

#: A part must be wrong by this many times the bound, or nearly as much as the whole is.
_CLEARLY_WRONG = 3.0
#: Shapes and values get this many seconds, or as long as the nodes took.
_POLISHING_SECONDS = 20.0


def whole_graph(context: WorkerContext, check: Check, failure: Result) -> Graph | None:
    """The failing case as a graph, if it is a model's and can be recorded."""
    if not context.setup.source.is_model(failure.op):
        return None
    sample = context.source.sample(check.recipe(context.source.ops[failure.op], failure.case))
    return located_graph(Trial(sample, Executor(context.backend, None)))


def edits_in(step: bytes | None) -> tuple[Edit, ...] | None:
    """Those of a step, unless it is one that shrinks the model's inputs instead."""
    return found if step and isinstance((found := pickle.loads(step))[0], Keep) else None


def edited(graph: Graph, edits: Sequence[Edit]) -> Reduced:
    for edit in edits:
        graph = edit.apply(graph)
    return Reduced(graph, tuple(edits))


def _without(graph: Graph, known: Sequence[Pattern]) -> Keep:
    """Every node that has an effect, except those of known faults."""
    faulty = {position for pattern in known for found in occurrences(graph, pattern) for position in found}
    return Keep(tuple(sorted(set(cone(graph, [*graph.outputs, *graph.leaves])) - faulty)))


def least_error_of(failure: Result) -> float:
    return min(_CLEARLY_WRONG, (failure.judging.nearness or 0) * 0.9)


def attempt_part(context: WorkerContext, check: Check, failure: Result, part: Graph) -> Attempt:
    context.compiler.clear()
    return attempt(context, check, context.source.part_sample(failure.op, check, part))


def narrow(context: WorkerContext, check: Check, request: Shrink, whole: Graph) -> Iterator[ShrinkStep]:
    """It yields nothing if the graph does not fail as the model does."""
    failure, tried, started = request.failure, set(request.tried), time.monotonic()
    least_error = least_error_of(failure)

    def step(part: Reduced, *, still_fails: bool) -> ShrinkStep:
        return ShrinkStep(pickle.dumps(part.edits), part.digest, still_fails, culprit_of(part.graph))

    def still_fails(part: Reduced) -> bool:
        if part.digest in tried:
            return False
        context.require_device()
        tried.add(part.digest)
        context.send(step(part, still_fails=False))
        outcome = attempt_part(context, check, failure, part.graph)
        return outcome.is_same_fault(failure) and (outcome.verdict.nearness or least_error) >= least_error

    if edits := edits_in(request.start):
        best = edited(whole, edits)
    elif start := next(filter(still_fails, Reduced(whole).edited([_without(whole, request.known)])), None):
        yield step(best := start, still_fails=True)
    else:
        return
    cutting = context.source.cutting_passes(request.forms)
    for passes in (cutting, POLISHING):
        if form_of(best.graph) in request.forms:
            return
        spent = time.monotonic() - started
        seconds = min(request.seconds - spent, request.seconds if passes is cutting else max(_POLISHING_SECONDS, spent))
        for best in reductions(best, passes, still_fails, seconds):  # noqa: B020
            yield step(best, still_fails=True)
            if form_of(best.graph) in request.forms:
                return
