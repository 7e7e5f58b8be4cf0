"""Two softmax kernels that work in tiles, as a Triton or CUDA kernel would.

opwright run softmax --impl examples/my_softmax.py:softmax
opwright run softmax --impl examples/my_softmax.py:softmax_padded_with_zeros
"""

import torch
import torch.nn.functional as F

TILE = 1024


def _tiled_softmax(x, dim, dtype, padding):
    x = x if dtype is None else x.to(dtype)
    if not x.is_floating_point():
        raise NotImplementedError("only floating-point inputs are supported")
    rows = torch.atleast_1d(x).movedim(dim, -1).to(torch.promote_types(x.dtype, torch.float32))
    length = rows.shape[-1]
    if length > TILE:
        rows = F.pad(rows, (0, -length % TILE), value=padding)
    if length:
        rows = (rows - rows.amax(-1, keepdim=True).detach()).exp()
        rows = rows / rows.sum(-1, keepdim=True)
    return rows[..., :length].movedim(-1, dim).reshape(x.shape).to(x.dtype, copy=True)


def softmax(x, dim, dtype=None):
    return _tiled_softmax(x, dim, dtype, padding=-torch.inf)


def softmax_padded_with_zeros(x, dim, dtype=None):
    """Wrong: each zero in the last tile adds exp(0) to the sum."""
    return _tiled_softmax(x, dim, dtype, padding=0.0)
