"""A layer norm, and a fused rewrite that takes the variance in one pass. The rewrite is wrong."""

import torch


class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = torch.nn.LayerNorm(features)

    def forward(self, x):
        return self.norm(x)


class ModelNew(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(features))
        self.bias = torch.nn.Parameter(torch.zeros(features))

    def variance(self, x, mean):
        return (x * x).mean(-1, keepdim=True) - mean * mean

    def forward(self, x):
        wide = x.float()
        mean = wide.mean(-1, keepdim=True)
        normalised = (wide - mean) * torch.rsqrt(self.variance(wide, mean) + 1e-5)
        return (normalised * self.weight + self.bias).to(x.dtype)


class Mended(ModelNew):
    def variance(self, x, mean):
        return (x - mean).square().mean(-1, keepdim=True)


def get_inputs():
    return [torch.randn(16, 256)]


def get_init_inputs():
    return [256]
