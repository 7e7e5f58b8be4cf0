"""`dtypes`: whether each dtype runs on every path. These are probes, which the runner sums up for each dtype."""

from functools import lru_cache

from opwright.checks import values
from opwright.checks._check import Check
from opwright.checks._trial import Trial
from opwright.core.cause import Cause
from opwright.core.check_spec import CheckSpec
from opwright.core.names import dtype_label
from opwright.core.verdict import PASS, EarlyVerdict, Verdict
from opwright.inputs.choices import Scope
from opwright.inputs.declared import declared_dtypes

_declared_dtypes = lru_cache(maxsize=1)(declared_dtypes)


def run(trial: Trial) -> Verdict:
    try:
        program = trial.program
    except EarlyVerdict as eager:
        if eager.verdict.status != "skipped" or trial.backend.compiles:
            raise
        # A device or a kernel may support more than eager CPU does.
        trial.run(trial.programs.discarded_call(), trial.sample.fresh())
        return Verdict("inconclusive", Cause("no_baseline", "it runs, but eager CPU has no answer to compare with"))
    trial.run(program, trial.sample.fresh())
    return PASS


def run_and_judge(trial: Trial) -> Verdict:
    """Only declared dtypes are judged, because the reference and the input constraints were written for those."""
    verdict = run(trial)
    if verdict is PASS and dtype_label(trial.recipe.dtype) in _declared_dtypes(trial.op):
        judged = values.run(trial)
        return judged if judged.failed else PASS
    return verdict


SPEC = CheckSpec("dtypes", order=30, cost=1, per_dtype=True)
CHECK = Check(
    SPEC,
    run,
    budget=(4, 12, 80),
    scope=Scope(values=("normal",), layouts=("contiguous",), max_size=300),
    first=(("rank",),),
    programs=(2, 4, 12),
    run_and_judge=run_and_judge,
)
