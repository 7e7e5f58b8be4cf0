"tanh, torch 2.13.0+cpu: wrong values"

import sys

import torch

sys.path.insert(0, "/home/me/kernels")
from wrong import tanh as op

x = torch.tensor(1.0)


def f(x):
    return (op(x),)


out = f(x)
actual = out[0].detach().to("cpu", torch.float64)
expected = torch.tensor(0.7615941559557649, dtype=torch.float64)
print("expected", expected, "\nactual  ", actual)
allowed = torch.tensor(1.41e-06, dtype=torch.float64)
right = (actual == expected) | (actual.isnan() & expected.isnan()) | ((actual - expected).abs() <= allowed)
sys.exit(0 if right.all() else 1)
