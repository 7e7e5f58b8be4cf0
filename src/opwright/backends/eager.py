"""Eager PyTorch on the CPU or any other device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from opwright._torch.compilers import explain, forget_graphs
from opwright._torch.profiler import HostWork, marked, profiling
from opwright.backends._devices import arithmetic_of, hardware_of, keeps_strides
from opwright.core.backend import Backend, Compiled, Evidence, StageError, TensorFunction
from opwright.core.errors import UsageError, describe
from opwright.core.quoting import quoted


@contextmanager
def watch_with_profiler() -> Iterator[Evidence]:
    """Sees where the `marked` calls ran, on any device."""
    evidence = Evidence()
    with profiling() as profile:
        yield evidence
    seen = HostWork(profile)
    evidence.native, evidence.fell_back = seen.native, sorted(seen.fell_back)


class Eager(Backend):
    capabilities = frozenset({"grad", "mutation", "views", "dispatch", "eager", "dynamic"})
    compiles = False

    def __init__(self, device: str = "cpu") -> None:
        self.device = "cpu" if torch.device(device).type == "cpu" else device
        if self.device == "cpu":
            return
        try:
            torch.ones(1).to(device).cpu()
            if torch.device(device).index is not None and hasattr(self._module, "set_device"):
                # Kernels that launch on the current device must find the one that this worker was given.
                self._module.set_device(torch.device(device))
        except Exception as error:
            raise UsageError(f"the device {device!r} is not available: {describe(error, 200)}") from error
        self.arithmetic, self.strided = arithmetic_of(device), keeps_strides(device)
        if not self.strided:
            self.capabilities -= {"views", "dynamic"}

    @property
    def _module(self) -> Any:
        return getattr(torch, torch.device(self.device).type, None)

    def compile(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        if self.device == "cpu":
            return Compiled(fn)
        if inputs:
            return Compiled(marked(fn))
        evidence = Evidence()

        def create() -> Any:
            with torch.device(self.device):
                outputs = fn()
            evidence.native = any(not getattr(out, "is_cpu", True) for out in outputs) or None
            return outputs

        return Compiled(marked(create), evidence)

    @contextmanager
    def watch(self) -> Iterator[Evidence]:
        if self.device == "cpu":
            yield Evidence(native=True)
        else:
            with watch_with_profiler() as evidence:
                yield evidence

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

        return Compiled(run if self.device == "cpu" else marked(run))

    def script(self, inputs: str, dynamic: bool) -> str:
        if dynamic:
            return "f = torch.compile(f, backend='aot_eager', fullgraph=True, dynamic=True)"
        if inputs == "()" and self.device != "cpu":
            return f"def f(f=f):\n    with torch.device({self.device!r}):\n        return f()"
        return ""

    def script_evidence(self) -> tuple[str, str] | None:
        if self.device == "cpu":
            return None
        start = "f = marked(f)\nprofile = torch.autograd.profiler.profile(record_shapes=True).__enter__()"
        return quoted(
            marked, HostWork
        ) + start, "profile.__exit__(None, None, None) or sorted(HostWork(profile).fell_back)"

    def describe(self) -> dict[str, str]:
        hardware = {} if self.device == "cpu" else hardware_of(self.device)
        return {"device": torch.device(self.device).type, **hardware}
