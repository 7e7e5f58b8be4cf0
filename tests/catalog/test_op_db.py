import subprocess
import sys
from fnmatch import fnmatchcase

import pytest
from helpers import ROOT, cli

from opwright import catalog
from opwright.core.names import op_name

KERNEL = "import torch\ndef tanh(x):\n    return x.nan_to_num().double().tanh().to(x.dtype)\n"


@pytest.mark.slow
def test_pytorchs_samples_run_through_our_checks_with_our_layouts(tmp_path):
    ops = ("addmm", "batch_norm", "sort", "linalg.svd", "dropout", "as_strided")
    run = cli("run", *ops, "--catalog", "op_db", "--depth", "quick", "--check", "values,layout,grad", cwd=tmp_path)
    assert run.code == 0, run.stdout + run.stderr
    passed = [result for result in run.results if result["status"] == "pass"]
    assert {result["op"] for result in passed} == set(ops) and any("layout=transposed" in r["case"] for r in passed)
    assert "torch.testing._internal.common_methods_invocations" not in sys.modules


@pytest.mark.slow
def test_narrow_weights_and_the_limits_of_a_dtype_raise_no_false_alarm(tmp_path):
    (tmp_path / "kernel.py").write_text("import torch\ndef zeroing(x, **_):\n    return x.where(x.isfinite(), 0)\n")
    flags = ("--catalog", "op_db", "--depth", "quick", "--check", "values", "--no-shrink")
    assert cli("run", "cov", "nan_to_num", "nextafter", *flags, cwd=tmp_path).code == 0
    wrong = cli("run", "nan_to_num", "--impl", "kernel.py:zeroing", *flags, cwd=tmp_path)
    assert {"pass", "fail"} <= {result["status"] for result in wrong.results}


@pytest.mark.slow
def test_our_special_values_catch_what_its_samples_miss(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    flags = ("--catalog", "op_db", "--impl", "kernel.py:tanh", "--check", "values", "--dtype", "float32")
    run = cli("run", "tanh", *flags, cwd=tmp_path)
    failed = [result for result in run.results if result["status"] == "fail"]
    assert failed and all("values=nan" in result["case"] and result["repro"] for result in failed)


#: The names in `op_db` that have no entry.
LEFT_OUT = [
    *("sparse.mm", "sparse.sampled_addmm", "to_sparse"),
    *("jiterator_*", "_flash_attention_forward", "_efficient_attention_forward"),
    *("matrix_exp", "special.polygamma", "trapz", "true_divide"),
]
#: Those whose entry has another name.
RENAMED = {"unfold": "tensor.unfold", "_segment_reduce": "segment_reduce", "torch._scaled_mm_v2": "scaled_mm"}


@pytest.mark.slow
def test_each_of_its_operators_is_in_our_catalog_or_stated_to_be_left_out():
    # Importing it freezes backend flags, so another process does.
    script = "from opwright._torch import op_db; print(*{entry.name for entry in op_db.entries()})"
    theirs = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    ours = {name.split(".")[1] if name.startswith("aten.") else name for name in catalog.load()}
    names = {op_name(RENAMED.get(name, name)).removeprefix("aten.") for name in theirs}
    # The random fills exist only as in-place methods.
    missing = {name for name in names if not {name, f"{name}_"} & ours}
    assert len(names) > 500
    assert {name for name in missing if not any(fnmatchcase(name, pattern) for pattern in LEFT_OUT)} == set()
    page = (ROOT / "docs" / "catalogs.md").read_text(encoding="utf-8")
    assert [pattern for pattern in LEFT_OUT if f"`{pattern}`" not in page] == []
