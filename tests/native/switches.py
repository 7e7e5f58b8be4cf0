from contextlib import contextmanager
from unittest import mock

import pytest
import torch

from opwright import kernels
from opwright.kernels import _native

each_set = pytest.mark.parametrize("instruction_set", _native.instruction_sets())


def on(instruction_set):
    """With no faster instructions beside it, the product kernel takes every layer that it can."""
    loaded = instruction_set and kernels.Kernels(_native, instruction_set, _native.products(instruction_set)[0], False)
    return mock.patch.object(kernels, "load", lambda: loaded)


@contextmanager
def threads(count):
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(1)
