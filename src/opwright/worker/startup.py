"""What the fork server imports, so that a new worker is ready in milliseconds, and how a worker then starts.

No import here may run an operator, because a fork hangs once its parent has started torch's or JAX's threads.
"""

import gc

import numpy as np
import torch

import opwright.worker.handlers  # noqa: F401
from opwright.checks import CHECKS
from opwright.checks._check import load_check

for _name in CHECKS:
    load_check(_name)

# This keeps the garbage collector from touching, and so copying, every page that the workers share.
gc.freeze()


def prepare_process() -> None:
    gc.freeze()
    gc.enable()
    # Forks share their random state, which would make a flaky kernel look steady.
    torch.default_generator.seed()
    np.random.seed()
