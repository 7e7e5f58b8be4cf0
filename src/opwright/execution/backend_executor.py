"""Running programs on a backend, and keeping the evidence of where they ran."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from opwright._torch import is_builtin
from opwright.core.backend import Backend, Compiled, Evidence, StageError, stage
from opwright.core.cause import LONGEST_CAUSE, Cause
from opwright.core.errors import describe
from opwright.core.heartbeat import Heartbeat, Phase
from opwright.core.opinfo import OpInfo
from opwright.core.result import Stage, Status
from opwright.core.verdict import EarlyVerdict, Mismatch, Verdict, differs
from opwright.execution.batching import Compiler
from opwright.execution.delegation import DelegationWatch
from opwright.execution.executor import Executor, Outcome, Tensors
from opwright.execution.gpus import checking_launches, simulated_gpu_of
from opwright.execution.kernel_faults import verdict_on
from opwright.execution.kernel_watch import KernelWatch
from opwright.execution.process_state import Change, undoing_changes, using_threads
from opwright.execution.program import Program
from opwright.execution.refusals import is_raised_on_purpose
from opwright.gpu.device.limits import beyond_simulation
from opwright.gpu.faults import Stopped
from opwright.inputs.sample import Sample
from opwright.judge.arrays import identical

_RAISED = Cause("raised", "{error}")
_LONGEST_MESSAGE = 2000
WRONG_DEVICE = Cause("wrong_device", "an output is on another device")
_NOT_A_TENSOR = Cause("not_a_tensor", "it does not return a tensor")
#: Addresses, shapes, numbers and dtypes, which differ between cases that raise for the same reason.
_PARTICULARS = re.compile(
    r"0x[0-9a-f]+|\[[-\d, ]*\]|\([-\d, ]*\)|(?<![A-Za-z\d])-?\d[\d.]*(e[-+]?\d+)?"
    r"|\b(torch\.|c10::)?(b?float\d*(_\w+)?|u?int\d+(_t)?|complex\d+|bool|half|double|long|short|char|byte|complex\w+)\b",
    re.IGNORECASE,
)


def _raised(raised: BaseException, refuses: Callable[[BaseException], bool]) -> Verdict:
    where: Stage
    where, error = (raised.stage, raised.error) if isinstance(raised, StageError) else ("run", raised)
    text = describe(error, _LONGEST_MESSAGE)
    status: Status = "unsupported" if refuses(error) else "error"
    return Verdict(
        status, _RAISED.of(error=_PARTICULARS.sub("_", describe(error))[:LONGEST_CAUSE]), text, stage=where, error=error
    )


@dataclass
class BackendExecutor(Executor):
    """Runs the programs of one case, and sums up the evidence from all of them."""

    compiler: Compiler
    heartbeat: Heartbeat
    use_batches: bool = True
    #: Called with each program and its inputs just before it runs.
    before_run: Callable[[Sample, Program, Tensors], None] | None = None
    #: The code was moved to the simulated GPU, though the CPU was named. So work on the host is no fallback.
    is_on_spare_gpu: bool = False
    used_batch: bool = False
    #: What the code under test changed in the state of the process. Each change has been undone.
    state_changes: list[Change] = field(default_factory=list)
    #: The sample of the latest run, and that program's other inputs, such as cotangents.
    latest: tuple[Sample, dict[str, torch.Tensor]] | None = None
    #: Every error that the backend raised, whatever the check then made of it.
    errors: list[BaseException] = field(default_factory=list)
    _seen: list[Evidence] = field(default_factory=list)

    @property
    def evidence(self) -> Evidence:
        """The case is native only if every run was."""
        natives = {each.native for each in self._seen}
        fell_back = sorted({name for each in self._seen for name in each.fell_back})
        return Evidence(False if False in natives else True if natives == {True} else None, fell_back)

    def forget_compiled(self) -> None:
        self.compiler.clear()

    def forget_evidence(self) -> None:
        self._seen.clear()

    def show_progress(self) -> None:
        self.heartbeat.beat()

    @contextmanager
    def running_oracle(self, op: OpInfo) -> Iterator[None]:
        is_subject = self.is_eager_cpu
        # The oracle is called very often, and torch's own functions leave the state alone.
        is_users = op.reference is not None or not is_builtin(op.fn)
        changes = self.state_changes if is_subject and op.reference is None else None
        phase = Phase.SUBJECT if is_subject else Phase.ORACLE
        with self.heartbeat.during(phase), undoing_changes(changes) if is_users else nullcontext():
            yield

    def _compile(self, program: Program, tensors: Tensors) -> Compiled:
        with stage("compile"):
            if program.dynamic:
                return self.compiler.dynamic(program, tensors)
            if program.is_reused:
                return self.compiler.reusable(program)
            if not self.backend.compiles:
                return self.backend.compile(program.inner(), tensors)
            batched = self.compiler.from_batch(program, tensors) if self.use_batches else None
            self.used_batch |= batched is not None
            return batched or self.compiler.alone(program, tensors)

    def run(self, sample: Sample, program: Program, tensors: Tensors) -> Outcome:
        with using_threads(program.threads) if program.threads > 1 else nullcontext():
            return self._run(sample, program, tensors)

    def _run(self, sample: Sample, program: Program, tensors: Tensors) -> Outcome:
        self.latest = sample, program.other_inputs(tensors)
        if self.before_run:
            self.before_run(sample, program, tensors)
        backend, op, compiled = self.backend, sample.recipe.op, list[Compiled]()
        plain_call = self.impl is not None and not program.wrappers and not program.dynamic
        delegation = DelegationWatch(op.fn) if plain_call and not backend.compiles else None
        kernels = self._kernel_watch(program)

        def f(*inputs: torch.Tensor) -> Any:
            if not (compiled and (program.dynamic or program.is_reused)):
                compiled.append(self._compile(program, inputs))
            with delegation or nullcontext():
                return compiled[-1].run(*inputs)

        try:
            placed = self._placed(program, tensors, kernels)
            if backend.compiles and not program.wrappers:
                # It is compiled before the watch begins, so that what a compiler runs is not taken for evidence.
                compiled.append(self._compile(program, placed))
                runnable = compiled[-1].run
            else:
                runnable = program.around(kernels.proof.proving(f) if kernels else f)
            watching = kernels.watching() if kernels else checking_launches(backend, self.seconds)
            with self._watching_backend() as seen, undoing_changes(self.state_changes), watching:
                raw = tuple(runnable(*placed))
            # An error on a device surfaces only now, and would otherwise be charged to a later case.
            backend.synchronize()
            if kernels:
                kernels.guarding.heap.check(raw)
            _require_tensors(raw, backend, placed)
            outputs = tuple(backend.fetch(out.detach()) for out in raw)
        except EarlyVerdict:
            raise
        except Stopped as stopped:
            raise EarlyVerdict(verdict_on(stopped)) from None
        except (Exception, SystemExit) as error:
            # A watch has seen to this for a user's own code.
            if not kernels and simulated_gpu_of(backend.device) and (beyond := beyond_simulation(error)):
                raise EarlyVerdict(verdict_on(beyond)) from None
            self.errors.append(error.error if isinstance(error, StageError) else error)
            raise EarlyVerdict(_raised(error, partial(self._refuses, sample, program))) from error
        if kernels and kernels.session.kernels:
            seen = Evidence()
        self._record([seen, *(each.evidence for each in compiled)])
        if kernels and kernels.proof.answer_from_numbers is not None:
            # Running again may change the buffers that are among the outputs.
            outputs = tuple(each.clone() for each in outputs)
            if self._follows_numbers(program, tensors, kernels):
                kernels.proof.shortfall = ""
        if kernels and kernels.proof.shortfall:
            self._seen.append(Evidence(False, [kernels.proof.shortfall]))
        elif kernels and kernels.session.kernels:
            self._seen.append(Evidence(True, []))
        elif self.impl is not None and (delegation or self._watch_plain_call(sample, self.impl)).only_delegated:
            self._seen.append(Evidence(False, [f"{op.name} itself, which the --impl only calls"]))
        return Outcome(outputs, placed, raw)

    def _watching_backend(self) -> AbstractContextManager[Evidence]:
        """The evidence on a user's kernel is its proof of work. Its host code may well read some lengths."""
        has_kernel = self.kernel_use is not None and self.kernel_use.has_kernel
        if self.is_on_spare_gpu:
            return nullcontext(Evidence(native=True))
        return nullcontext(Evidence()) if has_kernel else self.backend.watch()

    def _placed(self, program: Program, tensors: Tensors, kernels: KernelWatch | None) -> list[torch.Tensor]:
        placed = [self.backend.place(tensor) for tensor in tensors]
        placed = kernels.guarding.inputs(placed, program.inputs) if kernels else placed
        for name, tensor in zip(program.inputs, placed, strict=True):
            if name in program.requires_grad:
                tensor.requires_grad_()
        return placed

    def _follows_numbers(self, program: Program, tensors: Tensors, first: KernelWatch) -> bool:
        """Whether the answer changes with the Python numbers that were read from a kernel's result."""
        for change in (_raised_number, _lowered_number):
            watch = KernelWatch(first.use, self.backend.device, self.configuration, self.seconds)
            watch.proof.change_number = change
            with suppress(Exception, Stopped):
                placed = self._placed(program, tensors, watch)
                with undoing_changes(), watch.watching():
                    program.around(watch.proof.proving(program.inner()))(*placed)
            pairs = zip(watch.proof.answer_from_numbers or (), first.proof.answer_from_numbers or (), strict=False)
            if not all(identical(changed.cpu(), plain.cpu()) for changed, plain in pairs):
                return True
        return False

    def _refuses(self, sample: Sample, program: Program, error: BaseException) -> bool:
        """An --impl refuses by NotImplementedError alone. A backend or a transform around it has words of its own."""
        backend = self.backend
        if self.impl is None or isinstance(error, NotImplementedError):
            return backend.refuses(error)
        if is_raised_on_purpose(error) or not backend.refuses(error):
            return False
        if not (backend.compiles or program.dynamic):
            return backend.device != "cpu" or bool(program.wrappers)
        # A compiler reports what the impl raises as something that it does not support.
        try:
            with undoing_changes():
                sample.recipe.bind([backend.place(tensor) for tensor in sample.fresh()]).apply(self.impl)
        except Exception as own:
            return isinstance(own, NotImplementedError) or (backend.device != "cpu" and not is_raised_on_purpose(own))
        return True

    def _kernel_watch(self, program: Program) -> KernelWatch | None:
        if self.kernel_use is None or program.dynamic:
            return None
        self.watches.append(KernelWatch(self.kernel_use, self.backend.device, self.configuration, self.seconds))
        return self.watches[-1]

    def _record(self, sources: Sequence[Evidence]) -> None:
        """One run is native if compiling or watching it showed so, and neither showed otherwise."""
        fell_back = [name for each in sources for name in each.fell_back]
        natives = {each.native for each in sources}
        self._seen.append(
            Evidence(False if fell_back or False in natives else True if True in natives else None, fell_back)
        )

    def _watch_plain_call(self, sample: Sample, impl: Callable[..., Any]) -> DelegationWatch:
        """Compilers and transforms would trace the watch itself, so under those it gets a plain call of its own."""
        watch = DelegationWatch(sample.recipe.op.fn)
        with suppress(Exception):
            call = sample.recipe.bind([self.backend.place(tensor) for tensor in sample.fresh()])
            with undoing_changes(), watch:
                call.apply(impl)
            self.backend.synchronize()
        return watch


def _raised_number(number: Any) -> Any:
    """A float goes far, so that it passes any threshold. An integer may be a size, and so stays near."""
    if isinstance(number, int):
        return not number if isinstance(number, bool) else number + 1
    return abs(number) * 1000 + 1000


def _lowered_number(number: Any) -> Any:
    if isinstance(number, int):
        return not number if isinstance(number, bool) else number // 2
    return number / 1000


def _require_tensors(outputs: Sequence[Any], backend: Backend, inputs: Tensors) -> None:
    """Each output must be a tensor, on the backend's device or on the host."""
    for k, output in enumerate(outputs):
        if not isinstance(output, torch.Tensor):
            mismatch = Mismatch(f"isinstance(out[{k}], torch.Tensor)", False, True)
            raise EarlyVerdict(Verdict("fail", _NOT_A_TENSOR, f"got {type(output).__name__}", mismatch))
        if output.is_cpu:
            continue
        expected = inputs[0].device.type if inputs else backend.device.partition(":")[0]
        # A backend that fetches its results in its own way may keep them anywhere, but a meta tensor has no data.
        if output.device.type != expected and (output.is_meta or type(backend).fetch is Backend.fetch):
            raise EarlyVerdict(differs(WRONG_DEVICE, f"out[{k}].device.type", output.device.type, expected))
