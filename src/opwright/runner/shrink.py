"""Shrinking a failure's shapes, arguments, layouts and values for as long as it fails in the same way."""

from __future__ import annotations

import hashlib
import pickle
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from opwright.checks import BY_NAME
from opwright.checks._check import Check
from opwright.core.case import VIA, Case, default_label
from opwright.core.errors import UsageError
from opwright.core.opinfo import OpInfo
from opwright.core.result import Result
from opwright.inputs.choices import Choice, Rejected, Replay
from opwright.inputs.layouts import Shape
from opwright.inputs.recipe import Recipe, draw_recipe
from opwright.inputs.sample import Sample, make_sample
from opwright.inputs.shapes import parse_shape, shape_label
from opwright.inputs.spec import TensorSpec
from opwright.judge.arrays import to_array, to_tensor
from opwright.runner.planning import recipe_of, scope_of

if TYPE_CHECKING:
    from opwright.runner.session import Session


_EDGES = (1, 2, 3, 4, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 257, 1025, 2049)


def freeze(sample: Sample) -> bytes:
    """A sample as bytes, which the parent holds on to in case the worker is lost."""
    return pickle.dumps((sample.recipe.case.id, {name: to_array(values) for name, values in sample.values.items()}))


def thaw(op: OpInfo, check: Check, seed: int, case: str, frozen: bytes | None) -> Sample:
    case, arrays = pickle.loads(frozen) if frozen else (case, {})
    return make_sample(recipe_of(op, check, case), seed, {name: to_tensor(array) for name, array in arrays.items()})


def _smaller_extents(extent: int) -> list[int]:
    """Small ones first, then those at vector and tile edges, then a gentle step."""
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


@dataclass
class _Shrinker:
    check: Check
    best: Sample
    focus: Shape = ()

    def candidates(self) -> Iterator[Sample]:
        recipe = self.best.recipe
        for name in sorted(recipe.choices, key=lambda name: recipe.choices[name].axis.role not in ("shape", "length")):
            for label in _simpler_labels(recipe.choices[name]):
                yield from self._with(name, label)
        for spec in recipe.tensors:
            entangled = spec.build or spec.literal is not None or any(spec in other.uses for other in recipe.tensors)
            values = self.best.values[spec.name]
            for array in () if entangled or not spec.numel else _simpler_values(spec, values, self.focus):
                candidate = make_sample(recipe, self.best.seed, {**self.best.values, spec.name: to_tensor(array)})
                if _complexity(candidate.values[spec.name]) < _complexity(values):
                    yield candidate

    def _with(self, name: str, label: str) -> Iterator[Sample]:
        old = self.best.recipe
        params: Mapping[str, str] = {**old.case.params, name: label}
        try:
            recipe = draw_recipe(
                old.op, Replay(params, lenient=True), scope_of(self.check, Case(params)), self.check.ways
            )
            taken = recipe.choices[name].label if name in recipe.choices else default_label(name)
            if taken != label or recipe.case[VIA] != old.case[VIA] or _size(recipe) > _size(old):
                return
            for focus in (self.focus, None, ()):
                yield make_sample(recipe, self.best.seed, _carried(self.best, recipe, focus))
            yield make_sample(recipe, self.best.seed)
        except (Rejected, UsageError):
            return


def _size(recipe: Recipe) -> int:
    return sum(spec.numel for spec in recipe.tensors)


def shrink(
    session: Session, failure: Result, start: bytes | None, tried: set[bytes], seconds: float
) -> Iterator[tuple[str, bytes, bytes]]:
    """Yields ("trying", digest, sample) before each attempt, and ("better", ...) after one that fails alike.

    If an attempt ends the worker, the parent knows which it was, and asks a new worker to go on.
    """
    check, deadline = BY_NAME[failure.check], time.monotonic() + seconds
    shrinker = _Shrinker(check, thaw(session.ops[failure.op], check, session.setup.seed, failure.case, start))
    if failure.status not in ("crash", "timeout"):
        mismatch = session.attempt(check, shrinker.best)[1].mismatch
        shrinker.focus = mismatch.index if mismatch else ()
    improved = True
    while improved:
        improved = False
        for candidate in shrinker.candidates():
            if time.monotonic() > deadline:
                return
            frozen = freeze(candidate)
            digest = hashlib.blake2b(frozen, digest_size=8).digest()
            if digest in tried:
                continue
            tried.add(digest)
            yield "trying", digest, frozen
            _, verdict, _ = session.attempt(check, candidate)
            if (verdict.status, verdict.cause) == (failure.status, failure.cause):
                shrinker.best, shrinker.focus, improved = (
                    candidate,
                    verdict.mismatch.index if verdict.mismatch else (),
                    True,
                )
                yield "better", digest, frozen
                break
