"""Running programs on a backend, and keeping the evidence of where they ran."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from opwright.checks._program import Program
from opwright.checks._trial import Outcome, Settled, Tensors, Trial
from opwright.core.backend import Backend, Compiled, Evidence, StageError, stage
from opwright.core.errors import describe
from opwright.core.verdict import Mismatch, Verdict
from opwright.runner.batching import Compiler, Member, signature
from opwright.runner.handoff import HandoffWatch
from opwright.runner.worker import Phase, Signals

_PARTICULARS = re.compile(
    r"0x[0-9a-f]+|\[[-\d, ]*\]|\([-\d, ]*\)|(?<![A-Za-z\d])-?\d[\d.]*(e[-+]?\d+)?"
    r"|\b(torch\.|c10::)?(b?float\d*(_\w+)?|u?int\d+(_t)?|complex\d+|bool|half|double|long|short|char|byte|complex\w+)\b",
    re.IGNORECASE,
)


def _raised(backend: Backend, error: BaseException) -> Verdict:
    where, cause = (error.stage, error.error) if isinstance(error, StageError) else ("run", error)
    text = describe(cause)
    general = _PARTICULARS.sub("_", text)[:110]
    status = "unsupported" if backend.refuses(cause) else "error"
    return Verdict(status, general, text, stage=where)  # type: ignore[arg-type]


@dataclass
class BackendExecutor:
    """Serves one trial."""

    backend: Backend
    impl: Callable[..., Any] | None
    compiler: Compiler
    signals: Signals
    use_batches: bool = True
    #: Told of each program and its inputs just before it runs.
    before_run: Callable[[Program, Tensors], None] | None = None
    used_batch: bool = False
    _seen: list[Evidence] = field(default_factory=list)

    @property
    def evidence(self) -> Evidence:
        """Native only if every run was."""
        natives = {each.native for each in self._seen}
        fell_back = sorted({name for each in self._seen for name in each.fell_back})
        return Evidence(False if False in natives else True if natives == {True} else None, fell_back)

    @contextmanager
    def consulting_oracle(self, trial: Trial) -> Iterator[None]:
        previous = self.signals.phase
        self.signals.phase = Phase.SUBJECT if trial.on_eager_cpu else Phase.ORACLE
        try:
            yield
        finally:
            self.signals.phase = previous

    def _compile(self, program: Program, tensors: Tensors) -> Compiled:
        with stage("compile"):
            if program.dynamic:
                return self.backend.compile_dynamic(program.inner(for_compiler=True), tensors)
            if not self.backend.compiles:
                return self.backend.compile(program.inner(), tensors)
            batched = self.compiler.from_batch(program, tensors) if self.use_batches else None
            self.used_batch |= batched is not None
            return batched or self.compiler.alone(program, tensors)

    def run(self, trial: Trial, program: Program, tensors: Tensors) -> Outcome:
        if self.before_run:
            self.before_run(program, tensors)
        backend, compiled = self.backend, list[Compiled]()
        plain_call = self.impl is not None and not program.wrappers and not program.dynamic
        handoff = HandoffWatch(trial.op.fn) if plain_call else None
        watching = handoff if handoff and not backend.compiles else nullcontext()

        def f(*inputs: torch.Tensor) -> Any:
            if not (compiled and program.dynamic):
                compiled.append(self._compile(program, inputs))
            with watching:
                return compiled[-1].run(*inputs)

        try:
            placed = [backend.place(tensor) for tensor in tensors]
            for name, tensor in zip(program.inputs, placed, strict=True):
                if name in program.requires_grad:
                    tensor.requires_grad_()
            if backend.compiles and not program.wrappers:
                # Compiled before the watch begins, so that what a compiler runs is not taken for evidence.
                compiled.append(self._compile(program, placed))
                runnable = compiled[-1].run
            else:
                runnable = program.around(f)
            with backend.watch() as seen:
                raw = tuple(runnable(*placed))
            _require_tensors(raw)
            outputs = tuple(backend.fetch(out.detach()) for out in raw)
        except Settled:
            raise
        except (Exception, SystemExit) as error:
            raise Settled(_raised(backend, error), getattr(error, "error", error)) from error
        self._note([seen, *(each.evidence for each in compiled)])
        if self.impl is not None and self._hands_off(trial, handoff):
            self._seen.append(Evidence(False, [f"{trial.op.name} itself, which the --impl only calls"]))
        return Outcome(outputs, placed, raw)

    def _note(self, sources: Sequence[Evidence]) -> None:
        """One run is native if compiling or watching it showed so, and neither showed otherwise."""
        fell_back = [name for each in sources for name in each.fell_back]
        natives = {each.native for each in sources}
        self._seen.append(
            Evidence(False if fell_back or False in natives else True if True in natives else None, fell_back)
        )

    def _hands_off(self, trial: Trial, watched: HandoffWatch | None) -> bool:
        if watched is None or self.backend.compiles:
            # Compilers and transforms would trace the watch itself, so it gets a plain call of its own.
            watched = HandoffWatch(trial.op.fn)
            with suppress(Exception):
                inputs = [self.backend.place(tensor) for tensor in trial.sample.fresh()]
                call = trial.bind(inputs)
                with watched:
                    call.apply(trial.subject)
        return watched.handed_off


def _require_tensors(outputs: Sequence[Any]) -> None:
    for k, output in enumerate(outputs):
        if not isinstance(output, torch.Tensor):
            mismatch = Mismatch(f"isinstance(out[{k}], torch.Tensor)", False, True)
            raise Settled(Verdict("fail", "it does not return a tensor", f"got {type(output).__name__}", mismatch))


@dataclass
class Rehearsal:
    """Runs checks on the baseline, only to learn which programs they will ask the backend for."""

    backend: Backend
    impl: Callable[..., Any] | None
    members: dict[Hashable, Member] = field(default_factory=dict)

    def consulting_oracle(self, trial: Trial) -> nullcontext[None]:
        return nullcontext()

    def run(self, trial: Trial, program: Program, tensors: Tensors) -> Outcome:
        baseline = program.with_op(trial.baseline).inner()

        def f(*inputs: torch.Tensor) -> Any:
            member = Member.of(program, inputs, 0)
            outputs = baseline(*inputs)
            if not program.dynamic:
                self.members.setdefault(signature(program, inputs), Member(program, member.inputs, len(outputs)))
            return outputs

        for name, tensor in zip(program.inputs, tensors, strict=True):
            tensor.requires_grad_(name in program.requires_grad)
        raw = tuple(program.around(f)(*tensors))
        return Outcome(tuple(out.detach() for out in raw), tensors, raw)
