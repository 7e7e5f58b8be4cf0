"""The private part of the ONNX exporter that its backend needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch


@cache
def _cached_onnx_registry() -> tuple[type, Any]:
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    return ONNXRegistry, staticmethod(cache(ONNXRegistry.from_torchlib))


def has_onnx_registry() -> bool:
    return bool(_cached_onnx_registry.cache_info().currsize)


@contextmanager
def reusing_onnx_registry() -> Iterator[None]:
    """Each export builds the same table of translations again, which is most of the cost of a small one."""
    registry, build = _cached_onnx_registry()
    with patch.object(registry, "from_torchlib", build):
        yield
