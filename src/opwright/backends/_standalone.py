"""What adapters of outside runtimes share: their optional packages, and plain inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from opwright.core.errors import UsageError, describe, install_line


@contextmanager
def needing_extra(extra: str, backend: str) -> Iterator[None]:
    """Surround the imports of a backend's optional packages."""
    try:
        yield
    except ImportError as error:
        raise UsageError(f"the backend {backend!r} needs `{install_line(extra)}`: {describe(error, 200)}") from error


def dense_copies(tensors: Any) -> list[torch.Tensor]:
    """Plain copies, for a runtime that has no strides and no lazy conjugation."""
    return [t.detach().clone(memory_format=torch.contiguous_format) for t in tensors]
