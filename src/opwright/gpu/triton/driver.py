"""What takes the place of Triton's driver on the simulated GPU, and of its stopwatch."""

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton
import triton.testing
from triton.backends.driver import GPUDriver
from triton.backends.nvidia.driver import CudaDriver

from opwright.gpu.triton.launch import take_over_launches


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


def _start_driver(driver: Any) -> None:
    """The real one builds an extension against CUDA's driver."""
    driver.utils = SimpleNamespace(get_device_properties=_properties)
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
