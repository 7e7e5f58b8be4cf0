"""transformers asks Hugging Face's `kernels` for layers at each `train()` and `eval()`, which refuses new devices."""

import importlib
from importlib import metadata
from importlib.util import find_spec

from opwright.xla._device.memory import NAME


def admit_device() -> None:
    """It then finds no kernel for this device, and keeps each layer's own `forward`."""
    spec, installed = find_spec("kernels"), next(iter(metadata.distributions(name="kernels")), None)
    # Many projects have a module of that name, and it is not ours to import.
    if not (spec and installed and spec.origin == str(installed.locate_file("kernels/__init__.py"))):
        return
    kernelize = getattr(importlib.import_module("kernels"), "kernelize", None)
    names = getattr(kernelize, "__globals__", {})
    if validate := names.get("_validate_device_type"):
        names["_validate_device_type"] = lambda device: None if device == NAME else validate(device)
