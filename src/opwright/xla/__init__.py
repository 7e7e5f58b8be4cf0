"""A `torch.compile` backend that lowers Core ATen to XLA through JAX, and counts every fallback.

Use it as `torch.compile(model, backend="opwright_xla")`.
"""

from importlib.util import find_spec

if find_spec("jax") is None:
    raise ImportError("opwright.xla needs JAX: pip install 'opwright[xla]'")

from opwright.xla._backend import hlo
from opwright.xla._metrics import clear_metrics, counters, metrics_report
from opwright.xla._table import register_lowering

__all__ = ["clear_metrics", "counters", "hlo", "metrics_report", "register_lowering"]
