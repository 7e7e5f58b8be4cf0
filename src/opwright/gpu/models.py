"""The GPUs that can be simulated, as NVIDIA's data sheets and CUDA's programming guide describe them."""

from collections.abc import Sequence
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
LARGEST_GRID = (2**31 - 1, 65535, 65535)


def require_grid(grid: Sequence[int]) -> None:
    if any(not 0 <= size <= most for size, most in zip(grid, LARGEST_GRID, strict=True)):
        raise RuntimeError(f"CUDA refuses the grid {tuple(grid)}, whose limits are {LARGEST_GRID}")
