"""cub, cooperative groups and the tensor cores. test_cuda.py runs this file."""

import torch
from gpu.cuda.extensions import built, call, launched
from torch.testing import assert_close


def test_cub():
    x = torch.randint(9, (128,)).float()
    assert launched("libraries", "block_sum", x, 1, threads=128) == x.sum()
    assert torch.equal(launched("libraries", "block_scan", x, threads=128), x.cumsum(0))


def test_cooperative_groups():
    x, y = torch.randint(9, (128,)).float(), torch.zeros(256)
    assert torch.equal(launched("libraries", "tile_sums", x, threads=128), x.view(8, 16).sum(1).repeat_interleave(16))
    call(built("libraries").across_the_grid, x, y)
    assert torch.equal(y, torch.cat([x.flip(0), x]))


def test_tensor_cores():
    a, b = (x := torch.randn(2, 16, 16).half()).float()
    assert_close(launched("libraries", "with_wmma", x, 256, threads=32).view(16, 16), a @ b.T + 0.5)
    assert_close(launched("libraries", "with_mma", x, 256, threads=32).view(16, 16), a @ b)
