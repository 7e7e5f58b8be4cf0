"""What a torch device is, and how it does arithmetic."""

from contextlib import suppress

import torch

from opwright.core.backend import Arithmetic


def keeps_strides(device: str) -> bool:
    """Lazy devices hold values only, and report every tensor as contiguous."""
    try:
        return not torch.ones(2, 3).t().to(device).is_contiguous()
    except Exception:
        return False


def _flushes_subnormals(device: str) -> bool:
    smallest_normal = torch.full((4,), torch.finfo(torch.float32).smallest_normal)
    try:
        return not (smallest_normal.to(device) * 0.5).cpu().any()
    except Exception:
        return False


def _allows_tf32(device: str) -> bool:
    kind, backends = torch.device(device).type, torch.backends
    if kind == "cuda":
        settings = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)  # type: ignore[attr-defined]
        return torch.cuda.is_tf32_supported() and any(each.fp32_precision == "tf32" for each in settings)
    return kind == "xpu" and bool(backends.mkldnn.allow_tf32)


def arithmetic_of(device: str) -> Arithmetic:
    return Arithmetic(tf32=_allows_tf32(device), flush_to_zero=_flushes_subnormals(device))


def hardware_of(device: str) -> dict[str, str]:
    """The name and compute capability, as far as the device's module tells them."""
    facts, parsed = {}, torch.device(device)
    module = getattr(torch, parsed.type, None)
    with suppress(Exception):
        name = torch.backends.mps.get_name() if parsed.type == "mps" else module.get_device_name(parsed)  # type: ignore[union-attr]
        facts["device_name"] = str(name)
    with suppress(Exception):
        capability = module.get_device_capability(parsed)  # type: ignore[union-attr]
        if isinstance(capability, tuple):
            facts["compute_capability"] = ".".join(map(str, capability))
    return facts
