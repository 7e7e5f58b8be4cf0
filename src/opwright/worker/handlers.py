"""The handler of each type of request."""

from collections.abc import Callable, Iterable
from typing import Any

from opwright.worker import batches, blaming, cases, failures, messages, operators, planning
from opwright.worker.context import WorkerContext
from opwright.worker.messages import Reply, Request

_HANDLERS: dict[type, Callable[[Any, Any], Iterable[Any]]] = {
    messages.Describe: operators.describe,
    messages.ListOps: operators.list_ops,
    messages.TakeInventory: operators.take_inventory,
    messages.DeclaredDtypes: operators.list_declared_dtypes,
    messages.FindTypos: operators.find_typos,
    messages.DispatchedOverloads: operators.list_dispatched,
    messages.CoreOverloads: operators.list_core_overloads,
    messages.RecordModel: operators.record_model,
    messages.Plan: planning.plan_chunks,
    messages.RunCases: cases.run_cases,
    messages.CompileTogether: batches.compile_together,
    messages.RunOracle: batches.run_oracle,
    messages.BlankResult: cases.blank_result,
    messages.Shrink: failures.shrink,
    messages.FindBlame: blaming.find_blame,
    messages.WriteRepro: failures.write_repro,
    messages.RunScript: lambda _, request: failures.run_script(request),
}


def handle(context: WorkerContext | None, request: Request[Reply]) -> Iterable[Reply]:
    """Only `RunScript` goes to a worker that has no context."""
    if context is not None:
        context.reset_state()
    return _HANDLERS[type(request)](context, request)
