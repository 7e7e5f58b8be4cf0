"""A small residual network."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = nn.Linear(width, width)

    def forward(self, x):
        return torch.relu(x + self.linear(x))


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Linear(16, 32), nn.Linear(32, 4)
        self.blocks = nn.Sequential(*(Block(32) for _ in range(4)))

    def forward(self, x):
        return self.head(self.blocks(self.stem(x)))


def get_inputs():
    return [torch.randn(8, 16)]
