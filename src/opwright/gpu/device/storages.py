"""Making and resizing a storage on the device. PyTorch's own code for those calls CUDA directly."""

from typing import Any

import torch

from opwright.gpu.device.native import Device


def install(device: Device) -> None:
    base: Any = torch._C.StorageBase
    storages: Any = torch.UntypedStorage

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        where = kwargs.get("device")
        if where is None or torch.device(where).type != "cuda":
            return base.__new__(cls, *args, **kwargs)
        contents = args[0] if args else kwargs.get("size", kwargs.get("sequence", 0))
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            make = torch.empty if isinstance(contents, int) else torch.tensor
            return make(contents, dtype=torch.uint8, device=where).untyped_storage()

    def resize_(storage: Any, size: int) -> Any:
        if storage.device.type != "cuda":
            return base.resize_(storage, size)
        device.resize(storage, size)
        return storage

    storages.__new__, storages.resize_ = staticmethod(new), resize_
