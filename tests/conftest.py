import os

os.environ.update(
    PJRT_DEVICE="CPU",
    TPU_SKIP_MDS_QUERY="1",
    XLA_REGISTER_INSTALLED_PLUGINS="0",
    JAX_PLATFORMS="cpu",
    ORT_DISABLE_TELEMETRY="1",
)

import torch
from hypothesis import settings

# Tests run on every core at once.
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
