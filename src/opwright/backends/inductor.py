"""`inductor[:DEVICE]`: the default backend of `torch.compile`, and the operators that it leaves to eager."""

from functools import partial

import torch

from opwright._torch import compilers
from opwright.backends.dynamo import Compile, record_fallbacks, staged
from opwright.core.backend import Evidence
from opwright.core.errors import UsageError, describe
from opwright.core.quoting import quoted


class Inductor(Compile):
    def __init__(self, device: str = "cpu") -> None:
        super().__init__(f"inductor:{device}")
        self._toolchain = {}
        if self.device == "cpu":
            try:
                self._toolchain["cpp_compiler"] = compilers.cpp_compiler()
            except Exception as error:
                raise UsageError(f"inductor needs a C++ compiler; install one or set CXX: {describe(error)}") from error
        elif torch.device(device).type in ("cuda", "xpu"):
            self._toolchain["triton"] = _triton_version()

    def graph_compiler(self, evidence: Evidence) -> compilers.GraphCompiler:
        return compilers.inductor(partial(record_fallbacks, evidence), _raise_staged)

    def script_evidence(self) -> tuple[str, str]:
        start = quoted(compilers.left_to_eager) + compilers.inductor_evidence_source()
        if on_host := super().script_evidence():
            return f"{start}\n{on_host[0]}", f"({on_host[1]}) + sorted(fell_back)"
        return start, "sorted(fell_back)"

    def describe(self) -> dict[str, str]:
        return super().describe() | self._toolchain


def _triton_version() -> str:
    """Without a working Triton, every case would fail to compile and be reported as the operator's error."""
    version = compilers.triton_version()
    if version is None:
        raise UsageError("inductor on a GPU needs Triton, which is not installed or does not support this GPU")
    return version


def _raise_staged(error: Exception) -> None:
    """A backward graph compiles inside autograd, where its errors would pass for errors in running."""
    if known := staged(error):
        raise known from error
