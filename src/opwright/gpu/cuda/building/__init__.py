"""From a CUDA extension's sources to a library of host code and the PTX of its kernels. It imports no torch."""

__all__: list[str] = []
