"""Choosing what the fork server imports once, so that its workers need not.

CUDA cannot be used in a fork of a process that has initialised it. PyTorch's OpInfos do that when they are imported,
so each worker imports those for itself.
"""

import multiprocessing
from collections.abc import Sequence

from opwright.checks import spec_of
from opwright.core.setup import Setup

#: JAX itself reads settings as it is imported, so only its slowest dependency is loaded ahead.
_FOR_BACKEND = {
    "inductor": ["opwright._torch.preload.inductor"],
    "export": ["opwright._torch.preload.export"],
    "onnxruntime": ["opwright._torch.preload.export", "opwright._torch.preload.onnx"],
    "opwright_xla": ["ml_dtypes"],
    "torchax": ["ml_dtypes"],
}


def preload_for(setup: Setup, checks: Sequence[str] = (), *, traces: bool = False, is_small: bool = False) -> None:
    """Preload for these checks, or with `traces` for any use of Dynamo. It has no effect once a worker has started.

    A run that `is_small` leaves to each worker what only some operators need.
    """
    specs = list(map(spec_of, checks))
    modules = ["opwright.worker.environment", "opwright.worker.startup", setup.source.loaded_by.partition(":")[0]]
    modules += setup.source.preloads(is_small=is_small)
    # A Python caller's operators may be custom operators, whose first call imports Dynamo.
    if traces or setup.backend != "cpu" or setup.objects or any(spec.traces for spec in specs):
        modules.append("opwright._torch.preload.dynamo")
    elif any(spec.uses_transforms for spec in specs):
        modules.append("opwright._torch.preload.symbolic_shapes")
    modules += [name for word in setup.backend.lower().split(":") for name in _FOR_BACKEND.get(word, ())]
    multiprocessing.set_forkserver_preload(modules)
