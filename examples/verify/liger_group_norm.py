"""A Triton kernel of Liger-Kernel 0.8.7 beside its reference. It needs `pip install liger-kernel==0.8.7`."""

import torch
import torch.nn.functional as F


def Model(x, weight, bias):
    return F.group_norm(x, 2, weight, bias, 1e-5)


def ModelNew(x, weight, bias):
    from liger_kernel.ops.group_norm import LigerGroupNormFunction

    return LigerGroupNormFunction.apply(x, weight, bias, len(weight), 2, 1e-5)


def get_inputs():
    return [torch.randn(3, 4, 10), torch.randn(4), torch.randn(4)]
