"""Telling whether a device can still be used after an error."""

import re

import torch

from opwright.core.backend import Backend

#: An error that is queued but not sticky is reported once, and a few may be queued.
_TRIES = 4
_OUT_OF_MEMORY = re.compile(r"out of memory|ALLOC_FAILED|RESOURCE_EXHAUSTED|failed to allocate memory", re.IGNORECASE)


def has_device(backend: Backend) -> bool:
    return backend.device != "cpu" or bool(backend.accelerators)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, (torch.OutOfMemoryError, MemoryError)) or bool(_OUT_OF_MEMORY.search(str(error)[:600]))


def is_spoilt(backend: Backend) -> bool:
    """After a device-side assert, every later call in the process fails. Errors that are not sticky are drained."""
    return not any(_works(backend) for _ in range(_TRIES))


def _works(backend: Backend) -> bool:
    try:
        backend.synchronize()
        one = backend.place(torch.ones(1))
        try:
            # Some devices still copy when they no longer launch kernels.
            backend.fetch(one + one)
        except Exception as error:
            return backend.refuses(error)
    except Exception:
        return False
    return True
