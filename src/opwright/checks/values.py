"""`values`: the answer is right."""

import torch

from opwright.checks._check import Check
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.verdict import PASS, Verdict

_NARROW = (torch.float32, torch.float16, torch.bfloat16, torch.complex64)


def _compared_with_itself(trial: Trial) -> bool:
    """Without a reference the truth is eager on contiguous float64 inputs, which may be this very call."""
    op = trial.op
    if not trial.baseline.is_under_test or op.numpy or op.reference or trial.judge.self_sufficient:
        return False
    return all(spec.layout == "contiguous" and spec.dtype not in _NARROW for spec in trial.recipe.tensors)


def run(trial: Trial) -> Verdict:
    if trial.op.unmet_requirement:
        return Verdict("skipped", Cause("unmet_requirement", "{reason}").of(reason=trial.op.unmet_requirement))
    verdict = trial.verdict(trial.run(trial.program, trial.sample.fresh()).outputs)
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
