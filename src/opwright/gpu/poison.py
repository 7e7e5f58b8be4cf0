"""The bytes that fill guard zones, and memory that nothing has written."""

import numpy as np
import torch

#: These 16 bits, repeated, are a NaN in each floating-point type of 16 bits or more, and no likely integer.
POISON = 0x7FFA
#: The bytes in a guard zone. It keeps the alignment that the allocator gave.
ZONE = 4096


def poison_bytes(start: int, count: int) -> np.ndarray:
    """As they stand from this offset of an allocation on."""
    return np.full(count // 2 + 1, POISON, np.uint16).view(np.uint8)[start % 2 :][:count]


def shows_poison(dtype: torch.dtype) -> bool:
    """Whether its elements are wide enough that poison in one shows that it is unwritten."""
    return dtype.itemsize >= (2 if dtype.is_floating_point else 4)


def poisoned(data: np.ndarray, itemsize: int) -> np.ndarray:
    """For each byte, whether its whole element holds poison."""
    width = min(itemsize, 8)
    holds, ones = data.view(f"u{width}") == poison_bytes(0, width).view(f"u{width}"), np.ones(width, np.uint8)
    return (holds * ones.view(f"u{width}")).view(np.uint8)
