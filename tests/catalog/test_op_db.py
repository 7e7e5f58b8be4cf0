import sys

import pytest
from helpers import cli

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
