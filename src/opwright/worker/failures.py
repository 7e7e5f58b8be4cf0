"""Handlers that work on one failure: shrinking it, and writing and running its script."""

import contextlib
import hashlib
import io
import itertools
import logging
import pickle
import runpy
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opwright._torch import move_with_layout
from opwright._torch.compilers import decomposing_quickly, has_loaded_export
from opwright._torch.onnx import has_onnx_registry, reusing_onnx_registry
from opwright.checks._check import Check, load_check
from opwright.checks._trial import Trial
from opwright.core.reducer import reductions
from opwright.core.result import FATAL, PLAINLY_WRONG, Result
from opwright.core.store import TENSORS_SUFFIX
from opwright.core.verdict import Verdict
from opwright.execution.batching import spoils_batch
from opwright.execution.executor import Executor, Tensors
from opwright.execution.program import Program
from opwright.graph.nodes import Graph
from opwright.graph.patterns import pattern_of
from opwright.inputs.layouts import Shape
from opwright.inputs.sample import Sample, make_sample
from opwright.judge.arrays import to_array, to_tensor
from opwright.repro.culprit import culprit_of, elsewhere
from opwright.repro.definitions import Inexpressible
from opwright.repro.details import details
from opwright.repro.script import ProgramRun, render_script
from opwright.repro.shrink_passes import SamplePasses
from opwright.worker.attempts import attempt
from opwright.worker.batched_shrinking import BatchedPass
from opwright.worker.context import WorkerContext
from opwright.worker.messages import Repro, RunScript, Shrink, ShrinkStep, WriteRepro
from opwright.worker.narrowing import edited, edits_in, narrow, whole_graph

_log = logging.getLogger(__name__)
_SHORT = 8


def _step(sample: Sample, *, still_fails: bool) -> ShrinkStep:
    """The sample goes as bytes, because the parent cannot unpickle a tensor."""
    data = pickle.dumps((sample.recipe.case.id, {name: to_array(values) for name, values in sample.values.items()}))
    return ShrinkStep(data, hashlib.blake2b(data, digest_size=8).digest(), still_fails)


def _sample(context: WorkerContext, check: Check, failure: Result, data: bytes | None) -> Sample:
    """The sample of an earlier step, or with none, the failure's own."""
    case, arrays = pickle.loads(data) if data else (failure.case, {})
    values = {name: to_tensor(array) for name, array in arrays.items()}
    return make_sample(check.recipe(context.source.ops[failure.op], case), context.setup.seed, values)


def _worst_index(verdict: Verdict) -> Shape:
    return verdict.mismatch.index if verdict.mismatch else ()


def _is_yes_or_no(verdict: Verdict) -> bool:
    """The cause then says all."""
    return verdict.mismatch is not None and type(verdict.mismatch.actual) is bool


def _shows_in_a_batch(context: WorkerContext, failure: Result) -> bool:
    """The script then runs the smallest candidate alone."""
    return failure.status == "fail" or not spoils_batch(context.backend, failure.stage)


def shrink(context: WorkerContext, request: Shrink) -> Iterator[ShrinkStep]:
    failure, check, tried = request.failure, load_check(request.failure.check), set(request.tried)
    if (edits_in(request.start) or not request.start) and (whole := whole_graph(context, check, failure)):
        steps = narrow(context, check, request, whole)
        if (first := next(steps, None)) or request.start or request.known:
            yield from itertools.chain(filter(None, [first]), steps)
            return
    start = _sample(context, check, failure, request.start)
    in_batches = context.backend.compiles and context.setup.batch and _shows_in_a_batch(context, failure)
    in_batches &= not (check.spec.for_subjects or check.spec.compiles)
    focus: Shape = ()
    least_error = min(PLAINLY_WRONG, (failure.judging.nearness or 0) * 0.9)
    #: The worst index of each candidate that fails and has not been adopted.
    failing: dict[bytes, Shape] = {}

    def fails(sample: Sample) -> bool:
        step = _step(sample, still_fails=False)
        if step.digest not in tried:
            context.require_device()
            tried.add(step.digest)
            context.send(step)
            outcome = attempt(context, check, sample, trusts_batches=in_batches)
            if outcome.fails_like(failure) and (outcome.verdict.nearness or 0) >= least_error:
                failing[step.digest] = _worst_index(outcome.verdict)
        return step.digest in failing

    def is_adopted(sample: Sample) -> bool:
        nonlocal focus
        if not fails(sample):
            return False
        focus = failing.pop(_step(sample, still_fails=True).digest)
        return True

    simpler = SamplePasses(check, lambda: focus)
    passes = simpler.in_order()
    if in_batches:
        batched = BatchedPass(context, simpler, fails, needs_an_answer=failure.status == "fail")
        batched.prepare([start])
        passes = [batched, simpler.plainer_values]
    if failure.status == "fail":
        focus = _worst_index(attempt(context, check, start, trusts_batches=in_batches).verdict)
    for smaller in reductions(start, passes, is_adopted, request.seconds):
        _log.info("it still fails as %s", smaller.recipe.case.id)
        yield _step(smaller, still_fails=True)


def _blame(whole: Graph | None, part: Graph | None) -> tuple[Repro, list[str]]:
    """A repro with only its culprit, and lines for people. A short program that could not be cut is its own culprit."""
    if whole is None or part is None:
        return Repro(culprit=culprit_of(whole) if whole and len(whole.nodes) <= _SHORT else None), []
    pattern = pattern_of(part)
    return Repro(culprit=culprit_of(part), pattern=pattern), elsewhere(whole, part, pattern)


def write_repro(context: WorkerContext, request: WriteRepro) -> Iterator[Repro]:
    failure, check = request.failure, load_check(request.failure.check)
    edits = edits_in(request.sample)
    whole = whole_graph(context, check, failure) if failure.status != "fallback" else None
    part = edited(whole, edits).graph if whole and edits else None
    if part:
        sample = context.source.part_sample(failure.op, check, part)
    else:
        sample = _sample(context, check, failure, request.sample)
    blank, extra = _blame(whole, part)
    runs: list[ProgramRun] = []

    def described(configuration: int = 0) -> Trial:
        """It is never run. Which backend the code needs may be known only once that has been."""
        op = sample.recipe.op
        backend, use = context.backend_for(op), context.kernel_use(op)
        return Trial(sample, Executor(backend, context.source.impl, kernel_use=use, configuration=configuration))

    def render(verdict: Verdict | None, lines: tuple[str, ...], configuration: int = 0) -> Repro:
        repro = replace(blank, details=(*extra, *lines))
        try:
            trial, imports = described(configuration), context.source.script_imports
            script, tensors = render_script(trial, failure, runs, verdict, request.timeout, imports, context.setup.gpu)
        except Inexpressible as obstacle:
            return replace(repro, obstacle=str(obstacle))
        return replace(repro, script=script, tensors=tensors)

    def before_run(ran: Sample, program: Program, tensors: Tensors) -> None:
        runs.append(ProgramRun(program, [move_with_layout(tensor.detach(), "cpu") for tensor in tensors]))
        if failure.status in FATAL:
            verdict = Verdict(failure.status, other_inputs=program.other_inputs(runs[-1].tensors))
            context.send(render(None, details(ran, verdict)))

    if failure.status in FATAL and not check.spec.for_subjects:
        # The baseline makes the call before any program runs, and may be what crashes.
        trial = described()
        before_run(sample, trial.programs.discarded_call(), sample.fresh(contiguous=trial.executor.is_eager_cpu))
    # The script is then run alone, so a program that shrinking has just compiled need not be compiled again.
    reuses = _shows_in_a_batch(context, failure) and request.sample is not None and not part
    outcome = attempt(context, check, sample, use_batches=reuses, trusts_batches=reuses, before_run=before_run)
    if outcome.is_same_fault(failure) if part else outcome.fails_like(failure):
        verdict = outcome.verdict
        worst = (
            [f"worst     {verdict.detail}"] if verdict.failed and verdict.detail and not _is_yes_or_no(verdict) else []
        )
        yield render(verdict, (*details(sample, verdict), *worst), outcome.configuration)


def _lacks_definition(error: BaseException | None, script: Path) -> bool:
    """Code that a compiler has generated may raise NameError too."""
    return isinstance(error, NameError) and traceback.extract_tb(error.__traceback__)[-1].filename == str(script)


@contextlib.contextmanager
def _with_preloaded_tables() -> Iterator[None]:
    """A script would build the exporters' tables again, which takes longer than all else that it does."""
    with (
        reusing_onnx_registry() if has_onnx_registry() else contextlib.nullcontext(),
        decomposing_quickly() if has_loaded_export() else contextlib.nullcontext(),
    ):
        yield


def run_script(request: RunScript) -> Iterator[bool]:
    code: object = 0
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()), _with_preloaded_tables():
        path = Path(folder, "repro.py")
        path.write_text(request.script, encoding="utf-8")
        if request.tensors:
            path.with_suffix(TENSORS_SUFFIX).write_bytes(request.tensors)
        try:
            runpy.run_path(str(path), run_name="__main__")
        except SystemExit as ended:
            # A script that expects no error also exits 1 if it lacks a definition, which is not the failure.
            code = None if _lacks_definition(ended.__context__, path) else ended.code
        except Exception:
            code = None
    yield code == 1
