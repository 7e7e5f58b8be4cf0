"""Whether an answer came from a kernel, found by following what kernels wrote through PyTorch's operators."""

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import torch

from opwright._torch import without_modes
from opwright.execution.calls import BOOKKEEPING, COPYING, FACTORIES, OVERWRITING, storages_in
from opwright.gpu.session import Session
from opwright.graph.nodes import tensors_in


class ProofOfWork:
    def __init__(self, session: Session, *, has_kernel: bool) -> None:
        """If the code `has_kernel`, the answer has to come from one even if none is launched."""
        self._session, self._has_kernel = session, has_kernel
        self._from_kernels: WeakSet[torch.UntypedStorage] = WeakSet()
        session.on_written, session.on_returned = self._from_kernels.update, self.escaping
        #: The operators that computed something.
        self.operators: dict[str, None] = {}
        #: Why the answer of the first call did not come from a kernel, and whether a launch in it had raised.
        self.shortfall, self.handed_over = "", False
        #: A kernel's result has been read as a Python number, which cannot be followed further.
        self._escaped = False
        #: Where only such numbers could have carried a kernel's work: the first call's outputs and inputs.
        self.answer_from_numbers: list[torch.Tensor] | None = None
        #: What becomes of each such number. A second run changes them, to see whether the answer follows.
        self.change_number: Callable[[Any], Any] = lambda number: number
        self._calls = 0

    def escaping(self, result: Any) -> Any:
        if not isinstance(result, (int, float, complex)):
            return result
        self._escaped = True
        return self.change_number(result)

    def proving(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, with its first call examined for whether a kernel made the answer."""

        def call(*inputs: torch.Tensor) -> Any:
            result = function(*inputs)
            self._calls += 1
            if self._calls == 1:
                with without_modes():
                    self._examine(tensors_in(result), inputs)
            return result

        return call

    def _examine(self, outputs: list[torch.Tensor], inputs: Any) -> None:
        kernels, launch_error = self._session.kernels, self._session.launch_error
        is_due = self._has_kernel or kernels or launch_error
        is_proven = any(each in self._from_kernels for each in storages_in((outputs, inputs)))
        if not is_due or is_proven or not any(each.numel() for each in outputs or inputs):
            return
        if (sampling := self._session.sampling) and (self._escaped or (sampling.grids and not sampling.runs_programs)):
            return
        if self._escaped:
            self.answer_from_numbers = [each.detach().clone() for each in (*outputs, *inputs)]
        self.handed_over = bool(launch_error)
        if launch_error:
            self.shortfall = f"{launch_error}, and PyTorch took over"
        elif kernels:
            self.shortfall = f"the result of {', '.join(kernels)} is discarded"
        else:
            self.shortfall = "no kernel is launched"

    def follow(self, name: str, args: Any, kwargs: Any, result: Any, written: list[Any]) -> bool:
        """Returns whether the call's results depend on a kernel's."""
        replaced = tensors_in((args[0] if name in OVERWRITING else None, kwargs.get("out")))
        read = [each for each in tensors_in((args, kwargs)) if not any(each is other for other in replaced)]
        is_ignored = name in FACTORIES or (name in ("mul", "mul_") and type(args[1]) in (int, float) and not args[1])
        if not is_ignored and any(each in self._from_kernels for each in storages_in(read)):
            self._from_kernels.update(storages_in((result, written)))
            return True
        for tensor in replaced:
            if storages_in(tensor) and tensor.numel() * tensor.itemsize == tensor.untyped_storage().nbytes():
                self._from_kernels.discard(tensor.untyped_storage())
        return False

    def count(self, name: str, result: Any) -> None:
        """Note a call of PyTorch's own."""
        if name not in FACTORIES | COPYING | BOOKKEEPING and tensors_in(result):
            self.operators[name] = None
