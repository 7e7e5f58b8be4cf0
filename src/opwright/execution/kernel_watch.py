"""Watching one run of a user's kernels. It shows each ATen call to the guard zones and to the proof of work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from opwright._torch import TorchDispatchMode, backend_kernel, without_modes, written_arguments
from opwright.execution.gpus import kit_session
from opwright.execution.guarding import Guarding
from opwright.execution.on_host import GpuNeed
from opwright.execution.proof_of_work import ProofOfWork
from opwright.gpu.cuda.building.tools import failed_builds
from opwright.gpu.device.heap import DeviceHeap
from opwright.gpu.device.limits import beyond_simulation
from opwright.gpu.guards import GuardedHeap
from opwright.gpu.sampling import Sampling
from opwright.graph.nodes import tensors_in


@dataclass(frozen=True)
class KernelUse:
    """What is known of a candidate's kernels."""

    need: GpuNeed = field(default_factory=GpuNeed)
    #: It defines or imports a kernel, so the answer has to come from one.
    has_kernel: bool = False
    file: Path | None = None


class KernelWatch(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise a candidate's `torch.compile` would silently run eagerly."""
        return True

    def __init__(
        self, use: KernelUse, device: str, configuration: int, seconds: float, sampling: Sampling | None = None
    ) -> None:
        super().__init__()
        self.use, self._is_on_host = use, device == "cpu"
        self.session = kit_session(device, configuration, seconds)
        self.session.limits, self.session.sampling = {}, sampling
        self.guarding = Guarding(cast("DeviceHeap | GuardedHeap", self.session.heap))
        self.proof = ProofOfWork(self.session, has_kernel=use.has_kernel)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raises `Stopped`, even if the code inside has caught it."""
        session = self.session
        with session.opened(), self._modes():
            try:
                yield
            except Exception as error:
                if session.is_simulated and self.use.need.is_possible:
                    session.stopped = session.stopped or beyond_simulation(error)
                self._require_builds()
                raise
            self._require_builds()

    def _require_builds(self) -> None:
        """A file that would not build is an error, whatever its code has done about that."""
        if self.use.file in failed_builds:
            raise RuntimeError(failed_builds[self.use.file]) from None

    @contextmanager
    def _modes(self) -> Iterator[None]:
        with self.use.need.on_host() if self._is_on_host else nullcontext(), self:
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "overloadpacket", func).__name__
        written = tensors_in(written_arguments(func, args, kwargs))
        if not types and (kernel := backend_kernel(func, args)):
            result = self.call_custom_kernel(kernel, args, kwargs)
            self.guarding.note((result, args, kwargs), written)
            self.proof.follow(name, args, kwargs, result, written)
            return result
        result = self.guarding.call(func, args, kwargs, written)
        with without_modes():
            if not written and self.session.sampling is None:
                result = self.guarding.result(name, result)
            if not getattr(func, "is_view", False):
                self.guarding.note((result, args, kwargs), written)
                if self.proof.follow(name, args, kwargs, result, written):
                    result = self.proof.escaping(result)
                self.proof.count(name, result)
        return result

    def call_custom_kernel(self, kernel: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """A custom operator's own allocations and launches are to be watched too."""
        with self._modes():
            return kernel(*args, **kwargs)
