"""The compiled CPU kernels under `opwright.masked` and `opwright.quant`. Nothing here is public."""

import importlib
import os
import warnings
from functools import cache
from typing import Any, NamedTuple

import torch

__all__: list[str] = []

#: In the order of `Dtype` in csrc/buffer.h.
_DTYPES = (
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int32,
)
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_SWITCH = "OPWRIGHT_KERNELS"


class Kernels(NamedTuple):
    module: Any
    instruction_set: str
    #: The output channels in a panel of the int8 product, or 0 if this instruction set has none.
    panel: int
    #: The CPU has instructions for int8 products that are faster than those of the kernel, such as AMX.
    has_faster_products: bool


def run(name: str, *arguments: Any) -> None:
    """Only if `load` gives kernels. Each tensor among `arguments` has been through `describe`."""
    loaded = load()
    assert loaded is not None
    getattr(loaded.module, name)(loaded.instruction_set, torch.get_num_threads(), arguments)


def describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    """What a kernel needs of a tensor in CPU memory with no lazy negation. The caller keeps the tensor alive."""
    storage = tensor.untyped_storage()
    code = _CODES[tensor.dtype]
    return storage.data_ptr(), storage.nbytes(), tensor.storage_offset(), code, tensor.shape, tensor.stride()


def describe_rows(tensor: torch.Tensor) -> tuple[Any, ...]:
    """A contiguous tensor as a matrix of its last dimension, without the cost of a view."""
    storage, length = tensor.untyped_storage(), tensor.shape[-1]
    sizes = (tensor.numel() // length, length), (length, 1)
    return storage.data_ptr(), storage.nbytes(), tensor.storage_offset(), _CODES[tensor.dtype], *sizes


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
    chosen = wanted or usable[-1]
    return Kernels(module, chosen, *module.products(chosen))
