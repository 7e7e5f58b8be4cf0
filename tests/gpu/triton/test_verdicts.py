import re
from pathlib import Path

import pytest
import torch
from gpu.triton.references import TASKS, write_pairs, write_task
from helpers import cli, run_script
from packaging.version import Version

pytest.importorskip("triton")
RIGHT, WRONG = (Path(__file__).with_name(name) for name in ("right.py", "wrong.py"))
AT = r"at wrong.py:\d+: program \(\d, 0, 0\)"
VERDICTS = {
    "discarded_read": ("wrong", rf"_double reads out of bounds of X {AT} reads offset 256 in `tl.load\(X \+ i \+ 1"),
    "one_past": ("wrong", rf"_double writes out of bounds of Y {AT} writes offset \d+"),
    "hides_its_fault": ("wrong", "writes out of bounds of Y"),
    "one_short": ("wrong", r"partly unwritten by _double through Y at wrong.py:\d+: .* offset 255"),
    "reads_empty": ("wrong", rf"reads memory that nothing wrote through Y {AT} reads offset 0"),
    "shares_scratch": ("wrong", rf"race between programs on Scratch {AT} writes offset 0 .* program \(\d, 0, 0\)"),
    "one_bad_configuration": ("wrong", "partly unwritten.*'BLOCK': 32"),
    "tuned_without_reset": ("wrong", "wrong values"),
    "never_launches": ("fallback", "no kernel is launched"),
    "discards": ("fallback", "the result of _double is discarded"),
    "reads_a_scratch_number": ("fallback", "the result of _double is discarded"),
    "uses_a_number": ("right", ""),
    "reads_past_beside_a_nan": ("wrong", "reads out of bounds of X"),
    "hands_over": ("fallback", "_double raised KernelDoesNotCompile, and PyTorch took over"),
    "does_not_compile": ("error", r"_double at wrong.py:\d+: .*tanh"),
    "assembly": ("unproven", "inline assembly"),
    "helped": ("right", ""),
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
#: Each test also runs on a GPU, where the same command launches the real kernels too.
on_each_backend = pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])])


def verdicts(folder, file, tasks, *flags):
    done = cli("verify", "--pairs", write_pairs(folder, file, tasks), "--json", "--no-shrink", *flags, cwd=folder)
    return dict(zip(tasks, done.pairs, strict=True))


def unexpected(lines, expected):
    return {
        name: (lines[name]["verdict"], lines[name]["causes"])
        for name, (verdict, cause) in expected.items()
        if lines[name]["verdict"] != verdict or not re.search(cause, " ".join(lines[name]["causes"]))
    }


@on_each_backend
def test_each_fault_is_named(tmp_path, backend):
    expected = VERDICTS | ({"assembly": ("right", "")} if backend == "cuda" else {})
    lines = verdicts(tmp_path, WRONG, dict.fromkeys(expected, "double"), "--depth", "quick", "--backend", backend)
    assert unexpected(lines, expected) == {}
    assert (lines["helped"]["kernels"], lines["helped"]["left_to_torch"]) == (["_double"], ["neg"])


@pytest.mark.slow
def test_a_kernel_that_never_ends_is_wrong(tmp_path):
    lines = verdicts(tmp_path, WRONG, {"never_ends": "double"}, "--depth", "quick", "--backend", "cpu")
    assert unexpected(lines, {"never_ends": ("wrong", r"never leaves its loop at wrong.py:\d+")}) == {}


def test_what_the_installed_triton_has_removed_is_not_put_back(tmp_path):
    if Version(pytest.importorskip("triton").__version__) < Version("3.9"):
        pytest.skip("this Triton still has block pointers")
    lines = verdicts(tmp_path, WRONG, {"has_a_block_pointer": "double"}, "--backend", "cpu")
    assert lines["has_a_block_pointer"]["verdict"] == "error"


def test_a_bad_access_counts_where_the_reference_has_no_finite_answer(tmp_path):
    (tmp_path / "task.py").write_text(
        "import torch\ndef Model(x): return (x * 2).where(x.abs() < 50, torch.zeros(()) / 0)\n"
        "def get_inputs(): return [torch.randn(256)]\n"
    )
    flags = ["--vary", "values", "--backend", "cpu", "--no-shrink"]
    done = cli("verify", "task.py", f"{WRONG}:reads_past_for_large_values", *flags, cwd=tmp_path)
    failure = next(each for each in done.results if each["status"] == "fail")
    assert failure["code"] == "out_of_bounds" and "values=large" in failure["case"]


@pytest.mark.parametrize(("axes", "verdict"), [("values", "right"), ("values,layouts", "wrong")])
def test_a_read_between_elements_is_wrong_only_where_layouts_bind(tmp_path, axes, verdict):
    (tmp_path / "task.py").write_text(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit\ndef twice(x, out): tl.store(out + tl.arange(0, 8), 2 * tl.load(x + tl.arange(0, 8)))\n"
        "def Model(x): return x * 2\n"
        "def ModelNew(x):\n    assert len(x) == 8\n    twice[(1,)](x, out := x.new_empty(8))\n    return out\n"
        "def get_inputs(): return [torch.randn(8)]\n"
    )
    flags = ["--vary", axes, "--backend", "cpu", "--no-shrink", "--json"]
    done = cli("verify", "task.py", "task.py:ModelNew", *flags, cwd=tmp_path)
    assert done.pairs[0]["verdict"] == verdict and any(each["code"] == "gap_read" for each in done.results)


@on_each_backend
@pytest.mark.slow
def test_right_kernels_are_not_accused(tmp_path, backend):
    names = [name for name in TASKS if name != "double"]
    flags = ["--depth", "quick", "--dtype", "float32,bfloat16", "--backend", backend, "--time"]
    lines = verdicts(tmp_path, RIGHT, {name: name for name in names}, *flags)
    assert unexpected(lines, dict.fromkeys(names, ("right", ""))) == {}
    assert [name for name in names if "TF32" in " ".join(lines[name]["notes"])] == ["matmul"]
    assert bool(lines["softmax"]["timings"]) == (backend == "cuda")
    assert ("not timed" in " ".join(lines["softmax"]["notes"])) == (backend == "cpu")


@on_each_backend
@pytest.mark.slow
def test_a_backward_that_takes_a_lock_has_no_race(tmp_path, backend):
    task = write_task(tmp_path, "layer_norm")
    done = cli(
        "verify", task, f"{RIGHT}:layer_norm", "--backward", "--depth", "quick", "--backend", backend, cwd=tmp_path
    )
    assert done.code == 0 and "_norm_forward, _norm_backward. PyTorch still computes sum" in done.stdout, done.stdout


@pytest.mark.slow
def test_a_bad_access_is_shrunk_and_has_a_script(tmp_path):
    done = cli("verify", write_task(tmp_path, "double"), f"{WRONG}:one_past", "--backend", "cpu", cwd=tmp_path)
    (script,) = (done.folder / "repros").iterdir()
    shown = run_script(script)
    assert "writes offset 1 in" in done.stdout
    assert shown.returncode == 1 and "writes out of bounds of Y" in shown.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("name", "text"), [("never_launches", "no kernel is launched"), ("one_past", "out of bounds")])
def test_an_impl_is_watched_too(tmp_path, name, text):
    (tmp_path / "ops.py").write_text(
        "import opwright, torch\n"
        "def twice(x): return x + x\n"
        "@opwright.opinfo(twice)\n"
        "def inputs(draw): return opwright.call(draw.tensor('x', (5,), dtype=draw.dtype([torch.float32])))\n"
    )
    done = cli(
        "run", "--catalog", "ops.py", "--impl", f"{WRONG}:{name}", "--check", "values", "--no-shrink", cwd=tmp_path
    )
    assert done.code == 1 and text in done.stdout, done.stdout + done.stderr
    assert '"native":true' not in (done.folder / "results.jsonl").read_text()


def test_guard_zones_catch_any_kernel(tmp_path):
    (tmp_path / "answer.py").write_text(
        "import ctypes, torch\n"
        "def twice(x, count, before=0):\n"
        "    assert x.dtype == torch.float32 and x.is_contiguous()\n"
        "    y, values = torch.empty_like(x), torch.cat([x * 2, x])\n"
        "    ctypes.memmove(y.data_ptr(), values.data_ptr(), 4 * count)\n"
        "    ctypes.memset(x.data_ptr() - before, 0, before)\n"
        "    return y\n"
        "def exact(x): return twice(x, len(x))\n"
        "def past(x): return twice(x, len(x) + 1)\n"
        "def short(x): return twice(x, len(x) - 1)\n"
        "def before(x): return twice(x, len(x), 4)\n"
    )
    expected = {
        "exact": ("right", ""),
        "past": ("wrong", "past the end of a tensor from `empty_like`: offset 256"),
        "short": ("wrong", "partly unwritten.*offset 255"),
        "before": ("wrong", "before the start of the input x0: offset -1"),
    }
    assert (
        unexpected(verdicts(tmp_path, "answer.py", dict.fromkeys(expected, "double"), "--vary", "none"), expected) == {}
    )
