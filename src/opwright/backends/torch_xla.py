"""PyTorch/XLA: lazy tensors on the `xla` device. Its counters tell which operators it left to the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from opwright.backends._device import watch_with_profiler
from opwright.backends._standalone import needing_extra
from opwright.backends.eager import Eager
from opwright.core.backend import Arithmetic, Evidence, stage
from opwright.core.errors import UsageError
from opwright.core.quoting import quoted


def import_torch_xla() -> Any:
    import ctypes
    import os
    import sysconfig

    runtime = os.environ.setdefault("PJRT_DEVICE", "CPU").upper()
    os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
    os.environ.setdefault("XLA_COMPILATION_CACHE_SIZE", "128")
    if not runtime.startswith("TPU"):
        # Else it may look for a TPU by asking a cloud metadata server.
        os.environ["TPU_SKIP_MDS_QUERY"] = "1"
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
    if runtime == "CPU":
        os.environ["XLA_REGISTER_INSTALLED_PLUGINS"] = "0"
    # It links to libpython, which conda keeps off the loader's path.
    libpython = "{}/libpython{}.so.1.0".format(*sysconfig.get_config_vars("LIBDIR", "LDVERSION"))
    if os.path.exists(libpython):
        ctypes.CDLL(libpython)
    import torch_xla
    import torch_xla.backends
    import torch_xla.debug.metrics

    # Otherwise a TPU multiplies float32 in bfloat16, and every product would be reported as wrong.
    torch_xla.backends.set_mat_mul_precision("highest")
    return torch_xla


def fallbacks(metrics: Any) -> list[str]:
    """Each operator that goes to the CPU has a counter. Reading one number back is only a sync."""
    counted = {name for name in metrics.counter_names() if name.startswith("aten::")}
    return sorted(counted - {"aten::_local_scalar_dense"})


class TorchXla(Eager):
    capabilities = frozenset({"grad", "mutation", "dispatch", "eager"})
    # Every new graph is compiled, and then cached by its hash. Compiling many as one saves little, and each run
    # would trace them all again.
    compiles = True
    batch_size = 1
    packages = ("torch_xla",)

    def __init__(self, index: str = "0") -> None:
        if not index.isdigit():
            raise UsageError(f"xla takes a device index, not {index!r}. Set PJRT_DEVICE to choose its runtime")
        with needing_extra("torch-xla", "xla"):
            self._xla = import_torch_xla()
        if int(index) >= self._xla.device_count():
            raise UsageError(f"there is no device xla:{index}: this runtime has {self._xla.device_count()}")
        super().__init__(f"xla:{index}")
        self.arithmetic = Arithmetic(flush_to_zero=True)

    @contextmanager
    def watch(self) -> Iterator[Evidence]:
        metrics, evidence = self._xla.debug.metrics, Evidence()
        # torch.manual_seed does not reach this device.
        self._xla.manual_seed(torch.initial_seed() % 2**63, torch.device(self.device))
        metrics.clear_counters()
        # A call only records the graph.
        with stage("lowering"), watch_with_profiler() as profiled:
            yield evidence
        # The counters also count what a check itself calls, and miss a copy to the host that was written by hand.
        evidence.fell_back = (fallbacks(metrics) or profiled.fell_back) if profiled.fell_back else []
        evidence.native = profiled.native

    def fetch(self, tensor: torch.Tensor) -> torch.Tensor:
        with stage("compile"):
            return tensor.cpu()

    def script_setup(self) -> str:
        return f"{quoted(import_torch_xla)}metrics = import_torch_xla().debug.metrics"

    def script_evidence(self) -> tuple[str, str]:
        return f"{quoted(fallbacks)}metrics.clear_counters()", "fallbacks(metrics)"

    def describe(self) -> dict[str, str]:
        return {"device": "xla", "device_name": self._xla.runtime.device_type()}

    def reset(self) -> None:
        self._xla.debug.metrics.clear_all()
