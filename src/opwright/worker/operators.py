"""Handlers that answer questions about the loaded operators."""

import importlib.metadata
import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import torch

from opwright import __version__
from opwright._torch import core_aten_overloads
from opwright.core.errors import UsageError, unknown
from opwright.core.names import DTYPES, op_name
from opwright.core.opinfo import OpInfo
from opwright.core.query import Query, Term
from opwright.core.result import Inventory
from opwright.core.settings import Description, Selection
from opwright.execution.gpus import simulated_gpu_of
from opwright.inputs.declared import declared_dtypes, parameter_names
from opwright.worker import messages
from opwright.worker.context import WorkerContext
from opwright.worker.dispatched import dispatched_by
from opwright.worker.spelling import misspelt_terms


def _selects(context: WorkerContext, query: Query, name: str) -> bool:
    return query.op == name if name in context.source.aliases else query.matches_op(name)


def _matching(context: WorkerContext, query: Query) -> list[OpInfo]:
    return [context.source.ops[name] for name in context.source.ops if _selects(context, query, name)]


def _validate(context: WorkerContext, query: Query) -> None:
    matched = _matching(context, query)
    if not matched:
        raise unknown("operator", query.op, context.source.ops)
    known = set().union(*map(parameter_names, matched)) if query.terms else set()
    for term in query.terms:
        if term.name not in known:
            raise unknown(f"parameter of {query.op}", term.name, known)


def _selected(context: WorkerContext, selection: Selection) -> list[str]:
    for query in selection.queries:
        _validate(context, query)
    names = [name for name in context.source.ops if any(_selects(context, query, name) for query in selection.queries)]
    names = names or [name for name in context.source.ops if name not in context.source.optional]
    if len(names) != 1 and (context.source.impl is not None or selection.case is not None):
        flag = "--impl stands in for" if context.source.impl is not None else "--case belongs to"
        raise UsageError(f"{flag} exactly one operator, and {len(names)} are selected")
    return names


def _dtypes_in_order(op: OpInfo) -> list[str]:
    return list(filter(declared_dtypes(op).__contains__, DTYPES))


def describe(context: WorkerContext, request: messages.Describe) -> Iterator[Description]:
    names, backend = _selected(context, request.selection), context.backend
    builtin = frozenset(filter(context.source.is_torchs_own, names))
    versions = {"opwright": __version__, "python": platform.python_version(), "torch": str(torch.__version__)}
    versions |= {name: importlib.metadata.version(name) for name in ("numpy", "scipy", *backend.packages)}
    machine = {
        "platform": platform.system().lower(),
        "machine": platform.machine().lower(),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "cores": str(os.cpu_count()),
        **backend.describe(),
    }
    if simulated_gpu_of(backend.device):
        machine["simulated"] = context.setup.gpu
    yield Description(
        tuple(names),
        tuple(context.source.ops),
        builtin,
        context.setup.backend,
        backend.compiles,
        versions,
        machine,
        backend.accelerators,
    )


def list_ops(context: WorkerContext, request: messages.ListOps) -> Iterator[messages.ListedOp]:
    for name in sorted(_selected(context, request.selection) if request.selection.queries else context.source.ops):
        op = context.source.ops[name]
        yield messages.ListedOp(name, _dtypes_in_order(op), bool(op.numpy or op.reference))


def take_inventory(context: WorkerContext, request: messages.TakeInventory) -> Iterator[Inventory]:
    selected: dict[str, list[str]] = {name: [] for name in _selected(context, request.selection)}
    for name in selected:
        # A broken declaration is reported when its cases are planned.
        with suppress(UsageError):
            selected[name] = _dtypes_in_order(context.source.ops[name])
    unselected = [name for name in context.source.ops if name not in selected and name not in context.source.aliases]
    has_aten = any(name.startswith("aten.") for name in selected)
    core = list(map(op_name, core_aten_overloads())) if has_aten else []
    yield Inventory(selected=selected, unselected=unselected, core_aten=core)


def list_declared_dtypes(context: WorkerContext, request: messages.DeclaredDtypes) -> Iterable[str]:
    return _dtypes_in_order(context.source.ops[request.op])


def find_typos(context: WorkerContext, request: messages.FindTypos) -> Iterable[tuple[Term, str]]:
    return misspelt_terms(request.query, _matching(context, request.query))


def list_dispatched(context: WorkerContext, request: messages.DispatchedOverloads) -> Iterable[str]:
    return dispatched_by(context.source.ops[request.op])


def list_core_overloads(context: WorkerContext, request: messages.CoreOverloads) -> Iterable[str]:
    return core_aten_overloads()


def record_model(context: WorkerContext, request: messages.RecordModel) -> Iterator[Path]:
    from opwright.catalog.models import save_recording

    save_recording(request.model, request.backward, request.file)
    yield request.file
