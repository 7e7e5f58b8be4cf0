"""The answers of `torch.cuda`. They replace the C functions under it, so names that were imported earlier follow."""

import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from opwright.gpu.device.native import Device
from opwright.gpu.models import GpuModel

_C: Any = torch._C
_CUDA: Any = torch.cuda
#: What a build of torch for the CPU is said to have been built with.
_VERSION = (13, 0)
_WITHOUT_EFFECT = """
    init synchronize emptyCache sleep ipc_collect clearCublasWorkspaces resetAccumulatedMemoryStats setMemoryFraction
    set_sync_debug_mode cudaCachingAllocator_set_allocator_settings
"""


class _Properties(SimpleNamespace):
    """Libraries use it as a key, and a plain namespace has no hash."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def _properties(model: GpuModel) -> _Properties:
    return _Properties(
        name=model.name,
        gcnArchName=model.name,
        major=model.capability[0],
        minor=model.capability[1],
        multi_processor_count=model.multiprocessors,
        total_memory=model.memory,
        L2_cache_size=model.l2_cache,
        shared_memory_per_multiprocessor=model.shared_memory,
        shared_memory_per_block_optin=model.shared_memory - 1024,
        shared_memory_per_block=48 << 10,
        warp_size=32,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=65536,
        clock_rate=1_410_000,
        memory_clock_rate=1_593_000,
        memory_bus_width=5120,
        is_integrated=0,
        is_multi_gpu_board=0,
        pci_bus_id=0,
        pci_device_id=0,
        pci_domain_id=0,
        uuid=uuid.UUID(int=0),
    )


def _exchange(index: int) -> int:
    if index > 0:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return 0 if index == 0 else -1


def _own_function(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo keeps a rule for each function of torch's by its identity, so no two names may share one."""

    def answer(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    answer.__name__ = answer.__qualname__ = name
    return answer


def answer_with(functions: dict[str, Callable[..., Any]]) -> None:
    for name, function in functions.items():
        setattr(_C, name, _own_function(name, function))


class _Runtime:
    """What `torch.cuda.cudart()` gives."""

    cudaError = SimpleNamespace(success=0)

    def __init__(self, total: int) -> None:
        self._total = total

    def cudaMemGetInfo(self, index: int) -> tuple[int, int]:
        return self._total - torch.cuda.memory_allocated(), self._total

    def cudaProfilerStart(self) -> int:
        return self.cudaError.success

    cudaProfilerStop = cudaProfilerStart


def install(device: Device) -> None:
    properties, (major, minor) = _properties(device.model), device.model.capability
    answer_with({f"_cuda_{name}": lambda *_: None for name in _WITHOUT_EFFECT.split()})
    answer_with(
        {
            "_host_emptyCache": lambda: None,
            "_cuda_getDeviceCount": lambda: int(device.is_visible),
            "_cuda_getDevice": lambda: 0,
            "_cuda_setDevice": _exchange,
            "_cuda_exchangeDevice": _exchange,
            "_cuda_maybeExchangeDevice": _exchange,
            "_cuda_isInBadFork": lambda: False,
            "_cuda_hasPrimaryContext": lambda index: True,
            "_cuda_canDeviceAccessPeer": lambda *_: False,
            "_cuda_get_sync_debug_mode": lambda: 0,
            "_cuda_getArchFlags": lambda: f"sm_{major}{minor}",
            "_cuda_getCompiledVersion": lambda: 1000 * _VERSION[0] + 10 * _VERSION[1],
            "_cuda_cudaCachingAllocator_is_enabled": lambda: True,
            "_cuda_getAllocatorBackend": lambda: "native",
            "_cuda_memoryStats": lambda index: _C._accelerator_getDeviceStats(0),
            "_cuda_resetPeakMemoryStats": lambda index: _C._accelerator_resetPeakStats(0),
        }
    )
    _C._has_cuda, _C._has_cudnn = True, False
    for name in ("_cuda_CUDAAllocator_AllocatorState", "_set_cached_tensors_enabled"):
        # Inductor imports these from any torch that has CUDA.
        vars(_C).setdefault(name, type(name, (), {}))
    # Otherwise it warns that cuDNN is missing.
    torch.backends.cudnn.is_acceptable = _own_function("is_acceptable", lambda tensor: False)
    torch.version.cuda = torch.version.cuda or ".".join(map(str, _VERSION))
    _CUDA._exchange_device, _CUDA._maybe_exchange_device = _C._cuda_exchangeDevice, _C._cuda_maybeExchangeDevice
    _CUDA._is_in_bad_fork = _C._cuda_isInBadFork
    _CUDA._get_device_properties = _own_function("_get_device_properties", lambda index: properties)
    _CUDA._cudart = _Runtime(device.model.memory)
    # Otherwise the first count that it gives once CUDA is initialised would be kept.
    _CUDA.device_count = _own_function("device_count", _C._cuda_getDeviceCount)
    _CUDA._cached_device_count = None
    _CUDA._initialized = True
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(_CUDA.nvtx, name, _own_function(name, lambda *_: 0))
    generator = torch.Generator("cuda").manual_seed(torch.initial_seed())
    device.set_default_generator(generator)
    _CUDA.default_generators = (generator,)
