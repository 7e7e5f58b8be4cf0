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
#: Few operators take these. Each is tried wherever the common dtype that it is most like is declared.
RARE_LIKE: dict[torch.dtype, DTypes] = {
    torch.uint8: (torch.uint16, torch.uint32, torch.uint64),
    torch.float16: (torch.float8_e4m3fn, torch.float8_e5m2),
    torch.complex64: (torch.complex32,),
}
