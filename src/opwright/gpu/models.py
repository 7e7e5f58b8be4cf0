"""The GPUs that can be simulated, as NVIDIA's data sheets and CUDA's programming guide describe them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GpuModel:
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    #: In bytes.
    memory: int
    shared_memory: int
    l2_cache: int


GPUS = {
    "A100": GpuModel("NVIDIA A100-SXM4-80GB (simulated)", (8, 0), 108, 80 << 30, 164 << 10, 40 << 20),
    "H100": GpuModel("NVIDIA H100 80GB HBM3 (simulated)", (9, 0), 132, 80 << 30, 228 << 10, 50 << 20),
    "B200": GpuModel("NVIDIA B200 (simulated)", (10, 0), 148, 180 << 30, 228 << 10, 126 << 20),
}
DEFAULT_GPU = "H100"
