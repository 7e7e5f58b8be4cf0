"""What it costs `opwright verify` to reject a small transformer, beside passing it, before any shrinking.

python benchmarks/rejection.py
"""

import json
import subprocess
import sys
import tempfile

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS = 64, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.after = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down, self.activation = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH), nn.GELU()
        self.is_causal = True

    def forward(self, x):
        q, k, v = self.qkv(self.before(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(self.activation(self.up(self.after(x))))


class Model(nn.Sequential):
    def __init__(self):
        super().__init__(*(Block() for _ in range(4)))


class Right(Model):
    pass


class NoMask(Model):
    def __init__(self):
        super().__init__()
        self[2].is_causal = False


class OtherGelu(Model):
    def __init__(self):
        super().__init__()
        self[2].activation.approximate = "tanh"


class OtherEps(Model):
    def __init__(self):
        super().__init__()
        self[0].before.eps = 1e-6


class WrongOnlyWhenTransposed(Model):
    """Its fault is among the last things that are tried."""

    def forward(self, x):
        return super().forward(x if x.is_contiguous() else x.flip(-1))


def get_inputs():
    return [torch.randn(2, 24, WIDTH)]


def judge(name):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "opwright", "verify", __file__, f"{__file__}:{name}", "--json", "--no-shrink"]
        line = json.loads(subprocess.run([*command, "--out", folder], stdout=subprocess.PIPE, check=False).stdout)
    return line["verdict"], line["seconds"]


def main():
    names = ("Right", "NoMask", "OtherGelu", "OtherEps", "WrongOnlyWhenTransposed")
    best = {name: min((judge(name) for _ in range(3)), key=lambda each: each[1]) for name in names}
    for name, (verdict, seconds) in best.items():
        print(f"{name:<24} {verdict:<6} {seconds:5.2f} s, {seconds / best['Right'][1]:.2f} times as long as passing")


if __name__ == "__main__":
    main()
