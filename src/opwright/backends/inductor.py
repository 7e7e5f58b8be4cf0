"""`inductor[:DEVICE]`: the default backend of `torch.compile`, and the operators that it leaves to eager."""

from functools import partial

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

    def graph_compiler(self, evidence: Evidence) -> compilers.GraphCompiler:
        return compilers.inductor(partial(record_fallbacks, evidence), _raise_staged)

    def script_evidence(self) -> tuple[str, str]:
        return quoted(compilers.left_to_eager) + compilers.inductor_evidence_source(), "sorted(fell_back)"

    def describe(self) -> dict[str, str]:
        return super().describe() | self._toolchain


def _raise_staged(error: Exception) -> None:
    """A backward graph compiles inside autograd, where its errors would pass for errors in running."""
    if known := staged(error):
        raise known from error
