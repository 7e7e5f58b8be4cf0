import pytest
from helpers import cli, run_script
from sources.pairs.tasks import Task, surprises

pytest.importorskip("triton")
ON_GPU = ("--backend", "inductor:cuda", "--simulate", "--depth", "quick")
#: Inductor's kernels with a fault planted in them: no mask holds back the last block.
UNMASKED = """
from torch._inductor.codegen.triton import TritonKernel
generate = TritonKernel.codegen_kernel
TritonKernel.codegen_kernel = lambda *a, **k: generate(*a, **k).replace("xindex < xnumel", "xindex >= 0")
"""


@pytest.mark.slow
def test_inductors_own_kernels_are_judged(tmp_path):
    flags = ["--check", "values", "--dtype", "float32", "--no-shrink"]
    done = cli("run", "atan", "conv2d", *ON_GPU, *flags, cwd=tmp_path)
    assert done.code == 0 and sum(each["status"] == "pass" for each in done.results) > 100, done.stdout


@pytest.mark.slow
def test_inductor_may_read_fresh_memory_but_not_use_it(tmp_path):
    source, example = "def Model(x): return F.pad(x, [0, 2, 2, 0, -2, -1], 'circular')\n", "torch.randn(2, 4, 2, 2)"
    tasks = {
        "discards": Task("right", "", f"{source}ModelNew = Model", example),
        "uses": Task(
            "wrong",
            "wrong values",
            f"{source}def ModelNew(x): return Model(x) + torch.empty_like(Model(x)).sin()",
            example,
        ),
    }
    assert surprises(tmp_path, tasks, *ON_GPU, "--vary", "none") == ""


@pytest.mark.slow
def test_a_clone_that_inductor_drops_is_a_race(tmp_path):
    (tmp_path / "task.py").write_text(
        "import torch\ndef Model(x):\n    x[1:] = x[:-1].clone()\n    return x\n"
        "def get_inputs(): return [torch.randn(5000)]"
    )
    done = cli("verify", "task.py", *ON_GPU, "--vary", "none", "--no-shrink", cwd=tmp_path)
    assert done.code == 1 and "has a race between" in done.stdout, done.stdout


@pytest.mark.slow
def test_a_bad_access_of_inductors_has_a_script(tmp_path):
    (tmp_path / "unmasked.py").write_text(UNMASKED)
    (tmp_path / "task.py").write_text(
        "import torch\ndef Model(x): return x.sin()\ndef get_inputs(): return [torch.randn(7)]"
    )
    done = cli("verify", "task.py", "--import", "unmasked.py", *ON_GPU, "--vary", "none", cwd=tmp_path)
    assert done.code == 1 and "reads out of bounds of in_ptr0" in done.stdout, done.stdout
    shown = run_script(next((done.folder / "repros").glob("*.py")))
    assert shown.returncode == 1 and "out of bounds" in shown.stdout
