"""Making the device known to torch. That cannot be undone, so it waits until the device is first asked for."""

import threading
from functools import partial
from typing import Any

import torch

from opwright._torch import python_device
from opwright.xla import _lowerings
from opwright.xla._device import hub_kernels
from opwright.xla._device.autocast import with_casts
from opwright.xla._device.calls import dispatch, forget_traces
from opwright.xla._device.kernels import COMPOSITES, KERNELS, overload
from opwright.xla._device.memory import NAME
from opwright.xla._device.optimizers import OPTIMIZER_KERNELS
from opwright.xla._device.recording import GENERATOR
from opwright.xla._device.runtime import DeviceGenerator, Runtime
from opwright.xla._device.transfers import copied_storage
from opwright.xla._nodes import base_name
from opwright.xla._table import LISTENERS, LOWERINGS

_LOCK = threading.Lock()
#: A registration ends with its library.
_LIBRARIES: dict[str, torch.library.Library] = {}
_REGISTERED: set[Any] = set()
_AUTOCAST: set[Any] = set()
#: torch's own kernels for these allocate, copy between devices, or loop over a list.
_LEFT_TO_TORCH = (
    "_to_copy",
    "copy",
    "empty",
    "new_empty",
    "_foreach",
    "resize",
    "lift_fresh",
    "_unsafe_view",
    "detach",
)


def _library(namespace: str) -> torch.library.Library:
    if namespace not in _LIBRARIES:
        _LIBRARIES[namespace] = torch.library.Library(namespace, "IMPL")
    return _LIBRARIES[namespace]


def _record_whole(op: Any) -> None:
    """Without a kernel of its own, torch would take many an operator apart into writes to empty tensors."""
    for each in python_device.with_in_place_form(op) if python_device.is_dispatched(op) else ():
        is_left = each.is_view or (each.namespace == "aten" and base_name(each).startswith(_LEFT_TO_TORCH))
        if not (is_left or each in _REGISTERED or python_device.has_implicit_kernel(each)):
            _REGISTERED.add(each)
            _library(each.namespace).impl(each, partial(dispatch, each), python_device.KEY)


def _follow_cpu_autocast() -> None:
    for op in set(python_device.autocast_on_cpu()) - _AUTOCAST:
        _AUTOCAST.add(op)
        _library(op.namespace).impl(op, partial(with_casts, op), f"Autocast{python_device.KEY}")


def _on_new_lowering(op: Any) -> None:
    _follow_cpu_autocast()
    _record_whole(op)
    forget_traces()


def _register() -> None:
    python_device.claim(NAME, Runtime(), copied_storage, DeviceGenerator)
    # Autograd starts a thread for each device at its first backward pass, and has none for a device that comes later.
    torch.autograd.set_multithreading_enabled(False)
    GENERATOR.manual_seed(torch.initial_seed())
    _library("_").fallback(dispatch, python_device.KEY)
    for name, kernel in (KERNELS | OPTIMIZER_KERNELS).items():
        _REGISTERED.add(overload(name))
        _library("aten").impl(name, kernel, python_device.KEY)
    for name, kernel in COMPOSITES.items():
        _library("aten").impl(name, kernel, f"Autograd{python_device.KEY}")
        _library("aten").impl(name, kernel, python_device.KEY)
    # Reading and writing apply the lazy bits themselves.
    for key in ("Conjugate", "Negative"):
        _library("aten").impl("_copy_from", torch.library.fallthrough_kernel, key)
    for op in (*LOWERINGS, *_lowerings.decompositions()):
        _record_whole(op)
    _library("_").fallback(torch.library.fallthrough_kernel, f"Autocast{python_device.KEY}")
    _follow_cpu_autocast()
    torch.set_autocast_dtype(NAME, torch.get_autocast_dtype("cpu"))
    hub_kernels.admit_device()
    LISTENERS.append(_on_new_lowering)


def device() -> torch.device:
    """The XLA device, for `.to()` and `device=`. Its tensors hold arrays on JAX's default device."""
    with _LOCK:
        if not python_device.is_available():
            raise RuntimeError(f"the XLA device needs torch 2.10 or later, and this is {torch.__version__}")
        if (owner := python_device.owner()) is None:
            _register()
        elif owner != NAME:
            raise RuntimeError(
                f"torch allows one out-of-tree device in a process, and {owner!r} is that already. Use the XLA"
                ' device in another process, or keep tensors on the CPU and use torch.compile(backend="opwright_xla")'
            )
    return torch.device(NAME, 0)
