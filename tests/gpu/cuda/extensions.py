from functools import cache
from pathlib import Path

import torch
from torch.utils import cpp_extension

import opwright

HERE = Path(__file__).parent


@cache
def built(name):
    with opwright.watch_kernels():
        return cpp_extension.load(name, [str(HERE / f"{name}.cu")])


def call(function, *args, **options):
    with opwright.watch_kernels(**options) as watched:
        return watched(function, *args)


def launched(file, kernel, x, size=None, *, how=0, blocks=1, threads=64, shared=0, **options):
    y = torch.zeros(size or x.numel())
    call(getattr(built(file), kernel), x, y, how, blocks, threads, shared, **options)
    return y
