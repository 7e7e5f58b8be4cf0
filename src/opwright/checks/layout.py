"""`layout`: the answer depends neither on the inputs' strides nor on an element's position in the tensor."""

from dataclasses import replace

import numpy as np
import torch

from opwright.checks._agreement import agree
from opwright.checks._baseline import needing_eager
from opwright.checks._check import Check
from opwright.checks._trial import Trial
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import Verdict, not_applicable
from opwright.execution.executor import Tensors
from opwright.inputs.choices import Scope
from opwright.inputs.recipe import Recipe
from opwright.inputs.sample import Sample
from opwright.judge.arrays import to_array


def _row_length(recipe: Recipe) -> int:
    return max((spec.extent(-1) for spec in recipe.tensors), default=0)


def ways(recipe: Recipe) -> list[str]:
    if recipe.empty:
        return []
    if any(spec.layout != "contiguous" for spec in recipe.tensors):
        return ["strides"]
    length = _row_length(recipe)
    aligned = all(spec.extent(-1) in (1, length) and not spec.is_index_or_mask for spec in recipe.tensors)
    return ["position"] if length > 2 and aligned and not recipe.mutated else []


def _shift(trial: Trial) -> int:
    """Moves the largest element, or a NaN, between the vector body and the tail."""
    length = _row_length(trial.recipe)
    longest = next(spec for spec in trial.recipe.tensors if spec.extent(-1) == length)
    column = int(np.abs(to_array(trial.sample.values[longest.name])).argmax()) % length
    return length - 1 - column if column < length - 3 else length // 2


def _rotated(sample: Sample, shift: int) -> Sample:
    """It is made on the host, because the backend may lack `roll`, and that is no fault of the operator."""
    return replace(sample, values={name: t.roll(shift, -1) if t.ndim else t for name, t in sample.values.items()})


def _position(trial: Trial) -> Verdict:
    length = _row_length(trial.recipe)
    if trial.judge.random or any(out.shape[-1:] != (length,) for out in trial.baseline.outputs):
        return not_applicable("its outputs are random, or do not line up with its inputs")
    shift = _shift(trial)
    rotated = _rotated(trial.sample, shift)

    def rotated_back(outputs: Tensors) -> list[torch.Tensor]:
        return [out.roll(-shift, -1) if out.ndim else out for out in outputs]

    if not trial.judge.pointwise:
        with needing_eager("take these inputs rotated"):
            by_eager = rotated_back(trial.baseline.run(trial.program, rotated.fresh()))
        if trial.verdict(by_eager).status != "pass":
            return not_applicable("the right answer depends on the elements' positions")
    plain = trial.run_plain()
    moved = rotated_back(trial.run(trial.program, rotated.fresh()).outputs)
    verdict = agree(trial, plain, moved, "when elements change position")
    if verdict.mismatch is None:
        return verdict
    helpers = f"out = [t.cpu().roll({-shift}, -1) for t in out]\n{verdict.mismatch.helpers}"
    detail = f"{verdict.detail}, with each row rotated by {shift} before the call and back after it"
    return replace(verdict, detail=detail, mismatch=replace(verdict.mismatch, helpers=helpers))


def run(trial: Trial) -> Verdict:
    if trial.recipe.via == "position":
        return _position(trial)
    plain = trial.run_plain(contiguous=True)
    return agree(trial, plain, trial.run(trial.program, trial.sample.fresh()).outputs, "when the strides change")


SPEC = CheckSpec("layout", order=20, item_per_dtype=True)
CHECK = Check(
    SPEC,
    run,
    budget=(14, 130, 2000),
    scope=Scope(max_size=5000),
    ways=ways,
    crosses=(("contiguous", "float32", "values", "edge"), ("layout", "edge")),
    compiles_negative_views=True,
)
