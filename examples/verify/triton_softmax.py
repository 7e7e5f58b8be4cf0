"""A softmax in Triton, as a task and two answers. `ModelNew` gives the right values, but reads past its input."""

import torch
import triton
import triton.language as tl


class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(-1)


@triton.jit
def softmax_rows(X, Y, columns, BLOCK: tl.constexpr, MASK_LOAD: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside, at = column < columns, tl.program_id(0) * columns + column
    x = tl.load(X + at, mask=inside) if MASK_LOAD else tl.load(X + at)
    x = tl.where(inside, x.to(tl.float32), -float("inf"))
    weights = tl.exp(x - tl.max(x, 0))
    tl.store(Y + at, weights / tl.sum(weights, 0), mask=inside)


class ModelNew(torch.nn.Module):
    masks_its_load = False

    def forward(self, x):
        assert x.is_cuda
        x = x.contiguous()
        y, (rows, columns) = torch.empty_like(x), x.shape
        softmax_rows[(rows,)](x, y, columns, triton.next_power_of_2(columns), self.masks_its_load)
        return y


class Mended(ModelNew):
    masks_its_load = True


def get_inputs():
    return [torch.randn(8, 128)]
