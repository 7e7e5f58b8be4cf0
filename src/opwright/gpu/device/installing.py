"""Making the simulated GPU this process's CUDA device. That cannot be undone."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import partial

import psutil
import torch
import wrapt

from opwright.gpu.device import answers, gpu_only_kernels, smi, storages, streams
from opwright.gpu.device.build import DeviceUnavailable, built_library
from opwright.gpu.device.native import Device, installed, simulated_device
from opwright.gpu.models import GpuModel

#: What adapts each library, once that is imported.
_ADAPTERS = {
    "triton": "opwright.gpu.triton.driver",
    "torch.utils.cpp_extension": "opwright.gpu.cuda.loading",
    "torch._dynamo.device_interface": "opwright.gpu.device.dynamo",
    "torch._inductor.compile_fx": "opwright.gpu.device.inductor",
    "torch._inductor.runtime.triton_heuristics": "opwright.gpu.triton.inductor",
}


def install(model: GpuModel, on_build: Callable[[str], None] = lambda _: None) -> Device:
    """Raises `DeviceUnavailable`. A device that is installed already stays as it is."""
    if device := simulated_device():
        device.set_visible(True)
        return device
    if sys.platform != "linux":
        raise DeviceUnavailable("it needs Linux")
    if torch.version.hip:
        raise DeviceUnavailable("this torch is built for ROCm")
    if torch.cuda.is_initialized():
        raise DeviceUnavailable("this process is using a real GPU already")
    library = built_library(on_build)
    if torch.version.cuda:
        # Whatever still reaches CUDA's own libraries then finds no GPU to run on.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    try:
        device = Device(library, model)
        device.install(host_limit=psutil.virtual_memory().total // 2)
    except (OSError, RuntimeError) as error:
        raise DeviceUnavailable(f"{library} does not load into torch {torch.__version__}: {error}") from error
    device.on_build = on_build
    installed.append(device)
    answers.install(device)
    streams.install()
    storages.install(device)
    gpu_only_kernels.install()
    smi.put_on_path(model, library.parent)
    # A GPU's backward pass has a thread of its own, which would gain nothing here and which no signal could stop.
    torch.autograd.set_multithreading_enabled(False)
    for name, adapter in _ADAPTERS.items():
        wrapt.register_post_import_hook(partial(_adapt, adapter), name)
    return device


def _adapt(adapter: str, imported: object) -> None:
    importlib.import_module(adapter).install()
