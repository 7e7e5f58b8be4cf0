from contextlib import contextmanager
from unittest import mock

import pytest
import torch

from opwright import kernels
from opwright.kernels import _native

each_set = pytest.mark.parametrize("instruction_set", _native.instruction_sets())


def on(instruction_set):
    return mock.patch.object(kernels, "load", lambda: instruction_set and kernels.Kernels(_native, instruction_set))


@contextmanager
def threads(count):
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(1)
