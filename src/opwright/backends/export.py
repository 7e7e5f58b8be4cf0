"""`export`: `torch.export`, decomposed to Core ATen. An operator left outside that set is a fallback."""

from collections.abc import Sequence
from typing import Any

import torch

from opwright._torch import compilers
from opwright.backends._capture import capture, capture_source
from opwright.core.backend import Backend, Compiled, Evidence, TensorFunction, stage
from opwright.core.quoting import quoted


class Export(Backend):
    capabilities = frozenset({"grad", "mutation", "dynamic"})

    def compile(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        module, evidence = _decomposed(capture(fn, inputs))
        # Calling the module would check every input of a batch on every run, and they are known to fit.
        return Compiled(module.forward, evidence)

    def compile_dynamic(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        module, evidence = _decomposed(capture(fn, inputs, dynamic=True))

        def run(*tensors: torch.Tensor) -> Any:
            try:
                return module(*tensors)
            except (AssertionError, RuntimeError) as error:
                if str(error).startswith(("Guard failed", "Expected input at")):
                    raise NotImplementedError("the captured graph is specialised to its first shape") from error
                raise

        return Compiled(run, evidence)

    def refuses(self, error: BaseException) -> bool:
        return super().refuses(error) or compilers.is_data_dependent(error)

    def script(self, inputs: str, dynamic: bool) -> str:
        return (
            capture_source(inputs, dynamic=dynamic) + "exported = exported.run_decompositions()\nf = exported.module()"
        )

    def script_evidence(self) -> tuple[str, str]:
        return quoted(compilers.outside_core_aten), "outside_core_aten(exported)"

    def reset(self) -> None:
        compilers.forget_graphs()


def _decomposed(exported: Any) -> tuple[torch.nn.Module, Evidence]:
    with stage("lowering"), compilers.decomposing_quickly():
        exported = exported.run_decompositions()
        outside = compilers.outside_core_aten(exported)
        return exported.module(), Evidence(not outside, outside)
