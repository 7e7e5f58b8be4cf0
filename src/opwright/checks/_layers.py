"""Comparing two models layer by layer: to name the first that differs, and to judge one that is quantized."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from opwright._torch.onnx import reusing_onnx_registry
from opwright.checks._models import Models, as_reference, build_models, in_eager, subject_of
from opwright.checks._trial import Trial
from opwright.core.errors import describe
from opwright.core.heartbeat import untimed
from opwright.core.result import LayerError
from opwright.execution.process_state import undoing_changes
from opwright.graph.nodes import Graph
from opwright.graph.origins import Locator
from opwright.graph.recording import record
from opwright.judge.widening import can_widen
from opwright.layers.blaming import Blame, blame, errors_by_layer
from opwright.layers.causes import Causes
from opwright.layers.measuring import Measurement
from opwright.layers.reference import Reference
from opwright.layers.tracing import GraphTrace, Trace
from opwright.subjects.files.binding import inputs_of
from opwright.subjects.files.model_file import ModelFile
from opwright.subjects.slots import with_leaves
from opwright.subjects.structure import flatten


class Incomparable(Exception):
    """Its text says why there are no layers to compare."""


class Layered:
    def __init__(self, trial: Trial, models: Models) -> None:
        self._trial, self._models, self._task = trial, models, subject_of(trial).space.task
        self._file = models.candidate if isinstance(models.candidate, ModelFile) else None
        self._candidate = self._file.contents.model if self._file else models.candidate

    def _graph(self, model: object, *, is_reference: bool) -> Graph:
        models = self._models
        function = as_reference(models, models.program) if is_reference else in_eager(models.program)
        with (
            self._task.on_cpu() if is_reference else self._task.as_candidate("cpu"),
            undoing_changes(),
            torch.no_grad(),
        ):
            torch.manual_seed(0)
            graph, _ = record(function, self._trial.sample.fresh(), Locator(model), keeps_composites=False)
        if not can_widen(graph):
            raise Incomparable(graph.gap or "it has operators that cannot be run in float64")
        return graph

    def _trace(self) -> Trace:
        is_module = self._file is None or isinstance(self._candidate, torch.nn.Module)
        if is_module and self._models.stored_as != torch.int8:
            return GraphTrace(self._graph(self._candidate, is_reference=False))
        from opwright.layers.onnx_tracing import OnnxTrace

        probe = subject_of(self._trial).space.probe
        given = dict(zip(probe.tensors, self._trial.sample.fresh(), strict=True))
        if self._file:
            return OnnxTrace(self._candidate, self._file.contents.path.parent, [given[k] for k in self._file.positions])
        # The export of a model from `opwright.quant` spells out its grids.
        call = with_leaves(probe.call, {k: each.contiguous() for k, each in given.items()})
        with untimed(), reusing_onnx_registry():
            program: Any = torch.onnx.export(
                self._candidate, call.args, kwargs=dict(call.kwargs), dynamo=True, verbose=False
            )
        return OnnxTrace(program.model_proto, Path.cwd(), list(given.values()))

    @cached_property
    def measurement(self) -> Measurement:
        reference = Reference(self._graph(self._models.reference, is_reference=True), self._models.stored_as)
        if len({each.module for each in reference.layers}) < 2:
            raise Incomparable("the reference is one layer")
        return Measurement(reference, self._trace())

    def blame(self) -> Blame | None:
        # Measuring comes first, since it runs the file.
        measurement = self.measurement
        if self._file:
            self._file.reset()
        models, probe = self._models, subject_of(self._trial).space.probe
        names = {port.path: port.name for port in inputs_of(models.reference, probe.call)}
        paths = {id(each): path for path, each in flatten((probe.call.args, probe.call.kwargs)).items()}
        inputs = [names.get(paths.get(id(probe.leaves[k]), ""), f"x{k}") for k in probe.tensors]
        return blame(measurement, Causes(measurement, models.reference, self._candidate, models.stored_as), inputs)


def first_difference(trial: Trial) -> tuple[Blame, Sequence[LayerError]] | str:
    """For a case with wrong values. Where no layer can be named, it gives the reason if one is worth telling."""
    task = subject_of(trial).space.task
    if not task.has_candidate or task.kernel_use.has_kernel or not (task.candidate_is_module or task.is_shipped):
        return ""
    try:
        layered = Layered(trial, build_models(trial, copy_state=True, device="cpu"))
        found = layered.blame()
    except Exception as error:
        reason = str(error) if isinstance(error, Incomparable) else describe(error, 120)
        return f"its layers could not be compared: {reason}" if task.is_shipped else ""
    if found is None:
        return "no one layer is past its bound" if task.is_shipped else ""
    return found, errors_by_layer(layered.measurement)
