"""Passes for the reducer that simplify one call: its shapes, its arguments and layouts, and its values."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from opwright.checks._check import Check
from opwright.core.case import VIA, Case
from opwright.core.errors import UsageError
from opwright.core.reducer import Pass
from opwright.inputs.choices import Choice, Rejected, Replay
from opwright.inputs.layouts import Shape
from opwright.inputs.recipe import Recipe, draw_recipe
from opwright.inputs.sample import Sample, make_sample
from opwright.inputs.shapes import parse_shape, shape_label
from opwright.inputs.spec import TensorSpec
from opwright.judge.arrays import to_array, to_tensor

#: New labels for some draws, by their names.
Labels = Mapping[str, str]

_EDGES = (1, 2, 3, 4, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 257, 1025, 2049)
_SIZE_ROLES = ("shape", "length")


def _smaller_extents(extent: int) -> list[int]:
    """Small ones first, then those at vector and tile edges, and last a step of one."""
    edges = (*_EDGES, extent // 2, extent * 3 // 4, extent - 1)
    return sorted({edge for edge in edges if 0 < edge < extent})


def _smaller_shapes(shape: Shape) -> Iterator[Shape]:
    yield from (shape[:dim] + shape[dim + 1 :] for dim in range(len(shape)))
    for dim, extent in enumerate(shape):
        yield from ((*shape[:dim], smaller, *shape[dim + 1 :]) for smaller in _smaller_extents(extent))


def _simpler_labels(choice: Choice) -> list[str]:
    axis = choice.axis
    if axis.role == "shape":
        return [shape_label(shape) for shape in _smaller_shapes(parse_shape(choice.label))]
    if axis.role == "length":
        return [str(extent) for extent in _smaller_extents(choice.value)]
    labels = [axis.label(key) for key in axis.options]
    if axis.role == "via":
        return []
    earlier = labels[: labels.index(choice.label)] if choice.label in labels else labels
    return earlier[:1] if axis.role in ("dtype", "values", "layout") else earlier[:2]


def _simpler_draws(sample: Sample, *, of_sizes: bool) -> Iterator[Labels]:
    for choice in sample.recipe.choices.values():
        if (choice.axis.role in _SIZE_ROLES) == of_sizes:
            yield from ({choice.axis.name: label} for label in _simpler_labels(choice))


def _crop(values: torch.Tensor, shape: Shape, focus: Shape | None) -> torch.Tensor | None:
    """The part of `values` that has the given shape: its start, or else its end or what ends at `focus`."""
    ends = [
        (at + 1 if focus and len(focus) == values.ndim else extent)
        for at, extent in zip(focus or values.shape, values.shape, strict=False)
    ]
    ends = list(values.shape) if len(ends) != values.ndim else ends
    for dropped in [None] if len(shape) == values.ndim else range(values.ndim):
        wanted = shape if dropped is None else (*shape[:dropped], 1, *shape[dropped:])
        if len(wanted) == values.ndim and all(new <= old for new, old in zip(wanted, values.shape, strict=True)):
            starts = [
                0 if focus is None else min(max(0, end - new), old - new)
                for end, new, old in zip(ends, wanted, values.shape, strict=True)
            ]
            return values[tuple(slice(start, start + new) for start, new in zip(starts, wanted, strict=True))].reshape(
                shape
            )
    return None


def _carried(old: Sample, new: Recipe, focus: Shape | None) -> dict[str, torch.Tensor]:
    """The old values that are still valid, cut to size. The rest are generated afresh."""
    before = {spec.name: spec for spec in old.recipe.tensors}
    carried = {}
    for spec in new.tensors:
        was = before.get(spec.name)
        if was is None or (was.domain, was.values, was.bound) != (spec.domain, spec.values, spec.bound):
            continue
        if (
            (spec.build and spec.bound is None)
            or spec.literal is not None
            or not torch.can_cast(was.dtype, spec.dtype)
            or spec.dtype.itemsize < was.dtype.itemsize
        ):
            continue
        if spec.bound is None or spec.shape == was.shape:
            cropped = _crop(old.values[spec.name], spec.shape, focus)
            if cropped is not None:
                carried[spec.name] = cropped
    return carried


def _simpler_values(spec: TensorSpec, values: torch.Tensor, focus: Shape) -> Iterator[np.ndarray]:
    """Each candidate stays within the tensor's domain, and is strictly simpler by `_complexity`."""
    array = to_array(values)
    flat = array.ravel()
    one = spec.domain.confine(np.ones(1, flat.dtype))[0] if flat.dtype.kind in "fi" else flat.dtype.type(1)
    with np.errstate(all="ignore"):
        at = (
            tuple(min(i, n - 1) for i, n in zip(focus[-array.ndim :], array.shape, strict=True))
            if 0 < array.ndim <= len(focus)
            else None
        )
        picks = [one, *([array[at]] if at is not None else []), flat[np.argmax(np.abs(flat))], flat[0], flat[-1]]
        yield from (np.full(array.shape, pick) for pick in picks)
        pieces = 2
        while pieces <= min(16, flat.size):
            for piece in np.array_split(np.arange(flat.size), pieces):
                simpler = flat.copy()
                simpler[piece] = one
                yield simpler.reshape(array.shape)
            pieces *= 2
        if flat.dtype.kind == "f" and flat.size <= 256:
            for digits in (1, 2, 3):
                rounded = np.array([float(f"{value:.{digits}g}") for value in flat])
                yield spec.domain.confine(rounded).reshape(array.shape)


def _complexity(values: torch.Tensor) -> tuple[int, int]:
    flat = to_array(values).ravel()
    return min(len(np.unique(flat)), 2) * flat.size + int((flat != 1).sum()), len(
        str([f"{v:.6g}" for v in flat[:256]]).replace("0", "")
    )


def _size(recipe: Recipe) -> int:
    return sum(spec.numel for spec in recipe.tensors)


@dataclass(frozen=True)
class SamplePasses:
    check: Check
    #: Gives the index of the worst element in the latest failure. The values around it are the likeliest to matter.
    focus: Callable[[], Shape]

    def in_order(self) -> list[Pass[Sample]]:
        return [self.smaller_sizes, self.plainer_arguments, self.plainer_values]

    def changes_of_program(self, sample: Sample) -> Iterator[Labels]:
        """For a backend that compiles, where each step costs a compile: all sizes at once first, then single draws."""
        choices, params = sample.recipe.choices.values(), sample.recipe.case.params
        sized = {each.axis.name: parse_shape(each.label) for each in choices if each.axis.role in _SIZE_ROLES}
        for most in (1, 2):
            capped = {name: shape_label(tuple(min(n, most) for n in shape)) for name, shape in sized.items()}
            if labels := {name: label for name, label in capped.items() if params.get(name) != label}:
                yield labels
        yield from _simpler_draws(sample, of_sizes=False)
        yield from _simpler_draws(sample, of_sizes=True)

    def smaller_sizes(self, sample: Sample) -> Iterator[Sample]:
        for labels in _simpler_draws(sample, of_sizes=True):
            yield from self.with_labels(sample, labels)

    def plainer_arguments(self, sample: Sample) -> Iterator[Sample]:
        """Every other draw: dtypes, layouts, kinds of values and the operator's own options."""
        for labels in _simpler_draws(sample, of_sizes=False):
            yield from self.with_labels(sample, labels)

    def plainer_values(self, sample: Sample) -> Iterator[Sample]:
        recipe = sample.recipe
        for spec in recipe.tensors:
            # Changing a tensor that was built to a constraint, or that another is built from, could break the call.
            constrained = spec.build or spec.literal is not None or any(spec in other.uses for other in recipe.tensors)
            values = sample.values[spec.name]
            for array in () if constrained or not spec.numel else _simpler_values(spec, values, self.focus()):
                candidate = make_sample(recipe, sample.seed, {**sample.values, spec.name: to_tensor(array)})
                if _complexity(candidate.values[spec.name]) < _complexity(values):
                    yield candidate

    def with_labels(self, sample: Sample, labels: Labels) -> Iterator[Sample]:
        """The call with some draws changed: first with parts of the old values, and then with new ones."""
        old = sample.recipe
        params: Mapping[str, str] = {**old.case.params, **labels}
        try:
            scope = self.check.scope_for(Case(params))
            recipe = draw_recipe(old.op, Replay(params, lenient=True), scope, self.check.ways)
            is_taken = recipe.case != old.case and all(recipe.case[name] == label for name, label in labels.items())
            if not is_taken or recipe.case[VIA] != old.case[VIA] or _size(recipe) > _size(old):
                return
            for focus in (self.focus(), None, ()):
                yield make_sample(recipe, sample.seed, _carried(sample, recipe, focus))
            yield make_sample(recipe, sample.seed)
        except (Rejected, UsageError):
            return
