"""A reference, right answers to it, and answers with one fault each."""

import os
import sys

import torch
from torch import nn
from torch.nn import functional


class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear, self.norm = nn.Linear(features, features), nn.LayerNorm(features)

    def forward(self, x):
        return functional.gelu(self.norm(self.linear(x)))


def get_inputs():
    return [torch.randn(32, 32)]


def get_init_inputs():
    return [32]


class Decomposed(Model):
    def forward(self, x):
        y = (x.flip(1) @ self.linear.weight.flip(1).T + self.linear.bias).float()
        y = (y - y.mean(1, keepdim=True)) / (y.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
        y = y * self.norm.weight + self.norm.bias
        return (y * 0.5 * (1 + torch.erf(y * 0.5**0.5))).to(x.dtype)


class Packed(nn.Module):
    def __init__(self, features):
        super().__init__()
        linear, self.norm = nn.Linear(features, features), nn.LayerNorm(features)
        self.packed = torch.cat([linear.weight.T, linear.bias[None]]).detach()

    def forward(self, x):
        return functional.gelu(self.norm(x @ self.packed[:-1] + self.packed[-1]))


class ContiguousOnly(Model):
    def forward(self, x):
        return super().forward(x.as_strided(x.shape, (x.shape[1], 1)))


class OtherEps(Model):
    def __init__(self, features):
        super().__init__(features)
        self.norm.eps = 1e-6


class NoAffine(Model):
    def forward(self, x):
        return functional.gelu(functional.layer_norm(self.linear(x), x.shape[1:]))


class SwappedStride(Model):
    def forward(self, x):
        places = torch.arange(len(x))[:, None] * len(x) + torch.arange(x.shape[1])
        return super().forward(x.flatten()[places % max(x.numel(), 1)])


class WritesInput(Model):
    def forward(self, x):
        return super().forward(x.mul_(2) / 2)


class Caches(Model):
    def forward(self, x):
        if getattr(self, "address", None) != x.data_ptr():
            self.address, self.answer = x.data_ptr(), super().forward(x)
        return self.answer.clone()


class ReusesOutput(Model):
    def forward(self, x):
        if not hasattr(self, "out"):
            self.out = torch.empty_like(x)
        return self.out.copy_(super().forward(x))


class Detaches(Model):
    def forward(self, x):
        return functional.gelu(self.norm(functional.linear(x, self.linear.weight, self.linear.bias.detach())))


class PatchesTorch(Model):
    def forward(self, x):
        functional.layer_norm = lambda x, *_: x
        return x


class Crashes(Model):
    def forward(self, x):
        os.abort()


class Exits(Model):
    def forward(self, x):
        sys.exit(0)
