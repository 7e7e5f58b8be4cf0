"""`values`: the answer is right."""

import torch

from opwright._torch import tree_leaves
from opwright.checks._check import Check
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import PASS, Verdict, differs
from opwright.execution.backend_executor import WRONG_DEVICE
from opwright.execution.executor import Outcome
from opwright.judge.base import Leading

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


def run(trial: Trial) -> Verdict:
    if trial.op.unmet_requirement:
        return Verdict("skipped", Cause("unmet_requirement", "{reason}").of(reason=trial.op.unmet_requirement))
    outcome = trial.run(trial.program, trial.sample.fresh())
    if (placement := _on_inputs_device(trial, outcome)).failed:
        return placement
    verdict = trial.verdict(outcome.outputs)
    if verdict is PASS and _compared_with_itself(trial):
        return Verdict("skipped", Cause("no_reference", "there is no reference, and no wider dtype to compare with"))
    return verdict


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
    programs=(16, 96, 400),
)
