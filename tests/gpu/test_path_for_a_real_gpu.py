from pathlib import Path

import pytest
from helpers import cli
from sources.pairs.tasks import Task, judged, surprises

pytest.importorskip("triton")
AS_REAL = ("--import", Path(__file__).with_name("as_real.py"), "--backend", "cuda", "--depth", "quick")
PRODUCT = """
import triton, triton.language as tl
@triton.jit
def kernel(A, B, C, PRECISION: tl.constexpr, GAIN: tl.constexpr, SHIFT: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(C + at + SHIFT, GAIN * tl.dot(tl.load(A + at), tl.load(B + at), input_precision=PRECISION))
def Model(a, b): return a @ b
def ModelNew(a, b):
    assert a.shape == b.shape == (32, 32) and a.is_contiguous() and b.is_contiguous() and a.dtype == torch.float32
    kernel[(1,)](a, b, c := torch.empty_like(a), *OPTIONS)
    return c
OPTIONS = """
CAPPED = """
import triton, triton.language as tl
@triton.jit
def kernel(X, Y, n):
    i = tl.program_id(0) * 4096 + tl.arange(0, 4096)
    tl.store(Y + i, 2 * tl.load(X + i, i < n), i < n)
def Model(x): return 2 * x
def ModelNew(x):
    kernel[(min(MOST, triton.cdiv(len(x), 4096)),)](x, y := torch.zeros_like(x), len(x))
    return y
MOST = """
TANH = """
import triton, triton.language as tl
@triton.jit
def kernel(X, Y, GAIN: tl.constexpr):
    i = tl.arange(0, 32)
    y = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [tl.load(X + i)], tl.float32, True, 1)
    tl.store(Y + i, GAIN * y)
def Model(x): return x.tanh()
def ModelNew(x):
    assert x.shape == (32,) and x.is_contiguous() and x.dtype == torch.float32
    kernel[(1,)](x, y := torch.empty_like(x), GAIN)
    return y
GAIN = """
LARGE = "torch.randn(2_200_000)"


def test_a_kernel_is_native_and_is_judged_in_the_arithmetic_that_it_ships_with(tmp_path):
    def task(verdict, cause, options):
        return Task(verdict, cause, PRODUCT + options, "torch.rand(32, 32), torch.rand(32, 32)")

    tasks = {
        "tf32": task("right", "", "'tf32', 1.0, 0"),
        "tf32_and_wrong": task("wrong", "wrong values", "'tf32', 1.03, 0"),
        "ieee_and_wrong": task("wrong", "wrong values", "'ieee', 1.001, 0"),
        "approximate": Task("right", "loses up to", f"{TANH}1.0", "torch.randn(32)"),
        "approximate_and_wrong": Task("wrong", "another function", f"{TANH}1.0002", "torch.randn(32)"),
        "one_past": task("wrong", "writes out of bounds of C", "'ieee', 1.0, 1"),
    }
    assert surprises(tmp_path, tasks, *AS_REAL, "--vary", "none") == ""


@pytest.mark.slow
def test_the_example_runs_and_is_timed_at_its_full_size(tmp_path):
    tasks = {"whole": Task("", "", f"{CAPPED}10**6", LARGE), "capped": Task("", "", f"{CAPPED}500", LARGE)}
    whole, capped = judged(tmp_path, tasks, *AS_REAL, "--vary", "none", "--time").values()
    # No machine moves the example's 17 MB in less.
    assert whole["verdict"] == "right" and whole["timings"]["float32"]["reference"][1] > 5e-5
    assert "never tried" not in "".join(limit for limit in whole["limits"] if "size was" in limit)
    assert capped["verdict"] == "wrong" and "at the size of its own example" in capped["causes"][0]


@pytest.mark.slow
def test_a_build_does_not_count_against_the_time_limit(tmp_path):
    (tmp_path / "plugin.py").write_text(
        "import time, torch.utils.cpp_extension as extensions\n"
        "extensions.load_inline = lambda name, build_directory=None: time.sleep(4)\n"
    )
    (tmp_path / "kernel.py").write_text(
        "import time, torch.utils.cpp_extension\n"
        "def builds(x, done=[]):\n"
        "    done or done.append(torch.utils.cpp_extension.load_inline('slow'))\n"
        "    return x * -1\n"
        "def sleeps(x): return time.sleep(4) or x * -1\n"
    )
    flags = ["--import", "plugin.py", "--timeout", "3", "--case", "dtype=float32,x=3", "--no-shrink"]
    runs = (cli("run", "neg", "--impl", f"kernel.py:{name}", *flags, cwd=tmp_path) for name in ("builds", "sleeps"))
    assert [each.results[0]["status"] for each in runs] == ["pass", "timeout"]
