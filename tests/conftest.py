import importlib
import os

os.environ.update(
    PJRT_DEVICE="CPU",
    TPU_SKIP_MDS_QUERY="1",
    XLA_REGISTER_INSTALLED_PLUGINS="0",
    JAX_PLATFORMS="cpu",
    ORT_DISABLE_TELEMETRY="1",
)

import pytest
import torch
from hypothesis import settings

from opwright.gpu.device.native import simulated_device

# Tests run on every core at once.
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def fork_server_with_everything(request):
    """A process has one fork server. If the first test to need it preloaded less, every later worker would be slow."""
    if hasattr(request.config, "workerinput"):
        importlib.import_module("helpers").start_shared_fork_server()


@pytest.fixture(autouse=True)
def no_simulated_gpu_is_left_behind(request):
    """It cannot be uninstalled, so a test that needs it runs in a process of its own."""
    before = simulated_device()
    yield
    assert simulated_device() is before or request.path.name.endswith("_on_device.py")
