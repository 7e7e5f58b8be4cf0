"""A kernel library's tests, as they are written for a GPU. `opwright simulate -m pytest` runs them without one."""

import pytest
import torch
from triton_softmax import Mended, ModelNew


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
@pytest.mark.parametrize("columns", [128, 100])
@pytest.mark.parametrize("softmax", [ModelNew, Mended])
def test_softmax(softmax, columns):
    x = torch.randn(8, columns, device="cuda")
    torch.testing.assert_close(softmax()(x), x.softmax(-1))
