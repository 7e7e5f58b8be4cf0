"""`autocast`: under autocast, the results have the dtypes of eager's policy and the right values, under vmap too."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from opwright._torch import is_builtin
from opwright.checks._agreement import explained
from opwright.checks._baseline import needing_eager
from opwright.checks._check import Check
from opwright.checks._transforms import under_transform
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import EarlyVerdict, Verdict, not_applicable
from opwright.execution.executor import Tensors
from opwright.execution.program import Program, tuple_of
from opwright.inputs.choices import Scope
from opwright.inputs.recipe import Recipe
from opwright.inputs.sample import make_sample
from opwright.judge.arrays import identical
from opwright.judge.base import same_form

_LOW = torch.bfloat16
_IGNORES_AUTOCAST = Cause("ignores_autocast", "it ignores autocast: use torch.library.register_autocast")


def ways(recipe: Recipe) -> list[str]:
    if recipe.empty or not any(spec.dtype.is_floating_point for spec in recipe.tensors):
        return []
    can_batch = not recipe.mutated and not any(spec.uses for spec in recipe.tensors)
    if not can_batch:
        return ["plain"]
    return ["plain", "vmap@first", "vmap@all"] if len(recipe.tensors) > 1 else ["plain", "vmap@first"]


def _under_autocast(trial: Trial, body: Sequence[str]) -> list[str]:
    return [f"with torch.autocast({trial.recipe.names[0]}.device.type, {_LOW}):", *(f"    {line}" for line in body)]


def _with_exact_inputs(trial: Trial) -> Trial:
    """Then it does not matter which inputs the policy casts."""
    free = [spec for spec in trial.recipe.tensors if spec.dtype.is_floating_point and not spec.build]
    given = {spec.name: trial.sample.values[spec.name].to(_LOW) for spec in free}
    return Trial(make_sample(trial.recipe, trial.sample.seed, given), trial.executor)


def _judged(trial: Trial, program: Program, expected: Tensors, outputs: Tensors, how: str) -> Verdict:
    """`expected` has the policy's dtypes."""
    oracle = replace(
        trial.oracle,
        eager=expected,
        run_eager=lambda tensors: trial.baseline.run(program, tensors),
        passes_through=_LOW,
    )
    return explained(trial.judge.verdict(oracle, outputs), how)


def _are_identical(first: Tensors, second: Tensors) -> bool:
    return all(map(identical, first, second))


def _plain(trial: Trial, program: Program) -> Verdict:
    if trial.backend.device != "cpu":
        return not_applicable("each device has an autocast policy of its own, and only the CPU's is known")
    if trial.baseline.is_under_test:
        expected = outputs = trial.run(program, trial.sample.fresh()).outputs
        if _are_identical(outputs, trial.baseline.outputs):
            return not_applicable("autocast changes nothing, so `values` judges this answer")
    else:
        with needing_eager("run this call under autocast"):
            expected = trial.baseline.run(program, trial.sample.fresh())
        outputs = trial.run(program, trial.sample.fresh()).outputs
    verdict = _judged(trial, program, expected, outputs, "under autocast")
    if not verdict.failed or trial.verdict(plain := trial.run_plain()).failed:
        return not_applicable("it is wrong without autocast too, which `values` reports") if verdict.failed else verdict
    if not is_builtin(trial.subject) and _are_identical(outputs, plain):
        return Verdict("unsupported", _IGNORES_AUTOCAST)
    # A script shows the latest run.
    trial.run(program, trial.sample.fresh())
    return verdict


def _batched(trial: Trial, *, autocast: bool) -> Program:
    """Maps the call over two copies of the batched tensors, and returns the second answer."""
    names = trial.recipe.names
    batched = names if trial.recipe.via == "vmap@all" else names[:1]
    dims = tuple_of(["0" if name in batched else "None" for name in names])
    inputs = ", ".join(f"torch.stack([{name}, {name}])" if name in batched else name for name in names)
    call = "return [out[1] for out in torch.vmap(f, in_dims=" + dims + ")(*inputs)]"
    return trial.program.wrapped(
        "batched", (), [f"inputs = [{inputs}]", *(_under_autocast(trial, [call]) if autocast else [call])]
    )


def _under_vmap(trial: Trial, program: Program) -> Verdict:
    if "eager" not in trial.backend.capabilities:
        return not_applicable("this backend does not run under vmap")
    try:
        without = trial.run(_batched(trial, autocast=False), trial.sample.fresh()).outputs
        expected = trial.run(program, trial.sample.fresh()).outputs
    except EarlyVerdict:
        return not_applicable("it raises without both vmap and autocast, which another case reports")
    outputs = trial.run(_batched(trial, autocast=True), trial.sample.fresh()).outputs
    if _are_identical(outputs, without) and not same_form(outputs, expected, trial.baseline.labels).failed:
        return not_applicable("autocast changes nothing, so `vmap` judges this answer")
    verdict = _judged(trial, program, expected, outputs, "under vmap and autocast")
    is_wrong_anyway = verdict.failed and trial.verdict(without).failed
    return not_applicable("it is wrong without autocast too, which `vmap` reports") if is_wrong_anyway else verdict


def run(trial: Trial) -> Verdict:
    if trial.judge.random or trial.baseline.returns_number or trial.op.unmet_requirement:
        return not_applicable("it is random, returns a Python number or lacks its reference")
    trial = _with_exact_inputs(trial)
    program = replace(trial.program, body=tuple(_under_autocast(trial, trial.program.body)))
    try:
        return (_plain if trial.recipe.via == "plain" else _under_vmap)(trial, program)
    except EarlyVerdict as raised:
        verdict = under_transform(trial, raised.verdict, traced=False)
        return replace(verdict, cause=verdict.cause.under("under autocast")) if verdict.status == "error" else verdict


SPEC = CheckSpec("autocast", order=115, cost=4, uses_transforms=True)
CHECK = Check(
    SPEC,
    run,
    budget=(3, 14, 300),
    scope=Scope(dtypes=(torch.float32, _LOW), values=("normal",), layouts=("contiguous",), max_size=300),
    ways=ways,
    first=(("via", "dtype"),),
    needs=("autocast",),
    programs=(2, 8, 48),
)
