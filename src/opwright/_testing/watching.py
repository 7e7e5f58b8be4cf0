"""`watch_kernels`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from opwright.core.call import Call
from opwright.core.names import gpu_name
from opwright.execution.kernel_sources import having_gpu
from opwright.execution.watched_call import watched_call
from opwright.gpu.budget import DEFAULT_SECONDS
from opwright.gpu.faults import KernelFault, Unjudged
from opwright.gpu.models import DEFAULT_GPU


@contextmanager
def watch_kernels(
    *,
    device: str = "cpu",
    configuration: int = 0,
    for_gpu: bool = True,
    gpu: str = DEFAULT_GPU,
    timeout: float = DEFAULT_SECONDS,
) -> Iterator[Callable[..., Any]]:
    """Yield `watched(function, *args, **kwargs)`, which makes that call in this process with its memory checked.

    It raises AssertionError for a bad access, and NotImplementedError for what cannot be simulated.

    Args:
        device: Where the call runs. With `for_gpu`, "cpu" stands for the GPU, and tensors are copied there and back.
        configuration: Which of its configurations each autotuned kernel takes.
        for_gpu: Code inside the block finds a GPU, which is simulated unless there is a real one.
        gpu: Which GPU is simulated: "A100", "H100" or "B200". A process keeps its first choice.
        timeout: The seconds of CPU time that simulating one call may take.
    """
    device = "cuda" if for_gpu and device == "cpu" else device

    def watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        try:
            return watched_call(function, Call(args, kwargs), device, configuration, timeout)
        except KernelFault as fault:
            raise AssertionError(str(fault)) from None
        except Unjudged as reason:
            raise NotImplementedError(str(reason)) from None

    with having_gpu(gpu_name(gpu)) if device.startswith("cuda") else nullcontext():
        yield watched
