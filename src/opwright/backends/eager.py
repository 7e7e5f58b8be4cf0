"""Eager PyTorch on the CPU or any other device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from opwright._torch import reset_dynamo
from opwright.core.backend import Backend, Compiled, Evidence, TensorFunction, stage
from opwright.core.errors import UsageError, describe


class Eager(Backend):
    capabilities = frozenset({"grad", "mutation", "views", "dispatch", "eager", "dynamic"})
    compiles = False

    def __init__(self, device: str = "cpu") -> None:
        self.device = "cpu" if torch.device(device).type == "cpu" else device
        try:
            torch.ones(1).to(self.device).cpu()
        except Exception as error:
            raise UsageError(f"the device {device!r} is not available: {describe(error, 200)}") from error

    @contextmanager
    def watch(self) -> Iterator[Evidence]:
        yield Evidence(native=True if self.device == "cpu" else None)

    def compile_dynamic(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        reset_dynamo()
        compiled = torch.compile(fn, backend="aot_eager", fullgraph=True, dynamic=True)
        calls = 0

        def run(*tensors: torch.Tensor) -> object:
            nonlocal calls
            calls += 1
            if calls == 1:
                with stage("capture"):
                    return compiled(*tensors)
            try:
                with torch.compiler.set_stance("fail_on_recompile"):
                    return compiled(*tensors)
            except RuntimeError as error:
                if "fail_on_recompile" in str(error):
                    raise NotImplementedError("the captured graph is specialised to its first shape") from error
                raise

        return Compiled(run)

    def script(self, inputs: str, dynamic: bool) -> str:
        return "f = torch.compile(f, backend='aot_eager', fullgraph=True, dynamic=True)" if dynamic else ""
