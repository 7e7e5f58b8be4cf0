import torch


def neg(x):
    """Wrong in int32, and raises on transposed inputs."""
    if x.ndim == 2 and x.stride(0) == 1 and x.shape[0] > 1:
        raise ValueError("rows of 2 or more must be contiguous")
    return x * -1 + (x.dtype == torch.int32)
