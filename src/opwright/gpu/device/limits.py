"""Telling an error that only the simulation raises from one that a real GPU would raise too."""

from opwright.gpu.faults import CannotSimulate

#: The device's own words, and those of PyTorch where it calls CUDA directly or looks for its tools.
_WORDS = (
    "The simulated GPU",
    "not compiled with CUDA",
    "NVIDIA driver",
    "No CUDA GPUs are available",
    "no CUDA-capable device",
    "CUDA driver version is insufficient",
    "CUDA_HOME",
    "ATen_cuda",
    "libcuda.so",
    "DispatchStub: missing kernel for cuda",
    "'SparseCUDA' backend",
    "'SparseCsrCUDA' backend",
    "'NestedTensorCUDA' backend",
    "'QuantizedCUDA' backend",
)


def beyond_simulation(error: BaseException) -> CannotSimulate | None:
    line = next((line for line in str(error).splitlines()[:4] if any(words in line for words in _WORDS)), None)
    return None if line is None else CannotSimulate(f"{type(error).__name__}: {line[:160]}")
