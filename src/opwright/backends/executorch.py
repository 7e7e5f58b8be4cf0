"""ExecuTorch with the XNNPACK delegate. An operator that is left to a portable kernel has fallen back."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from opwright._torch import compilers
from opwright.backends._capture import capture, capture_source
from opwright.backends._standalone import dense_copies, needing_extra
from opwright.core.backend import Arithmetic, Backend, Compiled, Evidence, TensorFunction, stage
from opwright.core.quoting import quoted

_REFUSAL = re.compile(
    r"Missing (out variants|operator)|is not (in )?(Core )?Aten (Canonical|opset)|Unhandled dtype|mismatched dtypes",
    re.IGNORECASE,
)


def to_xnnpack(exported: Any) -> Any:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    return to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()


def explained(action: Any, *arguments: Any) -> Any:
    """The runtime raises only an error code, and logs the reason."""
    import contextlib
    import io

    try:
        with contextlib.redirect_stderr(io.StringIO()) as log:
            return action(*arguments)
    except RuntimeError as error:
        reasons = [line.partition("] ")[2] for line in log.getvalue().splitlines() if "cpuinfo" not in line]
        raise RuntimeError(" ".join([*reasons[:2], str(error)])) from error


def load_forward(exported: Any, lowered: Any) -> TensorFunction:
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(lowered.buffer)
    explained(program.load_method, "forward")
    # Inputs that are written to are returned ahead of the outputs.
    count = len(exported.graph_signature.user_outputs)
    return lambda *tensors: explained(program.load_method("forward").execute, dense_copies(tensors))[-count:]


def fallbacks(lowered: Any) -> list[str]:
    """`executorch_prim` operators only handle sizes and views."""
    names = {operator.name for operator in lowered.executorch_program.execution_plan[0].operators}
    return sorted(name for name in names if not name.startswith("executorch_prim::"))


class ExecuTorch(Backend):
    # Many cases fall back, and a batch with one such case is split.
    batch_size = 16
    arithmetic = Arithmetic(flush_to_zero=True)
    packages = ("executorch",)

    def __init__(self) -> None:
        with needing_extra("executorch", "executorch"):
            import executorch.backends.xnnpack.partition.xnnpack_partitioner
            import executorch.runtime  # noqa: F401

    def compile(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        exported = capture(fn, dense_copies(inputs))
        with stage("lowering"), compilers.decomposing_quickly():
            lowered = to_xnnpack(exported)
        with stage("compile"):
            run = load_forward(exported, lowered)
        fell_back = fallbacks(lowered)
        delegated = bool(lowered.executorch_program.execution_plan[0].delegates)
        return Compiled(run, Evidence(False if fell_back else delegated or None, fell_back))

    def refuses(self, error: BaseException) -> bool:
        return bool(_REFUSAL.search(str(error))) or super().refuses(error) or compilers.is_data_dependent(error)

    def script(self, inputs: str, dynamic: bool) -> str:
        return (
            quoted(dense_copies, to_xnnpack, explained, load_forward)
            + capture_source(f"tuple(dense_copies({inputs}))")
            + "lowered = to_xnnpack(exported)\nf = load_forward(exported, lowered)"
        )

    def script_evidence(self) -> tuple[str, str]:
        return quoted(fallbacks), "fallbacks(lowered)"

    def reset(self) -> None:
        compilers.forget_graphs()
