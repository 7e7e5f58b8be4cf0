"""A kernel library's test. It needs no GPU."""

import torch
from triton_softmax import Mended, Model

import opwright


def test_softmax():
    opwright.verify(Model, Mended, (torch.randn(8, 128),), dtypes="float32,bfloat16", depth="quick")
