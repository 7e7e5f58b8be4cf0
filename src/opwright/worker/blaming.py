"""Saying what a reduced program has in common with others: the compiler's stage that fails, and its family."""

from collections.abc import Iterator

from msgspec.structs import replace

from opwright.checks._check import load_check
from opwright.core.backend import Blame
from opwright.core.cause import kind_of_fault
from opwright.core.reducer import reductions
from opwright.core.result import Culprit
from opwright.repro.culprit import culprit_of
from opwright.repro.generalising import GENERALISING, family_of
from opwright.repro.graph_passes import Reduced
from opwright.worker.attempts import Attempt
from opwright.worker.context import WorkerContext
from opwright.worker.messages import FindBlame
from opwright.worker.narrowing import attempt_part, edited, edits_in, least_error_of, whole_graph


def find_blame(context: WorkerContext, request: FindBlame) -> Iterator[Culprit]:
    """Each reply says more than the one before, since any of these runs may end the worker."""
    failure, check = request.failure, load_check(request.failure.check)
    whole, edits = whole_graph(context, check, failure), edits_in(request.sample)
    if whole is None or edits is None:
        return
    part = edited(whole, edits)
    culprit = culprit_of(part.graph)

    def run(candidate: Reduced) -> Attempt:
        return attempt_part(context, check, failure, candidate.graph)

    def is_cured() -> bool:
        status = run(part).verdict.status
        # What was compiled with a stage off must not serve a later request.
        context.compiler.clear()
        return status in ("pass", "inconclusive", "fallback")

    alike = [each for each in request.known if each.operators == culprit.operators]
    blame = context.backend.blame(is_cured, [Blame(each.stage, each.rewrite) for each in alike if each.stage])
    if blame:
        culprit = replace(culprit, stage=blame.stage, rewrite=blame.rewrite)
    if not context.setup.source.is_generated:
        yield culprit
        return
    same = next((each for each in alike if (each.stage, each.rewrite) == (culprit.stage, culprit.rewrite)), None)
    yield replace(culprit, family=same.family if same and same.family else family_of(part.graph))
    if (same and same.family) or culprit.rewrite:
        return
    tried = {part.digest}

    def still_fails(candidate: Reduced) -> bool:
        if candidate.digest in tried:
            return False
        tried.add(candidate.digest)
        outcome = run(candidate)
        verdict = outcome.verdict
        is_same = verdict.failed and kind_of_fault(verdict.cause.code) == kind_of_fault(failure.code)
        least_error = least_error_of(failure)
        return (is_same or outcome.is_same_fault(failure)) and (verdict.nearness or least_error) >= least_error

    for plainer in reductions(part, GENERALISING, still_fails, request.seconds):
        yield replace(culprit, family=family_of(plainer.graph))
