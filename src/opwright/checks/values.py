"""`values`: the answer is right."""

from dataclasses import replace

import torch

from opwright._torch import tree_leaves
from opwright.checks._agreement import explained
from opwright.checks._check import Check
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import PASS, EarlyVerdict, Verdict, differs, first_problem, not_applicable
from opwright.execution.backend_executor import WRONG_DEVICE
from opwright.execution.executor import Outcome, Tensors
from opwright.execution.gpus import simulated_gpu_of
from opwright.inputs.sample import make_sample
from opwright.inputs.variations import Variation
from opwright.judge.arrays import identical
from opwright.judge.base import Leading

_TWO_THREADS = "on two threads"
#: Elements in the largest tensor. ATen splits an elementwise kernel from the second on, and others much sooner.
_MAYBE_PARALLEL, _SURELY_PARALLEL = 1024, 32768
_NARROW = (torch.float32, torch.float16, torch.bfloat16, torch.complex64)


def _compared_with_itself(trial: Trial) -> bool:
    """Without a reference the truth is eager on contiguous float64 inputs, which may be this very call."""
    op = trial.op
    if not trial.baseline.is_under_test or op.numpy or op.reference or trial.judge.self_sufficient:
        return False
    specs = trial.recipe.tensors
    is_widest = trial.executor.narrow_truth or all(spec.dtype not in _NARROW for spec in specs)
    return is_widest and all(spec.layout == "contiguous" for spec in specs)


def _on_inputs_device(trial: Trial, outcome: Outcome) -> Verdict:
    """Where eager answers with a tensor, that is on its inputs' device. Only numbers are wrapped on the host."""
    if trial.backend.device == "cpu":
        return PASS
    names_device = any(isinstance(leaf, torch.device) or leaf == "cpu" for leaf in trial.recipe.call.leaves())
    # Other backends may bring their results back by themselves.
    if not outcome.placed or names_device or not trial.backend.capabilities & {"eager", "views"}:
        return PASS
    leaves = [leaf for leaf in tree_leaves(trial.baseline.result) if leaf is not None]
    # An operator's bookkeeping outputs, such as a seed, may be on the host.
    leaves, expected = leaves[:1] if isinstance(trial.judge, Leading) else leaves, outcome.placed[0].device.type
    for k, (leaf, output) in enumerate(zip(leaves, outcome.raw, strict=False)):
        if isinstance(leaf, torch.Tensor) and output.device.type != expected:
            return differs(WRONG_DEVICE, f"out[{k}].device.type", output.device.type, expected)
    return PASS


def _is_long(trial: Trial) -> bool:
    """Whether a CPU kernel may split the call between threads. Compiling again is worth it only if one surely does."""
    if trial.backend.device != "cpu" or trial.backend.accelerators:
        return False
    size = max((tensor.numel() for tensor in (*trial.sample.values.values(), *trial.baseline.outputs)), default=0)
    return size >= (_SURELY_PARALLEL if trial.backend.compiles else _MAYBE_PARALLEL)


def _on_two_threads(trial: Trial, on_one: Tensors) -> Verdict:
    try:
        outputs = trial.run(replace(trial.program, threads=2), trial.sample.fresh()).outputs
    except EarlyVerdict as raised:
        return replace(raised.verdict, cause=raised.verdict.cause.under(_TWO_THREADS))
    if len(outputs) == len(on_one) and all(map(identical, outputs, on_one)):
        return PASS
    return explained(trial.verdict(outputs), _TWO_THREADS)


def _after_promotion(trial: Trial, outputs: Tensors) -> Verdict:
    """PyTorch leaves open whether an operand is first converted to the common dtype, which may round it."""
    values = trial.sample.values
    common = torch.result_type(*values.values())
    converted = {name: each.to(common).to(each.dtype) for name, each in values.items()}
    return Trial(make_sample(trial.recipe, trial.sample.seed, converted), trial.executor).verdict(outputs)


def _is_simulated(trial: Trial) -> bool:
    use = trial.executor.kernel_use
    return bool(simulated_gpu_of(trial.backend.device) and (trial.backend.compiles or use))


def run(trial: Trial) -> Verdict:
    if trial.op.unmet_requirement:
        return Verdict("skipped", Cause("unmet_requirement", "{reason}").of(reason=trial.op.unmet_requirement))
    if trial.recipe.edge == "constant" and _is_simulated(trial):
        return not_applicable("so many elements are too many to simulate")
    try:
        outcome = trial.run(trial.program, trial.sample.fresh())
    except EarlyVerdict as raised:
        if trial.recipe.has_rare_dtype and raised.verdict.status in ("error", "unsupported"):
            return not_applicable("nothing has to take this dtype, and only a wrong answer in it is a failure")
        raise
    if (placement := _on_inputs_device(trial, outcome)).failed:
        return placement
    shares: list[float] = []
    verdict = trial.judge.verdict(replace(trial.oracle, shares=shares), outcome.outputs)
    if verdict.failed and trial.recipe.edge == "promoted":
        converted = _after_promotion(trial, outcome.outputs)
        verdict = verdict if converted.failed else converted
    if not verdict.failed and _is_long(trial):
        verdict = first_problem([verdict, _on_two_threads(trial, outcome.outputs)])
    if verdict is PASS and _compared_with_itself(trial):
        return Verdict("skipped", Cause("no_reference", "there is no reference, and no wider dtype to compare with"))
    return replace(verdict, nearness=max(shares)) if verdict is PASS and shares else verdict


_VARIED: tuple[Variation, ...] = (
    "mixed", "scalars", "nan", "specials", "equal", "multiples", "skewed", "coinciding", "defaults", "dtypes",
    "promoted", "rare",
)  # fmt: skip
SPEC = CheckSpec("values", order=10, cost=1, item_per_dtype=True, plain_call=True)
CHECK = Check(
    SPEC,
    run,
    budget=(70, 900, 12000),
    crosses=(
        ("float32", "values", "ragged"),
        # Long sums of one sign are what overflow or stall a narrow accumulator.
        ("dtype", "one_sign", "long", "defaults"),
        ("dtype", "values", "ragged"),
        ("float32", "values", "length"),
    ),
    varied=_VARIED,
    varied_budget=(16, 200, 2400),
    programs=(16, 96, 400),
)
