"""The state of torch's random number generators, on the CPU and on every accelerator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def _generators() -> Iterator[tuple[Any, Any]]:
    """Each device's module, and the device as that module's functions take it."""
    for kind in ("cuda", "xpu", "mps", torch._C._get_privateuse1_backend_name()):
        module: Any = getattr(torch, kind, None)
        if all(hasattr(module, name) for name in ("get_rng_state", "set_rng_state")) and module.is_available():
            yield from ((module, torch.device(kind, index)) for index in range(module.device_count()))


def random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *(module.get_rng_state(device) for module, device in _generators())]


def has_drawn_since(state: list[torch.Tensor]) -> bool:
    return not all(map(torch.equal, state, random_state()))


@contextmanager
def preserving_random_state() -> Iterator[None]:
    """`torch.manual_seed` seeds every device, so restoring the CPU's state alone would not undo it."""
    on_cpu, *on_devices = random_state()
    try:
        yield
    finally:
        torch.set_rng_state(on_cpu)
        for (module, device), state in zip(_generators(), on_devices, strict=False):
            module.set_rng_state(state, device)
