"""Compiling many programs as one function. Each keeps inputs of its own, so no two share work."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch

from opwright._torch import move_with_layout
from opwright.checks._program import Program, define, function, tuple_of
from opwright.core.backend import Backend, Compiled

_SPLIT = 4


def signature(program: Program, tensors: Sequence[torch.Tensor]) -> Hashable:
    """What must be equal for one compiled function to serve two calls."""
    forms = [
        (t.dtype, tuple(t.shape), t.stride(), t.storage_offset(), t.is_conj(), t.is_neg(), t.requires_grad)
        for t in tensors
    ]
    return (program.source, *map(id, program.names.values()), *forms)


@dataclass(frozen=True)
class Member:
    program: Program
    #: Example inputs on the CPU, which stand in while another member is being run.
    inputs: Sequence[torch.Tensor]
    output_count: int

    @staticmethod
    def of(program: Program, inputs: Sequence[torch.Tensor], output_count: int) -> "Member":
        copies = [move_with_layout(t.detach(), "cpu").requires_grad_(t.requires_grad) for t in inputs]
        return Member(program, copies, output_count)


class Compiler:
    """Hands out compiled programs: from a batch where one was built, or else compiled alone."""

    def __init__(self, backend: Backend, heartbeat: Callable[[], None]) -> None:
        self._backend, self._heartbeat = backend, heartbeat
        self._batched: dict[Hashable, Compiled] = {}
        self._alone: dict[Hashable, Compiled | Exception] = {}

    def clear(self) -> None:
        self._batched.clear()
        self._alone.clear()
        self._backend.reset()

    def from_batch(self, program: Program, tensors: Sequence[torch.Tensor]) -> Compiled | None:
        return self._batched.get(signature(program, tensors)) if self._batched else None

    def alone(self, program: Program, tensors: Sequence[torch.Tensor]) -> Compiled:
        key = signature(program, tensors)
        if key not in self._alone:
            try:
                self._alone[key] = self._backend.compile(program.inner(for_compiler=True), tensors)
            except Exception as error:
                self._alone[key] = error
        found = self._alone[key]
        if isinstance(found, Exception):
            raise found
        return found

    def build(self, members: Sequence[Member]) -> None:
        """Batch what can be batched. A batch that raises or falls back is split, until its culprits are alone."""
        size = self._backend.batch_size
        if len(members) > size:
            parts = -(-len(members) // size)
        elif len(members) < 2 or self._try_batch(members):
            return
        else:
            parts = _SPLIT
        step = -(-len(members) // parts)
        for start in range(0, len(members), step):
            self.build(members[start : start + step])

    def _try_batch(self, members: Sequence[Member]) -> bool:
        self._heartbeat()
        placed = [[self._place(tensor) for tensor in member.inputs] for member in members]
        names = [[f"a{i}_{j}" for j in range(len(inputs))] for i, inputs in enumerate(placed)]
        calls = [f"*f{i}({', '.join(arguments)})" for i, arguments in enumerate(names)]
        source = function("batch", [name for arguments in names for name in arguments], [f"return {tuple_of(calls)}"])
        inners = {f"f{i}": member.program.inner(for_compiler=True) for i, member in enumerate(members)}
        inputs = [tensor for tensors in placed for tensor in tensors]
        try:
            compiled = self._backend.compile(define("batch", source, inners, for_compiler=True), inputs)
            with self._backend.watch() as seen:
                outputs = compiled.run(*inputs)
        except Exception:
            return False
        if False in (compiled.evidence.native, seen.native) or len(outputs) != sum(
            each.output_count for each in members
        ):
            return False
        first_input = first_output = 0
        for member, tensors in zip(members, placed, strict=True):
            own_inputs = slice(first_input, first_input := first_input + len(tensors))
            own_outputs = slice(first_output, first_output := first_output + member.output_count)
            self._batched[signature(member.program, tensors)] = _slot(compiled, inputs, own_inputs, own_outputs)
        return True

    def _place(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._backend.place(tensor.detach()).requires_grad_(tensor.requires_grad)


def _slot(batch: Compiled, stand_ins: Sequence[torch.Tensor], inputs: slice, outputs: slice) -> Compiled:
    def run(*tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        return batch.run(*stand_ins[: inputs.start], *tensors, *stand_ins[inputs.stop :])[outputs]

    return Compiled(run, batch.evidence)
