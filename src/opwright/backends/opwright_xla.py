"""`opwright_xla` and its device, with the counters as the evidence. They join by entry point, as any vendor's do."""

import importlib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from opwright.backends._jax import prepare_environment
from opwright.backends.dynamo import Compile
from opwright.backends.eager import Eager
from opwright.core.backend import Arithmetic, Compiled, Evidence, TensorFunction, stage
from opwright.core.errors import UsageError

_RESETS_FOR_A_PURGE = 500
_FALLBACKS = '[name for name in opwright.xla.counters() if name.startswith("aten::")]'


def _library() -> Any:
    prepare_environment()
    try:
        return importlib.import_module("opwright.xla")
    except ImportError as error:
        raise UsageError(str(error)) from error


def _grown(before: dict[str, int], after: dict[str, int], prefix: str = "") -> list[str]:
    return [name for name, count in after.items() if count > before.get(name, 0) and name.startswith(prefix)]


class OpwrightXlaDevice(Eager):
    capabilities = Eager.capabilities - {"autocast"}
    # Each case's calls compile as one program, which the cases that differ only in their values share.
    compiles, batch_size = True, 1
    packages = ("jax", "jaxlib")

    def __init__(self) -> None:
        self._xla = _library()
        try:
            device = self._xla.device()
        except RuntimeError as error:
            raise UsageError(str(error)) from error
        super().__init__(str(device))
        self.accelerators, self._resets = 0, itertools.count(1)

    @contextmanager
    def watch(self) -> Iterator[Evidence]:
        """A call that copies to the host may have computed there, which no counter shows."""
        metrics = importlib.import_module("opwright.xla._metrics")
        evidence, before, copies = Evidence(), self._xla.counters(), metrics.events("copies to the host")
        yield evidence
        with stage("compile"):
            self._xla.sync()
        evidence.fell_back = _grown(before, self._xla.counters(), "aten::")
        evidence.native = False if evidence.fell_back else copies == metrics.events("copies to the host") or None

    def compile(self, fn: TensorFunction, inputs: Sequence[torch.Tensor]) -> Compiled:
        def run(*tensors: torch.Tensor) -> Any:
            with nullcontext() if tensors else torch.device(self.device):
                return fn(*tensors)

        return Compiled(run)

    def synchronize(self) -> None:
        self._xla.sync()

    def reset(self) -> None:
        """Cases share many of their traces, so those are dropped only now and then."""
        if not next(self._resets) % _RESETS_FOR_A_PURGE:
            importlib.import_module("opwright.xla._device.calls").forget_traces()
            importlib.import_module("opwright.xla._executable").forget_programs()
            importlib.import_module("jax").clear_caches()

    def script_setup(self) -> str:
        return "import opwright.xla\n\nopwright.xla.device()"

    def script_evidence(self) -> tuple[str, str]:
        return "opwright.xla.clear_metrics()", _FALLBACKS


class OpwrightXla(Compile):
    arithmetic = Arithmetic(flush_to_zero=True)
    packages = ("jax", "jaxlib")
    # Each case runs its whole batch, and XLA has little fixed cost to share.
    batch_size = 8

    def __init__(self) -> None:
        self._xla = _library()
        super().__init__("opwright_xla")

    @contextmanager
    def watch(self) -> Iterator[Evidence]:
        evidence, before = Evidence(), self._xla.counters()
        yield evidence
        evidence.fell_back = _grown(before, self._xla.counters(), "aten::")
        if _grown(before, self._xla.counters()):
            evidence.native = not evidence.fell_back

    def reset(self) -> None:
        super().reset()
        importlib.import_module("opwright.xla._executable").forget_programs()

    def script_evidence(self) -> tuple[str, str]:
        return "import opwright.xla", _FALLBACKS
