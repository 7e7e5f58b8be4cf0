"""The compiled CPU kernels under `opwright.masked` and `opwright.quant`. Nothing here is public."""

import importlib
import os
import warnings
from functools import cache
from typing import Any

import torch

__all__: list[str] = []

#: In the order of `Dtype` in csrc/buffer.h.
_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.bool, torch.uint8)
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_SWITCH = "OPWRIGHT_KERNELS"


class Kernels:
    """The extension, on one instruction set."""

    def __init__(self, module: Any, instruction_set: str) -> None:
        self.module, self.instruction_set = module, instruction_set

    def run(self, name: str, *arguments: Any) -> None:
        """The tensors among `arguments` must be in CPU memory, with no lazy negation."""
        described = [_describe(each) if isinstance(each, torch.Tensor) else each for each in arguments]
        getattr(self.module, name)(self.instruction_set, torch.get_num_threads(), *described)


def _describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    storage = tensor.untyped_storage()
    code = _CODES[tensor.dtype]
    return storage.data_ptr(), storage.nbytes(), tensor.storage_offset(), code, tensor.shape, tensor.stride()


@cache
def load() -> Kernels | None:
    """The kernels, unless they were not built or are switched off."""
    wanted = os.environ.get(_SWITCH, "").strip().lower()
    if wanted == "off":
        return None
    try:
        module = importlib.import_module(f"{__name__}._native")
    except ImportError as error:
        warnings.warn(
            f"opwright is on its slow path, because its C++ kernels did not load ({error}). The results are the same."
            f" Install a C++17 compiler and reinstall opwright, or set {_SWITCH}=off to silence this.",
            RuntimeWarning,
            stacklevel=2,
        )
        return None
    usable = module.instruction_sets()
    if wanted and wanted not in usable:
        raise ValueError(f"{_SWITCH}={wanted} is not one of {', '.join(('off', *usable))}, which this CPU can run")
    return Kernels(module, wanted or usable[-1])
