"""`dtypes`: whether each dtype runs on every path. These are probes, which the runner sums up for each dtype."""

from opwright.checks._check import Check
from opwright.checks._trial import Settled, Trial
from opwright.core.verdict import PASS, Verdict
from opwright.inputs.choices import Scope


def run(trial: Trial) -> Verdict:
    try:
        program = trial.program
    except Settled as eager:
        if eager.verdict.status != "skipped" or trial.backend.compiles:
            raise
        # A device or a kernel may support more than eager CPU does.
        trial.run(trial.raw_program, trial.sample.fresh())
        return Verdict("inconclusive", "it runs, but eager CPU has no answer to compare with")
    trial.run(program, trial.sample.fresh())
    return PASS


CHECK = Check(
    "dtypes",
    run,
    budget=(4, 12, 80),
    scope=Scope(values=("normal",), layouts=("contiguous",), max_size=300),
    first=(("rank",),),
    programs=(2, 4, 12),
    each_dtype=True,
)
