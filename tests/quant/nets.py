import math

import torch
import torch.nn.functional as F
from torch import nn

from opwright import quant
from opwright._torch import TorchDispatchMode


class Net(nn.Module):
    """`function(self, *inputs)` over some layers, in eval mode and with batch norms that do something."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)
        torch.manual_seed(0)
        for module in self.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()
            if getattr(module, "running_var", None) is not None:
                for tensor in (module.running_var, module.running_mean, module.weight, module.bias):
                    if tensor is not None:
                        nn.init.uniform_(tensor, *((0.5, 1.5) if tensor.mean() > 0.5 else (-0.3, 0.3)))
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


class PreActivation(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.stem = nn.Conv2d(1, width, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(*(layer for _ in range(2) for layer in self.unit(width))) for _ in range(2)
        )
        self.norm, self.head = nn.BatchNorm2d(width), nn.Linear(width * 4, 10)

    @staticmethod
    def unit(width):
        return nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(F.adaptive_avg_pool2d(self.norm(x).relu(), 2).flatten(1))


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def decibels(answer, truth):
    assert answer.shape == truth.shape and answer.dtype == truth.dtype
    return 20 * math.log10(truth.norm().item() / max((answer - truth).norm().item(), 1e-30))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.append(func.name().partition(".")[0])
        return func(*args, **(kwargs or {}))


def dispatched(module, *inputs):
    """Which operators really run, less those that only move bytes."""
    module(*inputs)
    with Recorder() as recorder:
        module(*inputs)
    moves = ("aten::clone", "aten::view", "aten::_unsafe_view", "aten::permute", "aten::transpose")
    return [name.removeprefix("opwright::") for name in recorder.calls if name not in moves]


def quantized(model, *shape, at_least=25, **options):
    """Calibrates on inputs of `shape`, and holds the result to the float model on a new one of another batch size."""
    q = quant.quantize(model, [randn(32, *shape[1:], seed=seed) for seed in range(2)], **options)
    x = randn(*shape, seed=9).clamp(-2.5, 2.5)
    assert decibels(q(x), model(x).detach()) >= at_least
    return q, dispatched(q, x)


def reasons(q):
    return {layer.name: layer.reason for layer in quant.report(q).layers if not layer.int8}
