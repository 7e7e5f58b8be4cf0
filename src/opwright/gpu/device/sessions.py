"""What surrounds a launch on the simulated GPU, in any language."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from opwright.gpu.device.graphs import capturing
from opwright.gpu.device.heap import DeviceHeap
from opwright.gpu.device.native import simulated_device
from opwright.gpu.faults import Stopped
from opwright.gpu.guards import GuardedHeap
from opwright.gpu.models import GPUS
from opwright.gpu.session import Session, Written, current_session


@contextmanager
def reporting_to(kernel: str) -> Iterator[Session]:
    """The open session. A file may launch a kernel outside any, as it is imported, and a constructor may too."""
    if session := current_session():
        with session.launching(kernel):
            yield session
        return
    device = simulated_device()
    try:
        # So does a reference, which runs on the host.
        yield Session(DeviceHeap(device) if device else GuardedHeap(), is_simulated=True, takes_host_tensors=True)
    except Stopped as stopped:
        raise RuntimeError(str(stopped)) from None


@contextmanager
def captured(tensors: list[torch.Tensor], kernel: str, simulate: Callable[[Session], Written]) -> Iterator[None]:
    """Adds the launch to a CUDA graph, if one is being captured."""
    if (capture := capturing()) is None:
        yield
        return

    def launch_again() -> None:
        with reporting_to(kernel) as session:
            session.launched(kernel, simulate(session))

    with capture.step(tensors) as steps:
        yield
        steps.append(launch_again)


def multiprocessors() -> tuple[int, int]:
    """How many the GPU reports, and how many it has. A simulated one may report fewer."""
    reported, name = torch.cuda.get_device_properties().multi_processor_count, torch.cuda.get_device_name()
    return reported, max([reported, *(each.multiprocessors for each in GPUS.values() if each.name == name)])
