"""Why a layer differs: a weight, an attribute, a grid, or else the computation."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch

from opwright.core.names import dtype_label
from opwright.graph.flow import outputs_reached
from opwright.graph.origins import TOP
from opwright.layers.dividing import Layer
from opwright.layers.measuring import Measured, Measurement
from opwright.layers.reference import relative_error
from opwright.layers.tracing import GraphTrace, numbers_in

_FEW_STEPS, _LARGEST_EPS = 16, 0.05


def _module(model: Any, path: str) -> torch.nn.Module | None:
    modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
    return modules.get("" if path == TOP else path)


def _state(module: torch.nn.Module | None) -> dict[str, torch.Tensor]:
    found = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)) if module else ()
    return {name: each.detach() for name, each in found if each.is_floating_point() and each.numel()}


def _attributes(module: torch.nn.Module | None) -> dict[str, Any]:
    found = vars(module).items() if module else ()
    return {
        name: each for name, each in found if isinstance(each, (int, float, str, tuple)) and not name.startswith("_")
    }


def _in_order(values: torch.Tensor) -> torch.Tensor:
    """Alike for a tensor and any rearrangement of it."""
    values = values.double()
    return torch.stack([values.abs().sum(), values.square().sum().sqrt(), values.max(), values.min(), values.sum()])


class Causes:
    def __init__(self, measurement: Measurement, reference: Any, candidate: Any, stored_as: torch.dtype | None) -> None:
        """`reference` and `candidate` are the models themselves."""
        self._measurement, self._reference, self._candidate, self._stored_as = (
            measurement,
            reference,
            candidate,
            stored_as,
        )
        is_half = stored_as is not None and stored_as.is_floating_point
        self._slack = torch.finfo(stored_as if stored_as and is_half else torch.float32).eps

    @cached_property
    def _constants(self) -> list[torch.Tensor]:
        return [each for _, each in self._measurement.trace.constants() if each.is_floating_point()]

    def _is_held(self, weight: torch.Tensor) -> bool:
        own = _in_order(weight)
        alike = (_in_order(each) for each in self._constants if each.numel() == weight.numel())
        return any(((each - own).abs() <= self._slack * own[[0, 1, 1, 1, 0]]).all() for each in alike)

    def _is_rearranged(self, weight: torch.Tensor, layer: Layer) -> bool:
        """A file may hold a matrix either way round, so the way in which it holds most of the others decides."""

        def ways(matrix: torch.Tensor) -> set[bool]:
            alike = [each for each in self._constants if each.shape in (matrix.shape, matrix.T.shape)]
            turns = ((each, is_turned) for each in alike for is_turned in (False, True))
            return {
                is_turned
                for each, is_turned in turns
                if each.shape == (own := matrix.T if is_turned else matrix).shape
                and relative_error(each[0], own[0]) <= self._slack
            }

        if weight.ndim > 2:
            alike = [each for each in self._constants if each.shape == weight.shape]
            return bool(alike) and all(relative_error(each, weight) > self._slack for each in alike)
        if weight.ndim != 2 or weight.shape[0] != weight.shape[1]:
            return False
        peers = (each for each in self._measurement.reference.layers if each.kind == layer.kind and each is not layer)
        others = [
            own for each in peers for own in _state(_module(self._reference, each.module)).values() if own.ndim == 2
        ][:6]
        usual = [way for each in others for way in ways(each)]
        return bool(usual) and len(set(usual)) == 1 and ways(weight) == {not usual[0]}

    def _of_state(self, layer: Layer, *, is_fused: bool) -> Iterator[str]:
        theirs = _state(_module(self._candidate, layer.module))
        for name, weight in _state(_module(self._reference, layer.module)).items():
            other = theirs.get(name)
            if other is not None and other.shape == weight.shape and relative_error(other, weight) > self._slack:
                is_turned = (
                    weight.ndim == 2
                    and weight.T.shape == weight.shape
                    and relative_error(other, weight.T) <= self._slack
                )
                how = "is transposed" if is_turned else f"is off by {relative_error(other, weight):.2%}"
                yield f"a weight: `{name}` {how if other.any() else 'is all zeros'}"
            elif other is None and not (is_fused or self._stored_as == torch.int8):
                if not self._is_held(weight) and weight.min() < weight.max():
                    yield f"a weight: the candidate holds none that equals `{name}`"
                elif self._is_rearranged(weight, layer):
                    yield f"a weight: `{name}` is transposed"

    def _of_attributes(self, layer: Layer) -> Iterator[str]:
        ours, theirs = (_module(each, layer.module) for each in (self._reference, self._candidate))
        if ours is None or type(ours) is not type(theirs):
            return
        others = _attributes(theirs)
        if not hasattr(ours, "running_mean"):
            # Most modules take no notice of it.
            del others["training"]
        for name, value in _attributes(ours).items():
            if others.get(name, value) != value:
                yield f"an attribute: `{name}` is {others[name]!r}, and the reference's is {value!r}"

    def _of_numbers(self, layer: Layer, measured: Measured) -> Iterator[str]:
        """Where there is no module of the same kind to ask, the arguments of the calls show an eps."""
        steps = self._measurement.trace.steps
        theirs = {
            number
            for key in measured.steps
            if key in steps
            for number in steps[key].numbers
            if 0 < number < _LARGEST_EPS
        }
        for name, value in _attributes(_module(self._reference, layer.module)).items():
            is_used = type(value) is float and any(value in numbers_in(node) for node in layer.nodes)
            if (
                is_used
                and value < _LARGEST_EPS
                and theirs
                and not any(math.isclose(value, each, rel_tol=1e-3) for each in theirs)
            ):
                yield f"an attribute: `{name}` is {min(theirs):.3g}, and the reference's is {value!r}"

    def of_layer(self, layer: Layer, measured: Measured | None, *, is_fused: bool) -> str:
        """Empty if nothing that it holds differs."""
        numbers = self._of_numbers(layer, measured) if measured else ()
        return next(
            (
                each
                for found in (self._of_attributes(layer), numbers, self._of_state(layer, is_fused=is_fused))
                for each in found
            ),
            "",
        )

    def of_values(self, measured: Measured | None) -> str:
        """What its result alone shows."""
        if measured is None:
            return ""
        if not measured.is_finite:
            return f"an overflow in {dtype_label(self._stored_as)}" if self._stored_as else "its result is not finite"
        steps = self._measurement.trace.steps
        if measured.grids and measured.error_if_scaled <= measured.bound and abs(measured.factor - 1) > measured.bound:
            scale = f"a scale: its result is {measured.factor:.3g} times the reference's"
        else:
            scale = ""
        for key, grid in ((key, grid) for key, grid in measured.grids.items() if key in steps):
            if grid.is_clipping:
                return f"a clipped range: {grid.at_end:.1%} of {key} is at the end of its grid"
            if grid.steps < _FEW_STEPS:
                return f"a scale: {key} uses only {grid.steps} steps of its grid"
        return scale or ("a scale or a weight, since its grids cannot explain this" if measured.grids else "")

    def unread_inputs(self, names: Sequence[str]) -> list[str]:
        """Those that the reference's answer depends on, and the candidate's does not."""
        ours, trace = self._measurement.reference.graph, self._measurement.trace
        if not isinstance(trace, GraphTrace):
            return []
        inputs = zip(names, ours.inputs, trace.graph.inputs, strict=False)
        return [
            name
            for name, own, other in inputs
            if outputs_reached(ours, [own]) and not outputs_reached(trace.graph, [other])
        ]
