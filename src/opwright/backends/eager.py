"""Eager PyTorch on the CPU or any other device."""

from collections.abc import Sequence

import torch

from opwright._torch.compilers import explain, forget_graphs
from opwright.backends._device import OnDevice
from opwright.core.backend import Compiled, Evidence, StageError, TensorFunction


class Eager(OnDevice):
    capabilities = frozenset({"grad", "mutation", "views", "dispatch", "eager", "dynamic", "autocast"})
    compiles = False

    def compile(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        # On another device, the evidence comes from `watch`.
        evidence = Evidence(native=self.device == "cpu" or None)
        return Compiled(self.on_device(fn, inputs, evidence), evidence)

    def compile_dynamic(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        forget_graphs()
        compiled = torch.compile(fn, backend="aot_eager", fullgraph=True, dynamic=True)
        calls = 0

        def run(*tensors: torch.Tensor) -> object:
            nonlocal calls
            calls += 1
            if calls == 1:
                try:
                    return compiled(*tensors)
                except Exception as error:
                    raise StageError(*(explain(error) or ("capture", error))) from error
            try:
                with torch.compiler.set_stance("fail_on_recompile"):
                    return compiled(*tensors)
            except RuntimeError as error:
                if "fail_on_recompile" in str(error):
                    raise NotImplementedError("the captured graph is specialised to its first shape") from error
                raise

        return self.compile(run, inputs)

    def script(self, inputs: str, dynamic: bool) -> str:
        capture = "f = torch.compile(f, backend='aot_eager', fullgraph=True, dynamic=True)\n" if dynamic else ""
        return capture + super().script(inputs, dynamic)
