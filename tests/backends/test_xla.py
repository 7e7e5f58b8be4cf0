"""The real torch_xla on its CPU runtime. It needs torch 2.9, which .ci/oldest installs."""

import importlib.util

import pytest
from helpers import cli, run_script

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="torch_xla is not installed")
XLA = ("--backend", "xla", "--dtype", "float32")


def outcomes(run):
    return {(result["status"], result["native"]) for result in run.results if not result["empty"]}


def test_founding_case_a_right_answer_from_the_cpu_is_not_a_pass(tmp_path):
    run = cli("run", "lgamma", *XLA, "--check", "values", "--depth", "quick", cwd=tmp_path)
    assert run.code == 1 and outcomes(run) == {("fallback", False)} and "aten::lgamma" in run.stdout
    assert run_script(next((run.folder / "repros").iterdir())).returncode == 1


def test_founding_case_replication_pad3d_is_native(tmp_path):
    amounts = ",".join(f"{side}!=-*" for side in ("left", "right", "top", "bottom", "front", "back"))
    run = cli("run", f"aten.replication_pad3d[{amounts}]", *XLA, "--check", "values", cwd=tmp_path)
    assert run.code == 0 and outcomes(run) == {("pass", True)}


def test_the_summary_says_when_addmm_falls_back(tmp_path):
    run = cli(
        "run",
        "addmm",
        "--backend",
        "xla",
        "--check",
        "values",
        "--no-shrink",
        cwd=tmp_path,
    )
    assert {("pass", True), ("fallback", False)} <= outcomes(run)
    assert "alpha is not 1|omitted" in run.stdout and "beta is not 1|omitted" in run.stdout


def test_gradients_run_on_the_device(tmp_path):
    run = cli("run", "tanh", "--backend", "xla", "--check", "grad", "--case", "dtype=float32,x=2x3", cwd=tmp_path)
    assert outcomes(run) == {("pass", True)}
