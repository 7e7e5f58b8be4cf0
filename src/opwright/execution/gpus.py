"""Which GPU, if any, the code under test gets: a real one, or the simulated one."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from opwright.core.backend import Backend
from opwright.core.errors import UsageError
from opwright.core.heartbeat import own_heartbeat, untimed
from opwright.core.timing import STEPS
from opwright.gpu.budget import DEFAULT_SECONDS, Budget
from opwright.gpu.device.build import DeviceUnavailable
from opwright.gpu.device.heap import DeviceHeap
from opwright.gpu.device.installing import install
from opwright.gpu.device.native import Device, simulated_device
from opwright.gpu.guards import GuardedHeap
from opwright.gpu.models import GPUS
from opwright.gpu.session import Session
from opwright.gpu.tuning import Tuning

#: With so few, the programs of a persistent kernel get several tiles each even on small inputs.
_MULTIPROCESSORS = 6


def simulate_gpu(name: str) -> Device:
    """Give this process a simulated GPU of that name."""
    try:
        with untimed():
            device = install(replace(GPUS[name], multiprocessors=_MULTIPROCESSORS), STEPS.warning)
    except DeviceUnavailable as error:
        raise UsageError(str(error)) from error
    device.draw_as_cpu()
    return device


def simulated_gpu_of(device: str) -> Device | None:
    """The simulated GPU, if that is what this device's tensors are on."""
    return simulated_device() if device.startswith("cuda") else None


def is_real_gpu(device: str) -> bool:
    return device.startswith("cuda") and simulated_device() is None


def kit_session(device: str, configuration: int = 0, seconds: float = DEFAULT_SECONDS) -> Session:
    """A simulation has its own limit, in CPU time, so the parent is told that the worker is still at work."""
    simulated = simulated_gpu_of(device)
    heap, budget = DeviceHeap(simulated) if simulated else GuardedHeap(), Budget(seconds, own_heartbeat.beat)
    return Session(heap, not is_real_gpu(device), Tuning(configuration), budget, untimed=untimed)


def checking_launches(backend: Backend, seconds: float = DEFAULT_SECONDS) -> AbstractContextManager[None]:
    """Surrounds a run whose kernels nothing else watches, such as a compiler's. It raises `Stopped`."""
    return kit_session(backend.device, 0, seconds).opened() if simulated_gpu_of(backend.device) else nullcontext()


@dataclass(frozen=True)
class Placement:
    """Where a user's code is to run."""

    device: str = "cpu"
    #: If it turns out to need a GPU, it is moved to a simulated one of this name.
    spare_gpu: str | None = None

    @staticmethod
    def on(backend: Backend, gpu: str) -> "Placement":
        """A compiler is tested on the device that was named, whatever the code asks for."""
        return Placement(backend.device, gpu if backend.device == "cpu" and not backend.compiles else None)
