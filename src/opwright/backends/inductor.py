"""`inductor[:DEVICE]`: the default backend of `torch.compile`, and the operators that it leaves to eager."""

from collections.abc import Callable, Sequence
from functools import partial
from unittest.mock import patch

import torch

from opwright._torch import compilers
from opwright._torch.inductor_passes import OPTIMISATIONS, watching_rewrites, with_settings
from opwright.backends.dynamo import Compile, record_fallbacks, staged
from opwright.core.backend import Blame, Evidence
from opwright.core.errors import UsageError, describe
from opwright.core.quoting import quoted

#: The stages before Inductor, the first one first, each with the backend of torch.compile that stops after it.
_EARLIER = {
    "Dynamo": "eager",
    "AOTAutograd": "aot_eager",
    "the decompositions or the partitioner": "aot_eager_decomp_partition",
}
_REWRITES, _REST = "Inductor's graph rewrites", "Inductor's lowering or code generation"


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
        if self.name != "inductor":
            return super().graph_compiler(evidence)
        return compilers.inductor(partial(record_fallbacks, evidence), _raise_staged)

    def blame(self, is_cured: Callable[[], bool], likely: Sequence[Blame]) -> Blame | None:
        def is_right_without(rewrite: str) -> bool:
            with watching_rewrites(without=rewrite):
                return is_cured()

        def is_right_up_to(backend: str) -> bool:
            with patch.object(self, "name", backend):
                return is_cured()

        # Only a rewrite is cheap to confirm. Each optimisation that is turned off costs a build.
        for each in sorted(likely, key=lambda each: not each.rewrite):
            if not each.rewrite or is_right_without(each.rewrite):
                return each
        with watching_rewrites() as applied:
            if is_cured():
                return None
        for stage, backend in _EARLIER.items():
            if not is_right_up_to(backend):
                return Blame(stage)
        # An early rewrite may only prepare the ground for the one that is wrong.
        if rewrite := next(filter(is_right_without, dict.fromkeys(reversed(applied))), None):
            return Blame(_REWRITES, rewrite)
        for optimisation, settings in OPTIMISATIONS.items():
            with with_settings(settings):
                if is_cured():
                    return Blame(f"Inductor's {optimisation}")
        return Blame(_REST)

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
