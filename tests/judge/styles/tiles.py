"""What the kernels in this folder share. They are written in PyTorch, with the steps that a GPU kernel would take."""

import math

import torch
import torch.nn.functional as F

LOG2_E, LN_2 = math.log2(math.e), math.log(2)


def require(supported):
    if not supported:
        raise NotImplementedError


def require_floats(first, *others):
    require(first.is_floating_point() and all(each is None or each.dtype == first.dtype for each in others))


def load(x):
    """Half types are computed in float32."""
    return None if x is None else x.to(torch.promote_types(x.dtype, torch.float32))


def exp(x):
    return torch.exp2(x * LOG2_E)


def log(x):
    return torch.log2(x) * LN_2


def reciprocal(count):
    return 1 / count if count else math.inf


def tiles(length):
    """Slices of a power of two, of which the last may be short. Long rows get wide ones, to keep the tests quick."""
    width = max(4, 1 << (length // 6).bit_length())
    return [slice(start, min(start + width, length)) for start in range(0, length, width)]


def row_sum(rows):
    """Each of 32 lanes sums its own elements, and a butterfly of shuffles joins the lanes."""
    lanes = F.pad(rows, (0, -rows.shape[-1] % 32))
    lanes = lanes.unflatten(-1, (lanes.shape[-1] // 32, 32)).sum(-2)
    for half in (16, 8, 4, 2, 1):
        lanes = lanes[..., :half] + lanes[..., half:]
    return lanes


def row_mean(rows):
    return row_sum(rows) * reciprocal(rows.shape[-1])


def welford(rows):
    """The mean and the sum of squared deviations. Each tile's own are merged into the running ones."""
    mean = squares = rows.new_zeros(*rows.shape[:-1], 1)
    for tile in tiles(rows.shape[-1]):
        part = rows[..., tile]
        centre, share = row_mean(part), part.shape[-1] / tile.stop
        gap = centre - mean
        mean = mean + gap * share
        squares = squares + row_sum((part - centre).square()) + gap * gap * (tile.start * share)
    return mean, squares


def split_k(a, b):
    """A matrix product whose inner dimension is shared between two accumulators, tile by tile."""
    a, b = load(a), load(b)
    partial = [a[..., :0] @ b[..., :0, :]] * 2
    for k, tile in enumerate(tiles(a.shape[-1])):
        partial[k % 2] = partial[k % 2] + a[..., tile] @ b[..., tile, :]
    return partial[0] + partial[1]


def along(dim, x, kernel):
    """Launch a kernel that maps the last dimension on any other."""
    return kernel(torch.atleast_1d(x).movedim(dim, -1).contiguous()).movedim(-1, dim).reshape(x.shape)


def over(dim, x, keepdim, kernel):
    """Launch a kernel that reduces the last dimension to one element on any others."""
    source = torch.atleast_1d(x)
    dims = sorted(each % source.ndim for each in ((dim,) if isinstance(dim, int) else dim or range(source.ndim)))
    rows = source.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims)).contiguous()
    shape = [1 if k in dims else extent for k, extent in enumerate(x.shape) if keepdim or k not in dims]
    return kernel(rows).reshape(shape)
