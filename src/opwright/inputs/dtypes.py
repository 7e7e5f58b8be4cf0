"""Sets of dtypes for declarations. Each starts with its plainest member."""

import torch

DTypes = tuple[torch.dtype, ...]

FULL_FLOATS: DTypes = (torch.float32, torch.float64)
HALVES: DTypes = (torch.float16, torch.bfloat16)
FLOATS = FULL_FLOATS + HALVES
COMPLEX: DTypes = (torch.complex64, torch.complex128)
INTEGERS: DTypes = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
BOOL: DTypes = (torch.bool,)
REAL = FLOATS + INTEGERS
NUMBERS = REAL + COMPLEX
INEXACT = FLOATS + COMPLEX
ALL = NUMBERS + BOOL
