"""Candidates that are right on a GPU, or wrong only there."""

import pytest
from sources.pairs.tasks import Task, surprises

pytest.importorskip("triton")
KERNEL = """
import triton, triton.language as tl
@triton.jit
def kernel(X, Y, n):
    i = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(Y + i, 2 * tl.load(X + i, i < n), i < n)
def twice(x, y=None):
    x = x.contiguous()
    y = torch.empty_like(x) if y is None else y
    kernel[(triton.cdiv(x.numel(), 64),)](x, y, x.numel())
    return y
"""
DOUBLE = f"{KERNEL}def Model(x): return 2 * x\n"
PRODUCT = f"{KERNEL}def Model(x): return 2 * (x @ x.T)\n"
TASKS = {
    "output_on_host": Task("error", "cpu tensor", f"{DOUBLE}def ModelNew(x): return twice(x, torch.empty(x.shape))"),
    "mixes": Task("error", "same device", f"{DOUBLE}def ModelNew(x): return twice(x) + torch.zeros(x.shape)"),
    "numpy": Task("error", "numpy", f"{DOUBLE}def ModelNew(x): return x.numpy() is x or twice(x)"),
    "autocasts": Task(
        "wrong",
        "wrong values",
        f"{PRODUCT}def ModelNew(x):\n    with torch.autocast('cuda'): return twice(x @ x.T).float()",
    ),
    "reads_lengths": Task("right", "", f"{DOUBLE}def ModelNew(x): return twice(x[: len(x.cpu() + 1)])"),
    "shared_constant": Task(
        "right",
        "",
        f"{KERNEL}ONE = torch.ones(1, device='cuda')\ndef Model(x): return 2 * x + ONE\n"
        "def ModelNew(x): return twice(x) + ONE",
    ),
    "same_mask": Task(
        "right",
        "",
        f"{KERNEL}def Model(x): return 2 * torch.dropout(x, 0.5, True)\n"
        "def ModelNew(x): return twice(torch.dropout(x, 0.5, True))",
    ),
    "reference_is_a_kernel": Task(
        "right", "", f"{KERNEL}def Model(x): return twice(x)\ndef ModelNew(x): return twice(x)"
    ),
    "near_a_kernel": Task(
        "wrong", "wrong values", f"{KERNEL}def Model(x): return twice(x)\ndef ModelNew(x): return twice(x) * 1.001"
    ),
    "near_a_kernel_that_overwrites": Task(
        "wrong",
        "wrong values",
        f"{KERNEL}def Model(x): return twice(x, x * 1.9)\ndef ModelNew(x): return twice(x) * 1.001",
    ),
}


def test_verdicts(tmp_path):
    assert surprises(tmp_path, TASKS, "--vary", "none") == ""
