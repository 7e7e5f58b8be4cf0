"""Compiling many programs as one function. Each keeps inputs of its own, so no two share work."""

import itertools
import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from opwright._torch import move_with_layout
from opwright.core.backend import WHOLE_CALL, Backend, Compiled, StageError, TensorFunction
from opwright.core.errors import DeviceSpoilt
from opwright.core.heartbeat import Heartbeat
from opwright.core.timing import step, timed
from opwright.execution.device_health import has_device, is_spoilt
from opwright.execution.gpus import checking_launches
from opwright.execution.process_state import Change, undoing_changes
from opwright.execution.program import Program, define, function, tuple_of
from opwright.gpu.faults import Stopped

_log = logging.getLogger(__name__)
#: A batch that fails is split into this many parts.
_SPLIT = 4


def signature(program: Program, tensors: Sequence[torch.Tensor]) -> Hashable:
    """What must be equal for one compiled function to serve two calls."""
    forms = [
        (t.dtype, tuple(t.shape), t.stride(), t.storage_offset(), t.is_conj(), t.is_neg(), t.requires_grad)
        for t in tensors
    ]
    return (program.source, program.threads, *map(id, program.names.values()), *forms)


def _on_any_shape(program: Program, tensors: Sequence[torch.Tensor]) -> Hashable:
    return program.source, *map(id, program.names.values()), *((each.dtype, each.ndim > 0) for each in tensors)


def spoils_batch(backend: Backend, stage: str | None) -> bool:
    """Whether an error of one program at that stage is likely to be raised for all of its batch."""
    return not (backend.takes_batches_apart and stage in ("lowering", "compile"))


@dataclass(frozen=True)
class Member:
    """One program in a batch."""

    program: Program
    #: Example inputs on the CPU, which stand in while another member is being run.
    inputs: Sequence[torch.Tensor]
    output_count: int
    #: A compiled function is only reused in the mode in which it was captured.
    is_in_no_grad: bool = False

    @staticmethod
    def of(program: Program, inputs: Sequence[torch.Tensor], output_count: int) -> "Member":
        copies = [move_with_layout(t.detach(), "cpu").requires_grad_(t.requires_grad) for t in inputs]
        return Member(program, copies, output_count, not torch.is_grad_enabled())

    @property
    def training(self) -> bool:
        return any(tensor.requires_grad for tensor in self.inputs)


class Compiler:
    """Hands out compiled programs: from a batch where one was built, or else compiled alone."""

    def __init__(self, backend: Backend, heartbeat: Heartbeat, *, unrelated: bool = False) -> None:
        """A batch of `unrelated` programs is used even if a part of it fell back. No member then counts as native."""
        self._backend, self._heartbeat, self._unrelated = backend, heartbeat, unrelated
        #: The sources of the latest programs to be batched, how many there have been, and how many did not compile.
        self._offered: set[str] = set()
        self._offered_count = self._raising_count = 0
        self._batched: dict[Hashable, Compiled] = {}
        self._alone: dict[Hashable, Compiled | Exception] = {}
        self._model: Hashable = None
        #: Each program that did not compile alone, with its dtypes. It would probably not on other shapes either.
        self._raising: set[Hashable] = set()

    def clear(self) -> None:
        self._model = None
        self._batched.clear()
        self._alone.clear()
        if self._unrelated:
            self._raising.clear()
        self._backend.reset()

    def from_batch(self, program: Program, tensors: Sequence[torch.Tensor]) -> Compiled | None:
        return self._batched.get(signature(program, tensors)) if self._batched else None

    def alone(self, program: Program, tensors: Sequence[torch.Tensor]) -> Compiled:
        key = signature(program, tensors)
        # A compiled model may hold copies of its weights, so only the latest is kept, with and without gradients.
        if program.is_model and self._model != (model := signature(program, [each.detach() for each in tensors])):
            self.clear()
            self._model = model
        if key not in self._alone:
            try:
                step("compiling")
                method = self._backend.compile_model if program.is_model else self._backend.compile
                compile_function = partial(method, program.inner(for_compiler=True), tensors)
                self._alone[key] = _logged(compile_function, " ".join(program.body))
            except Exception as error:
                self._alone[key] = error
                if spoils_batch(self._backend, error.stage if isinstance(error, StageError) else None):
                    self._raising.add(_on_any_shape(program, tensors))
                    self._raising_count += program.source in self._offered
                self._offered.discard(program.source)
        found = self._alone[key]
        if isinstance(found, Exception):
            raise found
        return found

    def dynamic(self, program: Program, tensors: Sequence[torch.Tensor]) -> Compiled:
        compile_function = partial(self._backend.compile_dynamic, program.inner(for_compiler=True), tensors)
        return _logged(compile_function, f"{' '.join(program.body)} with dynamic shapes")

    def reusable(self, program: Program) -> Compiled:
        self.clear()
        step("compiling")
        return self._backend.compile_reusable(program.inner(for_compiler=True))

    def build(self, members: Sequence[Member]) -> None:
        """Batch what can be batched. The rest is compiled alone when it is asked for."""
        members = [member for member in members if not self.from_batch(member.program, member.inputs)]
        members = [member for member in members if not self.is_likely_to_raise(member)]
        size = self._batch_size()
        self._offered = {member.program.source for member in members}
        self._offered_count += len(members)
        # One input that requires grad makes a training graph of the whole function, which compiles differently.
        # And only a function with no inputs is given the backend's device as its default.
        for kind in itertools.product((False, True), repeat=3):
            alike = [each for each in members if (each.training, not each.inputs, each.is_in_no_grad) == kind]
            for part in _split(alike, -(-len(alike) // size)):
                if len(part) > 1 and not self._try_batch(part):
                    self._bisect(part)

    def is_likely_to_raise(self, member: Member) -> bool:
        return _on_any_shape(member.program, member.inputs) in self._raising

    def _batch_size(self) -> int:
        """Generated programs raise independently of each other. Where many do, most large batches would be wasted."""
        if not self._unrelated or not self._raising_count:
            return self._backend.batch_size
        return max(1, min(self._backend.batch_size, self._offered_count // (_SPLIT * self._raising_count)))

    def _bisect(self, members: Sequence[Member]) -> None:
        """After a batch raised or fell back, batch those of its members that are not the reason."""
        parts = _split(members, min(_SPLIT, len(members) // 2)) if len(members) >= _SPLIT else []
        failed = [part for part in parts if not self._try_batch(part)]
        # If every part fails, looking further would cost more than compiling each member alone.
        if len(failed) < len(parts):
            for part in failed:
                self._bisect(part)

    def _try_batch(self, members: Sequence[Member]) -> bool:
        self._heartbeat.beat()
        changes: list[Change] = []
        try:
            placed = [[self._place(tensor) for tensor in member.inputs] for member in members]
            inputs = [tensor for tensors in placed for tensor in tensors]
            with timed(_log, "compiling a batch of %d programs", len(members)), undoing_changes(changes):
                if self._backend.takes_batches_apart:
                    functions = self._backend.compile_apart(_joined(members), _copies(inputs, members), _parts(members))
                else:
                    functions = self._compile_whole(members, inputs)
        except (Exception, Stopped):
            if has_device(self._backend) and is_spoilt(self._backend):
                raise DeviceSpoilt from None
            return False
        # A member that changes the state of the process would change it for those after it.
        if changes or not functions:
            return False
        for member, tensors, compiled in zip(members, placed, functions, strict=True):
            self._batched[signature(member.program, tensors)] = compiled
        return True

    def _compile_whole(self, members: Sequence[Member], inputs: Sequence[torch.Tensor]) -> list[Compiled]:
        """For each member, a function that runs the whole batch. There are none if the batch cannot be used."""
        compiled = self._backend.compile(_joined(members), copies := _copies(inputs, members))
        grad_mode = torch.set_grad_enabled(not members[0].is_in_no_grad)
        with grad_mode, self._backend.watch() as seen, checking_launches(self._backend):
            outputs = compiled.run(*copies)
            _run_backward(outputs, inputs)
        self._backend.synchronize()
        if False in (compiled.evidence.native, seen.native):
            if not self._unrelated or WHOLE_CALL in compiled.evidence.fell_back:
                _log.info("that batch is not used, because a part of it fell back")
                return []
            compiled = Compiled(compiled.run)
        if len(outputs) != sum(member.output_count for member in members):
            return []
        return [_slot(compiled, partial(_copies, inputs, members), *part) for part in _parts(members)]

    def _place(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._backend.place(tensor.detach()).requires_grad_(tensor.requires_grad)


def _logged(compile_function: Callable[[], Compiled], what: str) -> Compiled:
    """Compile, and log the time of the first run too, since that is when torch.compile does its work."""
    with timed(_log, "compiling `%s`", what):
        compiled = compile_function()
    if not _log.isEnabledFor(logging.INFO):
        return compiled
    timers = [timed(_log, "the first run of `%s`", what)]

    def run(*tensors: torch.Tensor) -> Any:
        with timers.pop() if timers else nullcontext():
            return compiled.run(*tensors)

    return Compiled(run, compiled.evidence)


def _split(members: Sequence[Member], count: int) -> list[Sequence[Member]]:
    """Runs of neighbours, of nearly equal length."""
    return [members[i * len(members) // count : (i + 1) * len(members) // count] for i in range(count)]


def _parts(members: Sequence[Member]) -> list[tuple[slice, slice]]:
    """Where each member's inputs and outputs lie among the batch's."""
    inputs = itertools.accumulate((len(member.inputs) for member in members), initial=0)
    outputs = itertools.accumulate((member.output_count for member in members), initial=0)
    spans = zip(itertools.pairwise(inputs), itertools.pairwise(outputs), strict=True)
    return [(slice(*own_inputs), slice(*own_outputs)) for own_inputs, own_outputs in spans]


def _joined(members: Sequence[Member]) -> TensorFunction:
    """One function that takes every member's inputs, and returns every member's outputs."""
    names = [[f"a{i}_{j}" for j in range(len(member.inputs))] for i, member in enumerate(members)]
    calls = [f"*f{i}({', '.join(arguments)})" for i, arguments in enumerate(names)]
    source = function("batch", [name for arguments in names for name in arguments], [f"return {tuple_of(calls)}"])
    inners = {f"f{i}": member.program.inner(for_compiler=True) for i, member in enumerate(members)}
    for inner in inners.values():
        # Dynamo would look for the globals of a function that it inlines in the module of this name.
        inner.__globals__.pop("__name__", None)
    return define("batch", source, inners, for_compiler=True)


def _run_backward(outputs: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> None:
    """A backward graph compiles on first use, and may raise or fall back where the forward graph did not."""
    if varying := [output for output in outputs if output.requires_grad]:
        leaves = [tensor for tensor in inputs if tensor.requires_grad]
        torch.autograd.grad(varying, leaves, [torch.ones_like(output) for output in varying], allow_unused=True)


def _copies(inputs: Sequence[torch.Tensor], members: Sequence[Member]) -> list[torch.Tensor]:
    """The inputs of a batch, with a new copy of each that its member writes to."""
    is_written = (k in member.program.written for member in members for k in range(len(member.inputs)))
    with torch.enable_grad():
        return [
            each.detach().new_empty_strided(each.shape, each.stride()).copy_(each) if written else each
            for each, written in zip(inputs, is_written, strict=True)
        ]


def _slot(batch: Compiled, others: Callable[[], Sequence[torch.Tensor]], inputs: slice, outputs: slice) -> Compiled:
    def run(*tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        stand_ins = others()
        return batch.run(*stand_ins[: inputs.start], *tensors, *stand_ins[inputs.stop :])[outputs]

    return Compiled(run, batch.evidence)
