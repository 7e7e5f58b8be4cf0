"""What every backend on a torch device shares, whether it runs eagerly or through a compiler."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from opwright._torch.profiler import HostWork, marked, profiling
from opwright.core.backend import Arithmetic, Backend, Evidence, Product, TensorFunction
from opwright.core.errors import UsageError, describe
from opwright.core.quoting import quoted
from opwright.execution.gpus import simulated_gpu_of


class OnDevice(Backend):
    """It finds out how the device does arithmetic, makes factories' results there, and watches for work on the host."""

    def __init__(self, device: str = "cpu") -> None:
        try:
            parsed = torch.device(device)
            self.device = "cpu" if parsed.type == "cpu" else device
            if parsed.type == "cpu":
                return
            module = device_module(device)
            if parsed.index is not None and hasattr(module, "set_device"):
                # Kernels that launch on the current device must find the one that this worker was given.
                module.set_device(parsed)
            torch.ones(1).to(device).cpu()
        except Exception as error:
            advice = ". Add --simulate to run without a GPU" if device == "cuda" else ""
            raise UsageError(f"the device {device!r} is not available: {describe(error, 200)}{advice}") from error
        if simulated_gpu_of(device):
            # It has the CPU's arithmetic, and one for each worker.
            return
        self.arithmetic = Arithmetic(tf32=_tf32_products(parsed.type), flush_to_zero=_flushes_subnormals(device))
        self.strided = _keeps_strides(device)
        if not self.strided:
            self.capabilities -= {"views", "dynamic", "recompile"}
        if hasattr(module, "device_count"):
            self.accelerators = max(1, module.device_count()) if parsed.index is None else 1
        if hasattr(module, "seed"):
            # Every worker would start from the same state, which would make a flaky kernel look steady.
            module.seed()

    def on_device(self, run: TensorFunction, inputs: Sequence[torch.Tensor], evidence: Evidence) -> TensorFunction:
        """`run`, marked for `watch`. If it takes no tensors, nothing else would send its results to the device."""
        if self.device == "cpu":
            return run
        if inputs:
            return marked(run)

        def create() -> Any:
            with torch.device(self.device):
                outputs = run()
            on_host = all(getattr(out, "is_cpu", True) for out in outputs)
            evidence.native = False if evidence.fell_back else not on_host or None
            return outputs

        return marked(create)

    @contextmanager
    def watch(self) -> Iterator[Evidence]:
        if self.device == "cpu":
            yield Evidence()
        else:
            with watch_with_profiler() as evidence:
                yield evidence

    def synchronize(self) -> None:
        if self.device != "cpu" and hasattr(module := device_module(self.device), "synchronize"):
            module.synchronize()
        super().synchronize()

    def script(self, inputs: str, dynamic: bool) -> str:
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
        return {"device": torch.device(self.device).type, **({} if self.device == "cpu" else _hardware(self.device))}


@contextmanager
def watch_with_profiler() -> Iterator[Evidence]:
    """Sees where the `marked` calls ran, on any device."""
    evidence = Evidence()
    with profiling() as profile:
        yield evidence
    seen = HostWork(profile)
    evidence.native, evidence.fell_back = seen.native, sorted(seen.fell_back)


def device_module(device: str) -> Any:
    """Such as `torch.cuda`. It is None for a device that has none."""
    return getattr(torch, torch.device(device).type, None)


def _keeps_strides(device: str) -> bool:
    """Lazy devices hold values only, and report every tensor as contiguous."""
    try:
        return not torch.ones(2, 3).t().to(device).is_contiguous()
    except Exception:
        return False


def _flushes_subnormals(device: str) -> bool:
    smallest_normal = torch.full((4,), torch.finfo(torch.float32).smallest_normal)
    try:
        return not (smallest_normal.to(device) * 0.5).cpu().any()
    except Exception:
        return False


def _tf32_products(kind: str) -> frozenset[Product]:
    """Each flag governs only its own operators. By default cuDNN's two are on, and that of matrix products is off."""
    backends: Any = torch.backends
    if kind == "cuda" and torch.cuda.is_tf32_supported():
        flags: dict[Product, Any] = {
            "matmul": backends.cuda.matmul,
            "conv": backends.cudnn.conv,
            "rnn": backends.cudnn.rnn,
        }
        return frozenset(product for product, flag in flags.items() if flag.fp32_precision == "tf32")
    return frozenset(("matmul", "conv") if kind == "xpu" and backends.mkldnn.allow_tf32 else ())


def _hardware(device: str) -> dict[str, str]:
    """The name and compute capability, as far as the device's module tells them."""
    facts, parsed, module = {}, torch.device(device), device_module(device)
    with suppress(Exception):
        facts["device_name"] = str(
            torch.backends.mps.get_name() if parsed.type == "mps" else module.get_device_name(parsed)
        )
    with suppress(Exception):
        capability = module.get_device_capability(parsed)
        if isinstance(capability, tuple):
            facts["compute_capability"] = ".".join(map(str, capability))
    return facts
