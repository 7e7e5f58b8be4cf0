"""What takes the place of Triton's driver on the simulated GPU, and of its stopwatch."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
import triton.testing
from triton.backends.driver import GPUDriver
from triton.backends.nvidia.driver import CudaDriver
from triton.compiler import ASTSource

from opwright.gpu.device.sessions import reporting_to
from opwright.gpu.faults import CannotSimulate
from opwright.gpu.triton.frontend import compile_source
from opwright.gpu.triton.launch import launch_compiled, take_over_launches


def _properties(index: int) -> dict[str, int]:
    own: Any = torch.cuda.get_device_properties(index)
    return {
        "multiprocessor_count": own.multi_processor_count,
        "max_shared_mem": own.shared_memory_per_block_optin,
        "max_num_regs": own.regs_per_multiprocessor,
        "warpSize": own.warp_size,
        "sm_clock_rate": own.clock_rate,
        "mem_clock_rate": own.memory_clock_rate,
        "mem_bus_width": own.memory_bus_width,
    }


def _load_binary(name: str, cubin: bytes, shared: int, device: int) -> tuple[object, int, int, int, int]:
    """Handles for the module and the function, the registers and spills of a thread, and the most threads."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = (max(map(int, re.findall(rf"{field}:(\d+)", usage))) for field in ("REG", "STACK"))
    return (
        object(),
        0,
        registers,
        stack // 4,
        min(1024, _properties(device)["max_num_regs"] // max(registers, 1) // 32 * 32),
    )


class _Launcher:
    """For a kernel that has been compiled already, and is launched as `compiled[grid](...)`."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._source, self._metadata = source, metadata

    def __call__(self, x: int, y: int, z: int, *rest: Any) -> None:
        with reporting_to(self._metadata.name) as session:
            if not isinstance(self._source, ASTSource):
                raise CannotSimulate("a kernel that is compiled from IR is not simulated")
            # A stream, a function, two kinds of metadata and two hooks come before the arguments.
            given = dict(zip(self._source.signature, rest[6:], strict=False))
            options = {name: getattr(self._metadata, name) for name in ("debug", "num_warps", "num_stages", "num_ctas")}
            launch_compiled(session, compile_source(self._source, options, given), (x, y, z), self._metadata)


def _start_driver(driver: Any) -> None:
    """The real one builds an extension against CUDA's driver."""
    driver.launcher_cls = _Launcher
    driver.utils = SimpleNamespace(
        get_device_properties=_properties, load_binary=_load_binary, unload_module=lambda module: None
    )
    GPUDriver.__init__(driver)


def _run_once(call: Callable[[], None], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    """A simulated kernel's time means nothing, and files often time their kernels as they are imported."""
    call()
    return [1.0] * len(quantiles) if quantiles and len(quantiles) > 1 else 1.0


def install() -> None:
    take_over_launches()
    CudaDriver.__init__ = _start_driver
    CudaDriver.is_active = staticmethod(torch.cuda.is_available)
    triton.runtime.driver.set_active(CudaDriver())
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _run_once
    # Timings from here must not be kept for a real GPU to read.
    os.environ["TRITON_CACHE_AUTOTUNING"] = "0"
