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


@contextmanager
def deferring_translation_errors() -> Iterator[dict[Any, Exception]]:
    """A call that cannot be translated stays in the graph as it is. This gives each such node, with its error."""
    from torch.onnx._internal.exporter import _core

    translate, errors = _core._handle_call_function_node_with_lowering, dict[Any, Exception]()

    def translate_or_keep(model: Any, call: Any, values: Any, *, graph_like: Any, **options: Any) -> None:
        try:
            translate(model, call, values, graph_like=graph_like, **options)
        except Exception as error:
            _core._handle_call_function_node(graph_like, call, values)
            errors[graph_like[-1]] = error

    with patch.object(_core, "_handle_call_function_node_with_lowering", translate_or_keep):
        yield errors
