"""A device and a `torch.compile` backend that lower Core ATen to XLA through JAX, and count every fallback.

Use them as `model.to(xla.device())` and `torch.compile(model, backend="opwright_xla")`.
"""

from importlib.util import find_spec

if find_spec("jax") is None:
    raise ImportError("opwright.xla needs JAX: pip install 'jax>=0.8'")

from opwright.xla._backend import hlo, use_persistent_cache
from opwright.xla._device.recording import sync
from opwright.xla._device.registration import device
from opwright.xla._metrics import clear_metrics, counters, metrics_report
from opwright.xla._notices import fallback_policy
from opwright.xla._table import register_lowering

__all__ = [
    "clear_metrics",
    "counters",
    "device",
    "fallback_policy",
    "hlo",
    "metrics_report",
    "register_lowering",
    "sync",
    "use_persistent_cache",
]
