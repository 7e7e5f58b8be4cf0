import pytest
from helpers import cli, run_script

pytest.importorskip("triton")
ON_GPU = ("--backend", "inductor:cuda", "--simulate", "--depth", "quick")
#: Inductor's kernels with a fault planted in them: no mask holds back the last block.
UNMASKED = """
from torch._inductor.codegen.triton import TritonKernel
generate = TritonKernel.codegen_kernel
TritonKernel.codegen_kernel = lambda *a, **k: generate(*a, **k).replace("xindex < xnumel", "xindex >= 0")
"""


def test_inductors_own_kernels_are_judged(tmp_path):
    flags = ["--check", "values", "--dtype", "float32", "--no-shrink"]
    done = cli("run", "atan", "conv2d", *ON_GPU, *flags, cwd=tmp_path)
    assert done.code == 0 and sum(each["status"] == "pass" for each in done.results) > 100, done.stdout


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
