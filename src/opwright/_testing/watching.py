"""`watch_kernels`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from opwright.core.call import Call
from opwright.execution.kernel_sources import take_over_triton
from opwright.execution.kernel_watch import KernelUse, KernelWatch
from opwright.gpu.device.pretence import Pretence
from opwright.gpu.faults import KernelFault, Unjudged
from opwright.graph.nodes import tensors_in


@contextmanager
def watch_kernels(*, device: str = "cpu", configuration: int = 0, for_gpu: bool = True) -> Iterator[Callable[..., Any]]:
    """Yield `watched(function, *args, **kwargs)`, which makes that call in this process with its memory checked.

    It raises AssertionError for a bad access, and NotImplementedError for what cannot be simulated.

    Args:
        device: Where the tensors are. On the CPU, Triton kernels are simulated, and Triton stays set up for that.
        configuration: Which of its configurations each autotuned kernel takes.
        for_gpu: On the CPU, tell code inside the block that it has a GPU.
    """

    def watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        watch, call = (
            KernelWatch(KernelUse(Pretence(for_gpu)), configuration, is_simulated=device == "cpu"),
            Call(args, kwargs),
        )
        given = [each for each in call.leaves() if isinstance(each, torch.Tensor) and not each.requires_grad]
        guarded = dict(
            zip(map(id, given), watch.guarding.inputs(given, [f"x{k}" for k in range(len(given))]), strict=True)
        )
        try:
            with watch.watching():
                result = call.map(lambda leaf: guarded.get(id(leaf), leaf)).apply(function)
            watch.guarding.heap.check(tensors_in(result))
        except KernelFault as fault:
            raise AssertionError(str(fault)) from None
        except Unjudged as reason:
            raise NotImplementedError(str(reason)) from None
        for tensor in given:
            tensor.untyped_storage().copy_(guarded[id(tensor)].untyped_storage())
        return result

    if for_gpu:
        take_over_triton(device)
    with Pretence(for_gpu and device == "cpu").around():
        yield watched
