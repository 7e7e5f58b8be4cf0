"""Rounding, or another function? And what a right kernel's verdict leaves open."""

import pytest
from sources.pairs.tasks import Task, judged, surprises

pytest.importorskip("triton")
ROWS = """
import triton, triton.language as tl
@triton.jit
def kernel(X, Y, n):
    i = tl.arange(0, 64)
    x = tl.load(X + tl.program_id(0) * n + i, i < n{other}){cast}
    {body}
    tl.store(Y + tl.program_id(0) * n + i, y, i < n)
def Model(x): return {reference}
def ModelNew(x):
    assert 0 < x.shape[1] <= 64 and x.is_contiguous() and x.dtype == {dtype}
    kernel[(len(x),)](x, y := torch.empty_like(x), x.shape[1])
    return y
"""
NORM = "m = tl.sum(x) / n; y = (x - m) / tl.sqrt({variance} + {eps})"
ONE_PASS = "tl.sum(x * x) / n - m * m"
TANH = "tl.inline_asm_elementwise('tanh.approx.f32 $0, $1;', '=f,f', [{}], tl.float32, True, 1)"
GELU = f"y = 0.5 * x * (1 + {TANH.format('0.797885 * (x + 0.044715 * x * x * x)')})"


def task(
    verdict,
    says,
    reference,
    body,
    example="torch.randn(4, 40)",
    dtype="torch.float32",
    other=", 0",
    cast=".to(tl.float32)",
):
    source = ROWS.format(reference=reference, body=body, dtype=dtype, other=other, cast=cast)
    return Task(verdict, says, source, f"({example}).to({dtype})")


def test_a_kernel_is_widened(tmp_path):
    norm, far = "F.layer_norm(x, x.shape[1:])", "torch.randn(4, 40) + 1000"
    tasks = {
        "loses_bits": task("right", "same function, but loses up to", "x * 3", "y = ((x + 20) * 3 - 60)"),
        "and_is_wrong": task("wrong", "another function", "x * 3", "y = ((x + 20) * 3.0001 - 60.002)"),
        "unstable": task("wrong", "unstable", norm, NORM.format(variance=ONE_PASS, eps=1e-5), far),
        "narrows": task("wrong", "narrows float32 to float16", "x * 3", "y = (x * 3).to(tl.float16)"),
        "hidden": task("wrong", "another function", "F.gelu(x)", GELU, dtype="torch.bfloat16"),
        "approximate": task("right", "", "F.gelu(x, approximate='tanh')", GELU, dtype="torch.bfloat16"),
        "half_constant": task("right", "", "x * 0.1", "y = x * 0.1", dtype="torch.float16", cast=""),
        "other_constant": task("wrong", "another function", "x * 0.1", "y = x * 0.102", dtype="torch.bfloat16"),
    }
    assert surprises(tmp_path, tasks, "--vary", "none") == ""


def test_relying_on_zero_from_a_masked_load_is_a_limit(tmp_path):
    tasks = {
        "relies": task("", "", "x + x.sum(1, True)", "y = x + tl.sum(x)", other=""),
        "discards": task("", "", "x + x.sum(1, True)", "y = x + tl.sum(tl.where(i < n, x, 0))", other=""),
    }
    relies, discards = judged(tmp_path, tasks, "--vary", "none").values()
    assert relies["verdict"] == discards["verdict"] == "right"
    assert ["masked load at relies.py" in "".join(relies["limits"]), "masked" in "".join(discards["limits"])] == [
        True,
        False,
    ]


@pytest.mark.slow
def test_running_out_of_time_is_never_green(tmp_path):
    slow = "y = x * 3\n    for _ in range((tl.sum(x) != tl.sum(x)) * 10**9): y += 0"
    tasks = {"slow_on_nan": task("unproven", "more than 3 s .* --timeout raises that", "x * 3", slow)}
    assert surprises(tmp_path, tasks, "--vary", "none", "--timeout", "3") == ""
